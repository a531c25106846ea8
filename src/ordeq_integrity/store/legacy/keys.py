"""Converts version 1 of a check's keys, which had the missing keys in a second file, and of the alerts' state."""

import json
from contextlib import suppress
from functools import partial

from ordeq_integrity.store.files import STATE, Files
from ordeq_integrity.store.folder import KEYS
from ordeq_integrity.store.state import Document

_MISSING_KEYS = f"{STATE}/missing-keys"
NO_HISTORY = b'{"version": 1, "checks": []}'


def _second_file(name: str) -> str:
    return f"{_MISSING_KEYS}/{name.rpartition('/')[2]}"


def upgraded_keys(files: Files, name: str, history: Document) -> Document:
    tables = {each["module"]: _with_history(each) for each in history["checks"]}
    for missing in json.loads(files.read(_second_file(name)) or '{"checks": []}')["checks"]:
        table = tables.setdefault(missing["module"], {"name": missing["name"], "module": missing["module"]})
        table["on"] = missing["on"]
        table["missing"] = [each | {"listed_at": [0] * len(each["keys"])} for each in missing["partitions"]]
    return {"checks": list(tables.values())}


def merge_files_of_keys(files: Files) -> None:
    """Write each check's missing keys into its other file, and then delete them. A damaged file stays as it is."""
    for name in (f"{KEYS}/{name}" for name in files.names_in(_MISSING_KEYS) if name.endswith(".json")):
        with suppress(ValueError, LookupError, TypeError):
            files.update(name, partial(_merged, files, name))
            files.delete_files([_second_file(name)])


def has_second_file(files: Files, name: str) -> bool:
    return name.startswith(KEYS) and files.exists(_second_file(name))


def _merged(files: Files, name: str, content: bytes | None) -> bytes:
    document = json.loads(content or NO_HISTORY)
    return json.dumps(
        document if document["version"] > 1 else upgraded_keys(files, name, document) | {"version": 2}
    ).encode()


def _with_history(check: Document) -> Document:
    history = {name: check[name] for name in ("columns", "is_capped", "groups")}
    return {"name": check["name"], "module": check["module"], "history": history}


def upgraded_alerts(alerts: Document) -> Document:
    """Version 1 kept a hash of each reported key. The keys of that time have the lowest `listed_at`."""
    reported = alerts.get("reported", {})
    return alerts | {"reported": reported | {"keys_until": dict.fromkeys(reported.get("keys", {}), 0)}}
