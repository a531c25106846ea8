"""Converts version 1 of `run.json` and of the run index, which had several names and hashes for each output."""

import json
from typing import Any

from ordeq_integrity.identity.partition import Partition, position_of
from ordeq_integrity.identity.table_id import SaveMode, TableId, short_hash
from ordeq_integrity.store.decoding import DamagedFileError, as_document
from ordeq_integrity.store.files import STATE, Files

Document = dict[str, Any]


def upgraded_run(run: Document) -> Document:
    outputs: list[Document] = [{"table": _named(label)} for label in run.get("outputs", [])]
    for each in run.get("saved_outputs", []):
        mode = _mode(each, run["appending_outputs"], run["merging_outputs"])
        is_safe = each in run["safe_outputs"]
        outputs.append({"table": _hashed(each), "mode": mode, "is_safe_to_rerun": is_safe, "saved_by": run["id"]})
    return run | {"outputs": outputs}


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
    return index | {"partitions": {"recent": list(partitions.values()), "newest": newest}}


def _read_page(files: Files, digest: str) -> list[Document]:
    if (content := files.read(name := f"{STATE}/partitions/{digest}.json")) is None:
        raise DamagedFileError(f"{files.locate(name)} is missing; restore it from a backup")
    return list(json.loads(content)["partitions"])


def _upgraded_partition(partition: Document) -> Document:
    outputs = [
        {"table": _hashed(each), "mode": _mode(each, partition["appended"], partition["merges"]), "saved_by": run_id}
        for each, run_id in partition["saved"].items()
    ]
    failures = [
        each | {"outputs": list(map(_hashed if each["ending"] == "overwritten" else _named, each["outputs"]))}
        for each in partition["failures"]
    ]
    return partition | {"outputs": outputs, "failures": failures}


def _mode(output: str, appending: list[str], merging: list[str]) -> SaveMode:
    return "append" if output in appending else "merge" if output in merging else "unknown"


def _hashed(output: str) -> Document:
    return as_document(TableId(hashes=(output,)))


def _named(label: str) -> Document:
    """A label is a variable, a node, or a location with a star for the partition's name."""
    if label.startswith("at "):
        return as_document(TableId(location=label.removeprefix("at "), partition=Partition("*")))
    return _hashed(short_hash(label))
