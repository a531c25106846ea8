"""Converts older results, runs and run indexes. Those had several names and hashes for each output."""

import json
from datetime import UTC, datetime
from math import isclose

from ordeq_integrity.identity.partition import Partition, position_of
from ordeq_integrity.identity.table_id import SaveMode, TableId, short_hash
from ordeq_integrity.store.files import STATE, Files
from ordeq_integrity.store.folder import DamagedFileError, Document, as_document
from ordeq_integrity.text import as_decimal

# Version 0.1 kept no runs, so its files get this id. They may be the only copy of quarantined rows, and never expire.
RUN_OF_0_1 = "00000000T000000000000Z-000001"


def upgraded_result(result: Document) -> Document:
    """Complete the items of its backlog. Version 0.2 did not record whether a rerun is safe, so they advise nothing."""
    not_recorded: Document = {
        "measure": None,
        "since": result["checked_at"],
        "ready_rows": 0,
        "overdue_rows": 0,
        "overdue_keys": [],
        "ended_well": True,
        "rerun": None,
        "will_replay": False,
        "obstacle": None,
        "follows_parent": False,
        "outputs": [],
        "accumulating_outputs": [],
    }
    items = []
    for item in result.get("backlog", []):
        complete = not_recorded | (item if "rerun" in item else {"partition": item["partition"], "rows": item["rows"]})
        items.append({"appending_outputs": complete["accumulating_outputs"]} | complete)
    return result | {"backlog": items}


def upgraded_run(run: Document) -> Document:
    if "id" not in run:
        return _run_of_0_1(run["results"])
    outputs: list[Document] = [{"table": _named(label)} for label in run.get("outputs", [])]
    for each in run.get("saved_outputs", []):
        mode = _mode(each, run["appending_outputs"], run["merging_outputs"])
        is_safe = each in run["safe_outputs"]
        outputs.append({"table": _hashed(each), "mode": mode, "is_safe_to_rerun": is_safe, "saved_by": run["id"]})
    return run | {"outputs": outputs, "results": list(map(upgraded_result, run["results"]))}


def _run_of_0_1(results: list[Document]) -> Document:
    """Version 0.1 wrote only `results.json`."""
    time = max((result["checked_at"] for result in results), default=datetime.now(UTC).isoformat())
    stopping = [result["name"] for result in results if result["status"] in ("fail", "error")]
    return {
        "id": RUN_OF_0_1,
        "kind": "command",
        "started_at": time,
        "ended_at": time,
        "ending": "stopped" if stopping else "passed",
        "ended_by": stopping,
        "results": [upgraded_result(result) | {"run_id": RUN_OF_0_1} for result in results],
        "check_nodes": [],
    }


def upgraded_index(files: Files, index: Document) -> Document:
    """Move the partitions of the old pages into the index. The next run that changes it writes new pages."""
    table = index.get("partitions", {})
    paged = [each for page in table.get("pages", []) for each in _read_page(files, page["digest"])]
    partitions = {each["name"]: _upgraded_partition(each) for each in (*paged, *table.get("recent", []))}
    newest: dict[str, str] = {}
    for name in filter(None, partitions):
        partition = Partition(name)
        position = position_of(partition, partitions[name]["first_run"])
        newest[partition.series] = max(newest.get(partition.series, ""), position)
    return index | {"is_upgraded": False, "partitions": {"recent": list(partitions.values()), "newest": newest}}


def _read_page(files: Files, digest: str) -> list[Document]:
    if (content := files.read(name := f"{STATE}/partitions/{digest}.json")) is None:
        raise DamagedFileError(f"{files.locate(name)} is missing; restore it from a backup")
    return list(json.loads(content)["partitions"])


def _upgraded_partition(partition: Document) -> Document:
    outputs = [
        {"table": _hashed(each), "mode": _mode(each, partition["appended"], partition["merges"]), "saved_by": run_id}
        for each, run_id in partition["saved"].items()
    ]
    failures = list(map(_upgraded_failure, partition["failures"]))
    return partition | {"outputs": outputs, "failures": failures}


def _upgraded_failure(failure: Document) -> Document:
    """It had the rows and sums of the largest child, without that child's check."""
    outputs = list(map(_hashed if failure["ending"] == "overwritten" else _named, failure["outputs"]))
    sums = rounded_sums(failure["measure"])
    loaded = [] if failure["rows"] is None else [{"check": "", "rows": failure["rows"], "sums": sums}]
    return failure | {"outputs": outputs, "loaded": loaded}


def rounded_sums(sums: Document) -> Document:
    """Version 0.3 stored a sum of floats as it came out, such as 4.99999999999999 for 5.00."""

    def rounded(text: str | None) -> str | None:
        total = as_decimal(float(text)) if text and "." in text else None
        is_same = text and total is not None and isclose(total, float(text), rel_tol=1e-14, abs_tol=1e-11)
        return str(total) if is_same else text

    return {column: rounded(text) for column, text in sums.items()}


def _mode(output: str, appending: list[str], merging: list[str]) -> SaveMode:
    if output in appending:
        return "append"
    return "merge" if output in merging else "unknown"


def _hashed(output: str) -> Document:
    return as_document(TableId(hashes=(output,)))


def _named(label: str) -> Document:
    """A label is a variable, a node, or a location with a star for the partition's name."""
    return _hashed(short_hash(label.removeprefix("at ")))
