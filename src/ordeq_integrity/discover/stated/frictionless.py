"""The keys of a Frictionless data package, version 1 or 2."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ordeq_integrity.discover.keys import LeftOut
from ordeq_integrity.discover.stated.model import StatedKey, StatedTable, nulls_option
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files import table_name


def keys_in(path: Path) -> Iterator[StatedKey | LeftOut]:
    try:
        yield from _keys(path)
    except (AttributeError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a part of it has the wrong form"
        raise DeclarationError(f"{path} is not a Frictionless data package: {cause}") from error


def _keys(path: Path) -> Iterator[StatedKey | LeftOut]:
    tables, schemas = {}, {}
    for resource in _document(path)["resources"]:
        name, schema = str(resource["name"]), resource.get("schema") or {}
        if isinstance(schema, str):
            if copy := _local_copy(schema, path):
                schema = _document(copy)
            else:
                why = f"its schema is not on disk, and nothing is downloaded; save {schema} beside {path}"
                yield LeftOut(f"any keys of {name}", why)
                schema = {}
        file = resource.get("path")
        alias = table_name(file) if isinstance(file, str) else ""
        tables[name], schemas[name] = StatedTable(name, alias=alias, null=_null_markers(schema)), schema
    for name, schema in schemas.items():
        required = {each["name"] for each in schema.get("fields", []) if each.get("constraints", {}).get("required")}
        required.update(_names(schema.get("primaryKey", [])))
        for key in schema.get("foreignKeys", []):
            on, parent = _names(key["fields"]), str(key["reference"].get("resource") or name)
            parent = name if parent == "self" and parent not in tables else parent
            options = {"nulls": nulls_option([column in required for column in on])}
            parent_table = tables.get(parent, StatedTable(parent))
            yield StatedKey(tables[name], parent_table, on, _names(key["reference"]["fields"]), options)


def _local_copy(schema: str, package: Path) -> Path | None:
    """A schema's file. For a URL, the file of that name beside the package or one folder up."""
    folder, name = package.resolve().parent, PurePosixPath(schema).name
    places = [folder / name, folder.parent / name] if "://" in schema else [folder / schema]
    return next((place for place in places if place.is_file()), None)


def _null_markers(schema: dict[str, Any]) -> tuple[str, ...]:
    markers = (each["value"] if isinstance(each, dict) else each for each in schema.get("missingValues", []))
    return tuple(str(marker) for marker in markers if marker != "")


def _names(fields: Any) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else tuple(map(str, fields))


def _document(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DeclarationError(f"{path} is not JSON: {error}") from error
