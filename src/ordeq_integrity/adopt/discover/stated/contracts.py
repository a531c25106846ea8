"""The keys of a Frictionless data package, version 1 or 2, and of an Open Data Contract Standard (ODCS) contract."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ordeq_integrity.adopt.discover.keys import LeftOut
from ordeq_integrity.adopt.discover.stated.model import (
    StatedKey,
    StatedTable,
    UnusableKeyError,
    listed_names,
    nulls_option,
    read_document,
)
from ordeq_integrity.files.names import table_name
from ordeq_integrity.records import replace

Element = dict[str, Any]

_BY_NAMES = re.compile(r"([^./]+)\.([^./]+)")
_BY_IDS = re.compile(r"/?schema/([^/]+)/properties/([^/]+)")


def keys_in_package(path: Path, package: dict[str, Any]) -> Iterator[StatedKey | LeftOut]:
    tables, schemas = {}, {}
    for resource in package["resources"]:
        name, schema = str(resource["name"]), resource.get("schema") or {}
        if isinstance(schema, str):
            if copy := _local_copy(schema, path):
                schema = read_document(copy)
            else:
                why = f"its schema is not on disk, and nothing is downloaded; save {schema} beside {path}"
                yield LeftOut(f"any keys of {name}", why)
                schema = {}
        files = listed_names(resource.get("path"))
        tables[name], schemas[name] = StatedTable(name, aliases=tuple(map(table_name, files)), files=files), schema
    for name, schema in schemas.items():
        required = {each["name"] for each in schema.get("fields", []) if each.get("constraints", {}).get("required")}
        required.update(listed_names(schema.get("primaryKey")))
        for key in schema.get("foreignKeys", []):
            on, parent_on = listed_names(key["fields"]), listed_names(key["reference"]["fields"])
            parent = str(key["reference"].get("resource") or name)
            parent = name if parent == "self" and parent not in tables else parent
            child_table = replace(tables[name], null=_null_markers(schema, on))
            parent_null = _null_markers(schemas.get(parent, {}), parent_on)
            parent_table = replace(tables.get(parent, StatedTable(parent)), null=parent_null)
            nulls = nulls_option([column in required for column in on])
            yield StatedKey(child_table, parent_table, on, parent_on, {"nulls": nulls})


def _local_copy(schema: str, package: Path) -> Path | None:
    """Find a schema's file. For a URL, that is the file of the same name beside the package or one folder up."""
    folder, name = package.resolve().parent, Path(schema).name
    places = [folder / name, folder.parent / name] if "://" in schema else [folder / schema]
    return next((place for place in places if place.is_file()), None)


def _null_markers(schema: dict[str, Any], columns: tuple[str, ...]) -> frozenset[frozenset[str]]:
    """Return each column's `missingValues`. A field's own list replaces the schema's."""
    fields = {field["name"]: field for field in schema.get("fields", [])}
    lists = (fields.get(name, {}).get("missingValues", schema.get("missingValues", [])) for name in columns)
    texts = ({str(each["value"] if isinstance(each, dict) else each) for each in markers} for markers in lists)
    return frozenset(frozenset(markers - {""}) for markers in texts)


def keys_in_contract(path: Path, contract: Element) -> Iterator[StatedKey | LeftOut]:
    for table in contract["schema"]:
        for references, relationship in _relationships(table, table["name"]):
            try:
                if relationship.get("type", "foreignKey") != "foreignKey":
                    raise UnusableKeyError(f"its type is {relationship['type']}, not foreignKey")
                child, columns = _columns(references, path, contract)
                parent, parent_columns = _columns(listed_names(relationship["to"]), path, contract)
                nulls = nulls_option([True in (each.get("required"), each.get("primaryKey")) for each in columns])
                on, parent_on = (tuple(map(_stored_name, each)) for each in (columns, parent_columns))
                yield StatedKey(child, parent, on, parent_on, {"nulls": nulls})
            except UnusableKeyError as error:
                yield LeftOut(f"the key on {', '.join(references)}", str(error))


def _relationships(element: Element, name: str) -> Iterator[tuple[tuple[str, ...], Element]]:
    """Yield the relationships of a table or property and of its nested properties, each with its child columns."""
    for relationship in element.get("relationships") or []:
        yield listed_names(relationship.get("from", name)), relationship
    for inner in element.get("properties") or []:
        yield from _relationships(inner, f"{name}.{inner['name']}")
    if "items" in element:
        yield from _relationships(element["items"], f"{name}.items")


def _columns(references: tuple[str, ...], path: Path, contract: Element) -> tuple[StatedTable, list[Element]]:
    found = [_resolve(reference, path, contract) for reference in references]
    if len({table for table, _ in found}) != 1:
        raise UnusableKeyError("the columns on one side are not all in one table")
    return found[0][0], [column for _, column in found]


def _resolve(reference: str, path: Path, contract: Element) -> tuple[StatedTable, Element]:
    """Find `orders.id` or `schema/orders_id/properties/column_id`, either of which may follow `other.yaml#`."""
    file, _, target = reference.rpartition("#")
    found = _BY_IDS.fullmatch(target) or _BY_NAMES.fullmatch(target)
    if not found:
        raise UnusableKeyError(f"{reference} is not a top-level column of a table")
    if file:
        copy = path.parent / (Path(file).name if re.match("https?://", file) else file.removeprefix("file://"))
        contract = read_document(copy) if copy.is_file() else {}
    key = "id" if found.re is _BY_IDS else "name"
    table: Element = next((each for each in contract.get("schema", []) if each.get(key) == found[1]), {})
    column: Element = next((each for each in table.get("properties") or [] if each.get(key) == found[2]), {})
    if key == "id" and not column:
        advice = f"; nothing is downloaded, so save {file} beside {path}" if not contract else ""
        raise UnusableKeyError(f"no property has the id in {reference}{advice}")
    # A name is enough to find a table, even one that the contract does not describe.
    table, column = table or {"name": found[1]}, column or {"name": found[2]}
    schema, _, name = _stored_name(table).rpartition(".")
    return StatedTable(name, schema, aliases=(str(table["name"]),)), column


def _stored_name(element: Element) -> str:
    return str(element.get("physicalName") or element["name"])
