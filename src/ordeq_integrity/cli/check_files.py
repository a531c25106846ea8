"""Checks one foreign key between files, for `check CHILD PARENT`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ordeq_integrity.declare.declaration import declaration_of
from ordeq_integrity.declare.rule import Part, Rule, Sql
from ordeq_integrity.errors import UnreadableTableError, ignoring_errors
from ordeq_integrity.evaluate import evaluate_alone
from ordeq_integrity.files.names import is_url, table_name
from ordeq_integrity.files.table import Table
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.check_ios import load_source, load_with_files, origin_of
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.recorder import Recorder, partition_from
from ordeq_integrity.text import cause_of

# A path, and the options with which to read it.
File = tuple[str, dict[str, Any]]
Loader = Callable[[str, Table], Source]


def check_files(
    rule: Rule, files: Sequence[File], folder: ResultsFolder, *, history: bool, partition: str | None
) -> Result:
    """Run the check and record it. The first of `files` is the child, and the others are its parents."""
    child, *parents = files
    is_child = [
        _resolved(path) == _resolved(child[0]) and options == child[1] and not rule.compares_a_key_with_itself
        for path, options in parents
    ]
    declared = declaration_of(
        rule, table_name(child[0]), [table_name(path) for path, _ in parents], refers_to_itself=any(is_child)
    )

    origins = [origin_of(table_name(path), Table(path=path)) for path, _ in files]

    def load() -> Check:
        source = _load_child(child, rule, partial(load_with_files, recorder=recorder, is_child=True))
        parent_loader = partial(load_with_files, recorder=recorder, is_child=False)
        sources = [
            source if same and source.has(rule.parent_parts) else _load(file, rule.parent_parts, parent_loader)
            for file, same in zip(parents, is_child, strict=True)
        ]
        return Check(_with_typed_unknown_key(rule, source), source, sources, declared, origins)

    run = Run.new(kind="command", partition=partition_from(partition), results=[Result.of(declared, origins=origins)])
    recorder = Recorder(folder, run, history=history)
    return evaluate_alone(load, recorder)


def _resolved(path: str) -> object:
    return path.rstrip("/") if is_url(path) else Path(path).resolve()


def _load_child(file: File, rule: Rule, load: Loader) -> Source:
    """Load the child. If only its `measure` column cannot be read, load it without that column."""
    try:
        return _load(file, rule.child_parts, load)
    except UnreadableTableError as error:
        if rule.measure is None:
            raise
        return replace(
            _load(file, replace(rule, measure=None).child_parts), measure_fault=cause_of(error.__cause__ or error)
        )


def _load(file: File, parts: Sequence[Part], load: Loader = load_source) -> Source:
    path, options = file
    columns = dict.fromkeys(name for part in parts for name in _columns_in(part))
    return load(table_name(path), Table(path=path, columns=list(columns), **options))


def _columns_in(part: Part) -> list[str]:
    """Return the columns that a part of a key reads. Invalid SQL gives none here, and is reported later."""
    if not isinstance(part, Sql):
        return [str(part)]
    with ignoring_errors():
        return pl.sql_expr(part.text).meta.root_names()
    return []


def _with_typed_unknown_key(rule: Rule, child: Source) -> Rule:
    """Cast `--unknown-key`, which is text, to an integer wherever the child's key column is an integer."""
    if rule.unknown_key is None:
        return rule
    schema = child.open(rule.keys).collect_schema()
    integers = [key for key in rule.keys if schema[child.column(key)].is_integer()]
    parts = zip(rule.keys, rule.unknown_values, strict=True)
    typed = [int(text) if key in integers and text.removeprefix("-").isdecimal() else text for key, text in parts]
    return replace(rule, unknown_key=typed)
