"""Converts a ledger of version 2, which knew a table by several labels, and kept all its series together."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ordeq_integrity.backlog.ledger import Entry, Ledger, TableLedger
from ordeq_integrity.identity.partition import Partition, series_of
from ordeq_integrity.identity.table_id import NodeId, TableId, short_hash
from ordeq_integrity.store.decoding import as_document

Document = dict[str, Any]

# The series of a table until `split_by_series` has split it. No name gives it, as a series has a star or is empty.
ALL_SERIES = "all"
_NODE = re.compile(r"node (\S+)(?: (\d+))?")
_FUNCTION = re.compile(r"function (\S+)(?: (\d+))? ([0-9a-f]{12})(?: .*)?")


def upgraded_ledger(ledger: Document) -> Document:
    return ledger | {"tables": list(map(_upgraded_table, ledger["tables"]))}


def split_by_series(ledger: Ledger) -> Ledger:
    split = (_split(table) if table.series == ALL_SERIES else [table] for table in ledger.tables)
    return replace(ledger, tables=[each for tables in split for each in tables])


def entries_in_series(entries: Iterable[Entry], series: str) -> Iterator[Entry]:
    """Rows that have moved to another series now belong to that one. Their own partition must still omit them."""
    for entry in entries:
        if series_of(entry.target or entry.partition) == series:
            yield entry
        elif series_of(entry.partition) == series:
            yield replace(entry, state="replaced" if entry.state in ("replacing", "replaced") else "delivered")


def _upgraded_table(table: Document) -> Document:
    checks = [label.removeprefix("check ") for label in table["labels"] if re.fullmatch(r"check \S*:.*", label)]
    outputs = {name: _upgraded_output(name, output) for name, output in table["outputs"].items()}
    return table | {
        "table": as_document(_table_id(table["labels"])),
        "checks": checks,
        "series": ALL_SERIES,
        "outputs": outputs,
    }


def _upgraded_output(name: str, output: Document) -> Document:
    """Version 2 did not tell appends from merges. Both count as appends, until a run records the mode."""
    appending = {*output["accumulating_later"], *([name] if output["accumulates"] else [])}
    mode = "append" if output["accumulates"] else "unknown"
    return {"table": as_document(_table_id(output["labels"])), "mode": mode, "appending": sorted(appending)}


def _table_id(labels: list[str]) -> TableId:
    location, partition = _location([label.removeprefix("at ") for label in labels if label.startswith("at ")])
    variable = next((label for label in labels if re.fullmatch(r"\S+:\S+", label)), None)
    return TableId(location=location, partition=partition, variable=variable, node=next(_nodes(labels), None))


def _nodes(labels: list[str]) -> Iterator[NodeId]:
    for label in labels:
        if label == "none":
            yield NodeId(label)
        elif found := _NODE.fullmatch(label) or _FUNCTION.fullmatch(label):
            name, position, *built_with = found.groups()
            yield NodeId(name, int(position) if position else None, *built_with)


def _location(locations: list[str]) -> tuple[str | None, Partition | None]:
    """A location was stored as it was, and with a star for the partition. The text under the star is that partition."""
    if not locations:
        return None, None
    masked, exact = sorted([locations[0], locations[-1]], key=lambda each: -each.count("*"))
    for star in reversed(list(re.finditer(r"\*", masked))):
        pattern = f"{re.escape(masked[: star.start()])}(?P<name>.+){re.escape(masked[star.end() :])}"
        if masked != exact and (found := re.fullmatch(pattern.replace(r"\*", ".+?"), exact)):
            return exact, Partition(found["name"])
    return exact, None


def _split(table: TableLedger) -> Iterator[TableLedger]:
    partitions = [each for entry in table.entries for each in (entry.partition, entry.target or entry.partition)]
    partitions += [each.partition for each in table.known]
    partitions += [each for archive in table.archives for each in archive.partitions]
    for series, example in {series_of(each): each for each in partitions}.items():
        archives = [
            replace(archive, partitions=tuple(each for each in archive.partitions if each.series == series))
            for archive in table.archives
        ]
        yield replace(
            table,
            series=series,
            outputs={
                name: replace(each, table=_output_in(each.table, example)) for name, each in table.outputs.items()
            },
            entries=list(entries_in_series(table.entries, series)),
            slices=[each for each in table.slices if each.partition.series == series],
            known=[each for each in table.known if series_of(each.partition) == series],
            archives=[archive for archive in archives if archive.partitions],
        )


def _output_in(output: TableId, partition: Partition | None) -> TableId:
    """The stored location is that of whichever series ran last. So a named series goes by the variable or the node."""
    if not (partition and output.location) or partition.series in ("", "*"):
        return output
    if output.partition and output.partition.series != "*":
        output = replace(output, location=output.location.replace(output.partition, partition), partition=partition)
    return replace(output, hashes=tuple(short_hash(str(each)) for each in (output.variable, output.node) if each))
