"""Converts older ledgers.

Version 1 knew a table by its checks, and an output by its node. Version 2 knew each by several labels, and kept all
series together.
"""

import re
from collections.abc import Iterable, Iterator

from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.table_id import NodeId, TableId, short_hash
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import RUN_ID, time_of_run
from ordeq_integrity.store.folder import Document, as_document
from ordeq_integrity.store.legacy.runs import rounded_sums

_NODE = re.compile(r"node (\S+)(?: (\d+))?")
_FUNCTION = re.compile(r"function (\S+)(?: (\d+))? ([0-9a-f]{12})(?: .*)?")


def upgraded_ledger(ledger: Document) -> Document:
    tables = _tables_of_version_1(ledger) if ledger["version"] == 1 else ledger["tables"]
    return ledger | {"tables": [each for table in tables for each in _split_by_series(table)]}


def upgraded_archive(series: str, archive: Document) -> Document:
    """Return one series' part of an archive. Version 2 wrote one for all of them."""
    return {"entries": list(_entries_in(series, archive["entries"])), "slices": _those_in(series, archive["slices"])}


def output_names_of_version_1(nodes: Iterable[str], *, is_saved: bool) -> frozenset[str]:
    """Return the names under which version 1 may owe a table's rows. A run that uses the table replaces them.

    A saved table's rows were owed to the run that makes it. The empty name stood for a run that saved nothing.
    """
    return frozenset(_output_name(node, makes_table) for node in ("", *nodes) for makes_table in {False, is_saved})


def _output_name(node: str, makes_table: bool) -> str:
    return f"{'the run of' if makes_table else 'the node'} {node}"


def _tables_of_version_1(ledger: Document) -> list[Document]:
    """Make a table for each check. The first run that reads the table merges them."""
    entries: dict[str, list[Document]] = {}
    for record in (*ledger["batches"], *ledger["moves"]):
        entries.setdefault(f"check {record['module']}:{record['name']}", []).append(_entry_of_version_1(record))
    return [
        {"labels": [label], "entries": entries[label], "outputs": {}, "slices": [], "known": [], "archives": []}
        for label in entries
    ]


def _entry_of_version_1(record: Document) -> Document:
    # A file's name starts with the id of the run that wrote it.
    (run_id,) = RUN_ID.findall(record["file"])
    cause = {"check": record["name"], "module": record["module"], "on": []}
    entry = {name: record[name] for name in ("file", "rows", "layout")}
    entry["outputs"] = [_output_name(node, record["is_in_saved_child"]) for node in record["nodes"] or [""]]
    if "origin" in record:
        entry |= {"state": record["state"], "partition": record["origin"], "target": record["target"]}
        entry |= {"order": run_id, "run_id": run_id, "is_set_aside": True, "is_confirmed": True}
    else:
        cause["is_pending"] = record["is_pending"]
        cause["has_unknown_key"] = not (record["is_set_aside"] or record["is_pending"])
        entry |= {name: record[name] for name in ("partition", "run_id", "is_set_aside")}
        entry |= {"state": "owed", "target": None, "order": min(record["run_id"], run_id)}
        entry["is_confirmed"] = record["is_settled"] and not record["is_shared"]
        entry["readiness"] = {"ready_rows": record["ready_rows"]}
    return entry | {"causes": [cause], "since": time_of_run(entry["order"]).isoformat()}


def _split_by_series(table: Document) -> Iterator[Document]:
    names = [name for entry in table["entries"] for name in (entry["partition"], entry["target"] or entry["partition"])]
    names += [each["partition"] for each in table["known"]]
    names += [name for archive in table["archives"] for name in archive["partitions"]]
    checks = [label.removeprefix("check ") for label in table["labels"] if re.fullmatch(r"check \S*:.*", label)]
    for series, example in {_series(name): Partition(name or "") for name in names}.items():
        archives = [
            archive | {"partitions": [name for name in archive["partitions"] if _series(name) == series]}
            for archive in table["archives"]
        ]
        yield {
            "table": as_document(_table_id(table["labels"])),
            "checks": checks,
            "series": series,
            "outputs": {name: _upgraded_output(name, output, example) for name, output in table["outputs"].items()},
            "entries": list(_entries_in(series, table["entries"])),
            "slices": _those_in(series, table["slices"]),
            "known": _those_in(series, table["known"]),
            "archives": [archive for archive in archives if archive["partitions"]],
        }


def _series(name: str | None) -> str:
    return Partition(name or "").series


def _those_in(series: str, records: list[Document]) -> list[Document]:
    return [each for each in records if _series(each["partition"]) == series]


def _entries_in(series: str, entries: list[Document]) -> Iterator[Document]:
    """Rows that have moved to another series now belong to that one. Their own partition must still omit them."""
    for entry in map(_with_rounded_sums, entries):
        if _series(entry["target"] or entry["partition"]) == series:
            yield entry
        elif _series(entry["partition"]) == series:
            yield entry | {"state": "replaced" if entry["state"] in ("replacing", "replaced") else "delivered"}


def _with_rounded_sums(entry: Document) -> Document:
    return entry | {"amounts": rounded_sums(entry.get("amounts", {}))}


def _upgraded_output(name: str, output: Document, partition: Partition) -> Document:
    """Version 2 did not tell appends from merges. Both count as appends, until a run records the mode."""
    appending = {*output["accumulating_later"], *([name] if output["accumulates"] else [])}
    return {
        "table": as_document(_in_series_of(partition, _table_id(output["labels"]))),
        "mode": "append" if output["accumulates"] else "unknown",
        "appending": sorted(appending),
    }


def _in_series_of(partition: Partition, output: TableId) -> TableId:
    """The stored location is that of whichever series ran last. So a named series goes by the variable or the node."""
    if not output.location:
        return output
    if partition.series in ("", "*"):
        return replace(output, partition=output.partition or partition or None)
    if output.partition and output.partition.series != "*":
        output = replace(output, location=output.location.replace(output.partition, partition), partition=partition)
    return replace(output, hashes=tuple(short_hash(str(each)) for each in (output.variable, output.node) if each))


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
