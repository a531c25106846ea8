"""Orders what must happen before the last gate: the checks, and the nodes that they need."""

from collections.abc import Sequence

from ordeq_integrity.pipeline.graph import Graph, Step
from ordeq_integrity.pipeline.tables import Check

# A user's node, or foreign keys that are evaluated together behind one gate.
Stage = Step | list[Check]


def schedule(graph: Graph, checks: Sequence[Check]) -> list[Stage]:
    return _Scheduler(graph, checks).stages()


class _Scheduler:
    def __init__(self, graph: Graph, checks: Sequence[Check]) -> None:
        self._graph = graph
        self._checks = list(checks)
        self._stages: list[Stage] = []
        self._done: set[Step | Check] = set()
        self._needs = {check: graph.lineage([t.producer for t in check.tables if t.producer]) for check in checks}
        self._after = {check: [other for other in checks if _changes_input(other, check)] for check in checks}
        check_nodes = [step for step in graph.steps if step.guards]
        needed = graph.lineage(check_nodes).union(*self._needs.values())
        self._steps = [step for step in graph.steps if step in needed]
        # A step waits for every check on what it reads, apart from those that cannot do without it.
        self._waits_for: dict[Step, set[Step | Check]] = {step: set(graph.parents[step]) for step in needed}
        for check in checks:
            readers = set().union(*(table.readers for table in check.tables), graph.readers_of(check.orphans))
            for step in (readers & needed) - self._needs[check]:
                self._waits_for[step].add(check)
        for node in check_nodes:
            for target in node.guards:
                for step in (graph.readers_of(target) & needed) - graph.lineage([node]):
                    if target not in step.guards:
                        self._waits_for[step].add(node)

    def stages(self) -> list[Stage]:
        while self._checks or self._steps:
            self._run_free_steps(check_nodes=False)
            # Foreign keys come before users' check nodes, which raise at once and so would cut the evidence short.
            if not (self._run_ready_checks() or self._run_free_steps(check_nodes=True)):
                self._break_deadlock()
        return self._stages

    def _run(self, steps: Sequence[Step]) -> None:
        self._stages += steps
        self._done.update(steps)
        self._steps = [step for step in self._steps if step not in self._done]

    def _run_free_steps(self, *, check_nodes: bool) -> bool:
        free = []
        for step in self._steps:
            if bool(step.guards) == check_nodes and self._waits_for[step] <= self._done:
                free.append(step)
                self._done.add(step)
        self._run(free)
        return bool(free)

    def _run_ready_checks(self) -> bool:
        ready = [check for check in self._checks if self._needs[check] <= self._done]
        while True:
            settled = self._done.union(ready)
            if len(fewer := [check for check in ready if settled.issuperset(self._after[check])]) == len(ready):
                break
            ready = fewer
        if ready:
            self._stages.append(ready)
            self._done.update(ready)
            self._checks = [check for check in self._checks if check not in self._done]
        return bool(ready)

    def _break_deadlock(self) -> None:
        """Checks wait for each other's nodes, so one node must run unchecked: one that is in such a circle."""
        step = next(step for step in self._steps if self._graph.parents[step] <= self._done and self._in_circle(step))
        self._run([step])

    def _in_circle(self, step: Step) -> bool:
        """Whether everything that the step waits for waits for the step in turn."""
        return all(step in self._blockers(blocker) for blocker in self._blockers(step))

    def _blockers(self, start: Step | Check) -> set[Step | Check]:
        found: set[Step | Check] = set()
        waiting = [start]
        while waiting:
            each = waiting.pop()
            direct: set[Step | Check]
            direct = self._waits_for[each] if isinstance(each, Step) else {*self._needs[each], *self._after[each]}
            waiting += direct - self._done - found
            found |= direct - self._done
        return found


def _changes_input(repair: Check, check: Check) -> bool:
    """Whether `check` is only right once `repair` has been applied: to its parent, or to what it reads of its child."""
    rewrites_key = repair.key.on_orphans == "unknown" and not set(repair.key.keys).isdisjoint(check.key.keys)
    counted = [check.child] if check.key.bounds_children or rewrites_key else []
    return repair is not check and any(table in repair.repaired_tables for table in [*check.parents, *counted])
