"""The guard's first three promises, on random graphs."""

import random

import ordeq
import polars as pl
import pytest
from ordeq import node
from ordeq_polars import PolarsLazyParquet

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, plan, run
from support.effort import cases
from support.pipelines import latest_run
from support.random_graphs import RandomGraph

REFUSALS = "no order of the nodes|unrepaired|cannot repair|would protect nothing|cannot protect it|Plain Ordeq runs"


def outcome(seed):
    """Checks the promises, and says which way the run went."""
    draw = random.Random(seed)
    on_sources = seed % 4 == 0
    graph = RandomGraph(draw, edits_freely=on_sources)
    pairs = [draw.sample(graph.sources if on_sources else graph.tables, 2) for _ in range(draw.randint(1, 4))]
    repair = {"on_orphans": "quarantine", "max_orphan_percent": 100}
    options = [repair if draw.random() < 0.35 else {} for _ in pairs]
    checks = [
        ForeignKey(child.io, parent.io, on="k", name=f"k{number}", duplicate_parents="allow", **options[number])
        for number, (child, parent) in enumerate(pairs)
    ]
    if not on_sources and draw.random() < 0.3 and not (table := draw.choice(graph.tables)).tokens:
        checks.append(node(lambda frame: None, inputs=table.io, checks=table.io))
    has_folders = any(isinstance(table.io, PolarsLazyParquet) for table in graph.tables)
    save = "all" if has_folders else draw.choice(["all", "all", "sinks", "none"])

    graph.reset_files()
    ordeq.run(*graph.nodes, save=save)
    plain = graph.outputs()
    graph.reset_files()

    given = {"checks": checks, "save": save, "history": False, "allow_unchecked": True}
    try:
        planned = plan(*graph.nodes, **given)
    except DeclarationError as error:
        with pytest.raises(DeclarationError, match=REFUSALS):
            raise error
        assert graph.outputs() == {}
        return "refused"
    try:
        results = run(*graph.nodes, **given) if seed % 2 else ordeq.run(*planned) or latest_run().results
    except IntegrityError as error:
        failed = {child for (child, _), result in zip(pairs, error.results, strict=True) if result.status == "fail"}
        assert_nothing_published_of(failed, graph, pairs, any(options))
        return "failed"
    if not any(result.reasons for result in results):
        assert graph.outputs() == plain
        return "passed"
    assert_no_set_aside_row_in_an_output(graph, pairs, results)
    return "repaired"


def assert_nothing_published_of(failed, graph, pairs, has_repairs):
    for table in failed:
        # A parent must be built before it can be checked against, and a folder written before it can be read.
        needed = set().union(*(parent.lineage() for child, parent in pairs if child is table or has_repairs))
        allowed = {each.name for each in needed} | ({table.name} if table.is_saved_before_its_check else set())
        made_from_it = {
            each.name for made in graph.tables for each in made.lineage() if table in each.lineage(by_edges_only=True)
        }
        assert made_from_it & set(graph.outputs()) <= allowed


def assert_no_set_aside_row_in_an_output(graph, pairs, results):
    parents = {parent.name for _, parent in pairs}
    trails = [row[2] for rows in graph.outputs().values() for row in rows]
    for (child, _), result in zip(pairs, results, strict=True):
        for set_aside in pl.read_csv(result.orphans_path)["trail"] if result.reasons else ():
            onward = [trail.removeprefix(set_aside) for trail in trails if f"{trail}>".startswith(f"{set_aside}>")]
            # A source is never rewritten, and a parent that is built from the child gets it as it is.
            is_source = child.is_saved_before_its_check
            assert [path for path in onward if parents.isdisjoint(path.split(">")) and (path or not is_source)] == []


@pytest.mark.parametrize("first", range(0, cases(50, 400), 50))
def test_random_graphs(first):
    outcomes = set()
    for seed in range(first, first + cases(25, 50)):
        try:
            outcomes.add(outcome(seed))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert outcomes >= {"passed", "failed", "repaired"}
