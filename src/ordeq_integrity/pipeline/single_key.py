"""Evaluates one key outside a guarded run: as a check node of plain Ordeq, or on the frames of a unit test."""

import inspect
import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.declare.foreign_key import ForeignKey, io_of, mark_as_used, refuse_discarded_keys
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import check_with_findings, evaluate_alone
from ordeq_integrity.identity.ordeq_private import AnyIO, is_in_memory
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.check_ios import origin_of, own_output
from ordeq_integrity.pipeline.planning.user_modules import Variables, declarations_of
from ordeq_integrity.result import Result
from ordeq_integrity.result.message import describe
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.recorder import Recorder, partition_from

logger = logging.getLogger("ordeq_integrity")


def check_frames(key: ForeignKey, child: Any, parent: Any) -> Result:
    mark_as_used([key])
    return check_with_findings(child, parent, key, _declaration(key))[0]


def function_of(key: ForeignKey) -> Callable[..., Result]:
    """Return the function of the key's node. Ordeq needs one parameter for each input."""

    def foreign_key(*frames: Any) -> Result:
        try:
            return _run_as_node(key, dict(zip(key.inputs, frames, strict=True)))
        except Exception:
            # Ordeq leaves inputs cached after an exception, so a second run would not see corrected files.
            for io in (io for io in key.inputs if not is_in_memory(io)):
                io.unpersist()
            raise

    names = ["child", "parent", *(f"parent_{number}" for number in range(2, len(key.inputs)))][: len(key.inputs)]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    vars(foreign_key)["__signature__"] = inspect.Signature(parameters)
    foreign_key.__module__ = key.module or __name__
    return foreign_key


def _declaration(key: ForeignKey) -> Declaration:
    return declarations_of([key], {}, Variables([key, key.child, *key.parents], []))[key]


def _run_as_node(key: ForeignKey, frames: Mapping[AnyIO, Any]) -> Result:
    mark_as_used([key])
    if module := sys.modules.get(key.module or ""):
        refuse_discarded_keys(vars(module))
    declared, partition = _declaration(key), partition_from(None)
    if need := _need_for_guard(key, has_partition=partition is not None):
        raise DeclarationError(
            f"{declared.name}: {need}, which a plain check node cannot do. Start the pipeline with "
            "ordeq_integrity.run, or with the command ordeq-integrity run"
        )
    own = own_output(declared.name, key.orphans) if key.orphans else None
    ios = [io_of(table) for table in (key.child, *key.parents)]
    names = dict(zip(ios, (declared.child, *declared.parents), strict=True))

    def with_tables() -> Check:
        sources = {io: Source(name, frames[io]) for io, name in names.items()}
        return Check(
            key,
            sources[ios[0]],
            [sources[io] for io in ios[1:]],
            declared,
            origins=[origin_of(names[io], io) for io in ios],
            saves_orphans=not own,
            orphans_path=own.location if own else None,
        )

    run = Run.new(kind="command", partition=partition, results=[Result.of(declared)])
    result = evaluate_alone(with_tables, Recorder(ResultsFolder(), run))
    if own and result.orphans is not None:
        own.save(result.orphans)
    result.raise_for_status()
    logger.log(logging.WARNING if result.status == "warn" else logging.INFO, "%s", describe(result))
    return result


def _need_for_guard(key: ForeignKey, *, has_partition: bool) -> str | None:
    if key.repairs:
        return f"on_orphans={key.on_orphans!r} changes the rows that nodes receive"
    if key.grace is not None:
        return "grace keeps a backlog of pending rows"
    if key.on_delete == "restrict":
        return "on_delete='restrict' holds back the parent's save"
    if key.known and has_partition:
        return "known= counts its rows over all partitions"
    if any(io_of(table) not in key.inputs for table in (key.child, *key.parents)):
        return "it checks an output that cannot be loaded"
    return None
