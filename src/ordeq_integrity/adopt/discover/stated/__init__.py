"""Reads keys that are declared elsewhere, and finds them among the user's tables. Nothing is run or downloaded."""

from collections.abc import Iterator, Sequence
from os.path import commonprefix
from pathlib import Path

import polars as pl
import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from ordeq_integrity.adopt.discover.keys import DraftKey, LeftOut, Proposal, confirm, untried
from ordeq_integrity.adopt.discover.stated import contracts, dbt, sql
from ordeq_integrity.adopt.discover.stated.model import (
    YAML_SUFFIXES,
    StatedKey,
    StatedTable,
    UnusableKeyError,
    closest,
    column_in,
    expecting,
    read_document,
)
from ordeq_integrity.adopt.discover.tables import Candidate, LoadedTable, identifier
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.layout import count_expected, numbered
from ordeq_integrity.files.names import is_url, table_name
from ordeq_integrity.records import replace

_KINDS = "a dbt project's properties, an ODCS contract or a data package"

_USUAL_SCHEMAS = ("", "public", "main", "dbo")

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.In, exp.Between)
# sqlglot counts these among functions, but they call nothing.
_OPERATORS = (exp.Connector, exp.Cast)


def keys_in(source: Path) -> list[StatedKey | LeftOut]:
    """Return the keys that a file or a folder states, and the parts of it that were not understood."""
    packages = (source / f"datapackage{suffix}" for suffix in (".json", *YAML_SUFFIXES))
    source = next((package for package in packages if package.is_file()), source)
    if not source.exists():
        raise DeclarationError(f"there is no file or folder {source}")
    has_documents = source.is_dir() or source.suffix.lower() in (".json", *YAML_SUFFIXES)
    stated = list(_keys_in_documents(source) if has_documents else sql.keys_in(source))
    if not stated:
        raise DeclarationError(f"{source} states no foreign key; without --from, keys are proposed from the data")
    return stated


def _keys_in_documents(source: Path) -> Iterator[StatedKey | LeftOut]:
    project = dbt.DbtProject.around(source)
    paths = project.yaml_files(source)
    models: list[dbt.Model] = []
    unknown = []
    for path in paths:
        document = read_document(path)
        if document.get("kind") == "DataContract":
            with expecting("an ODCS 3 contract", path):
                yield from contracts.keys_in_contract(path, document)
        elif "resources" in document or path.stem == "datapackage":
            with expecting("a data package", path):
                yield from contracts.keys_in_package(path, document)
        elif document.keys() & {"models", "seeds", "snapshots", "sources"}:
            with expecting("a dbt project's properties", path):
                models += project.models_in(path, document)
        else:
            unknown.append(path)
    if unknown == paths:
        raise DeclarationError(f"{source} was not understood: it does not hold {_KINDS}")
    yield from (LeftOut(f"any keys in {path}", f"it is not {_KINDS}") for path in unknown if not project.settings)
    yield from dbt.keys_of(models)


def resolve_keys(
    stated: Sequence[StatedKey | LeftOut], tables: Sequence[Candidate], reason: str
) -> Iterator[Proposal | LeftOut]:
    """Yield one proposal for each different key, or the reason why it does not fit the tables."""
    keys = [each for each in stated if isinstance(each, StatedKey)]
    finder = _TableFinder([table for key in keys for table in (key.child, key.parent)], tables)
    seen: list[DraftKey] = []
    for each in keys:
        try:
            key = _key(each, finder.find(each.child), finder.find(each.parent), reason)
        except UnusableKeyError as error:
            yield LeftOut(str(each), str(error))
            continue
        if key not in seen:
            seen.append(key)
            conditions = [key.options[option] for option in ("where", "parent_where") if option in key.options]
            is_safe_to_run = not any(map(_calls_function, conditions))
            yield confirm(key) if is_safe_to_run else untried(key, "its condition calls a function")
    yield from (each for each in stated if isinstance(each, LeftOut))


def _key(stated: StatedKey, child: Candidate, parent: Candidate, reason: str) -> DraftKey:
    if not stated.on or len(stated.on) != len(stated.parent_on):
        raise UnusableKeyError("the source does not give a column of the parent for each column of the key")
    on = tuple(_column(child, stated.child, name) for name in stated.on)
    parent_on = tuple(_column(parent, stated.parent, name) for name in stated.parent_on)
    if child is parent and on == parent_on:
        raise UnusableKeyError("a column that refers to itself always passes")
    filtered = {"where": child, "parent_where": parent}
    options = {
        option: _condition_on(filtered[option], value) if option in filtered else value
        for option, value in stated.options.items()
    }
    return DraftKey(child, parent, on, parent_on, reason, options)


def _column(table: Candidate, stated: StatedTable, name: str) -> str:
    """In a file with no header, a column is known by its place in the source's table."""
    columns = [column.lower() for column in stated.columns]
    if table.file and not table.file.header and _names_in(table) == numbered(len(columns)) and name.lower() in columns:
        return str(columns.index(name.lower()) + 1)
    return column_in(table, name)


def _names_in(table: Candidate) -> list[str]:
    return table.data.first_rows.columns if isinstance(table.data, LoadedTable) else []


def _lacks_header(table: Candidate, stated: StatedTable) -> bool:
    """Return True if the file's first row has as many cells as the table has columns, and names none of them."""
    return len(names := _names_in(table)) == len(stated.columns) > 0 and not count_expected(names, stated.columns)


class _TableFinder:
    def __init__(self, stated: Sequence[StatedTable], tables: Sequence[Candidate]) -> None:
        with_schema = {each: _named_with_schema(each, tables) for each in dict.fromkeys(stated)}
        claimed = {table for found in with_schema.values() for table in found}
        self._tables = [table for table in tables if table not in claimed]
        self._matches = {each: found or _named(each, self._tables) for each, found in with_schema.items()}
        self._definitions: dict[object, Candidate] = {}
        self._variables = {"ForeignKey", "Table"}

    def find(self, stated: StatedTable) -> Candidate:
        """Return the user's table. A file is defined once for each set of null markers that its keys need."""
        table = _combined_files(stated, self._tables) if len(stated.files) > 1 else None
        table = table or self._only_match(stated)
        if not table.file:
            return table
        if len(stated.null) > 1:
            raise UnusableKeyError(f"its columns in {stated} have different missingValues, and a table takes one list")
        null = tuple(dict.fromkeys([*table.file.null, *sorted(*stated.null or [()])]))
        if (table.name, null) not in self._definitions:
            name = identifier(table.name, self._variables)
            file = replace(table.file, null=null, header=table.file.header and not _lacks_header(table, stated))
            self._definitions[table.name, null] = replace(table, name=name, io=file)
        return self._definitions[table.name, null]

    def _only_match(self, stated: StatedTable) -> Candidate:
        found = self._matches[stated]
        if not found:
            raise UnusableKeyError(f"no table is named {stated}")
        if len(found) > 1:
            raise UnusableKeyError(f"{stated} could be {' or '.join(table.expression for table in found)}")
        # If the source has `public.orders` and `archive.orders`, only the first matches the user's `orders`.
        for other, its_matches in self._matches.items():
            if other != stated and its_matches == found and _priority(other, found[0]) >= _priority(stated, found[0]):
                raise UnusableKeyError(f"{found[0].name} may be {other}, rather than {stated}")
        return found[0]


def _combined_files(stated: StatedTable, tables: Sequence[Candidate]) -> Candidate | None:
    """Return one table whose pattern matches exactly the source's files. Return None if they already are one table."""
    found = {table for alias in stated.aliases for table in _named(StatedTable(alias), tables)}
    files = {Path(table.file.path): table.file for table in found if table.file and not is_url(table.file.path)}
    folders = {table_name(Path(name).parent) for name in stated.files}
    if len(folders) == 1 and len(found) == sum(map(Path.is_dir, files)):
        return None
    if len(files) == len(stated.files):
        first, stems = min(files), [path.stem for path in files]
        letters = "".join(f"[{''.join(sorted(set(each)))}]" for each in zip(*stems, strict=False))
        for start in (commonprefix(stems), letters):  # noqa: RUF071
            pattern = f"{start}*{first.suffix}"
            if set(first.parent.glob(pattern)) == set(files):
                return Candidate(stated.name, replace(files[first], path=first.with_name(pattern)), (stated.name,))
    raise UnusableKeyError(f"{stated} has several files; move them to a sub-folder named {stated}, to make one table")


def _priority(stated: StatedTable, table: Candidate) -> tuple[bool, bool]:
    return stated.schema.lower() in _USUAL_SCHEMAS, stated.name in (table.name, *table.aliases)


def _named_with_schema(stated: StatedTable, tables: Sequence[Candidate]) -> list[Candidate]:
    """Return the tables that are named like `sales.orders` or `sales_orders`."""
    names = (("_".join(name.split(".")[-2:]), table) for table in tables for name in (table.name, *table.aliases))
    return closest(f"{stated.schema}_{stated.name}", names) if stated.schema else []


def _named(stated: StatedTable, tables: Sequence[Candidate]) -> list[Candidate]:
    own = [(table.name, table) for table in tables if table.module]
    aliases = [(name, table) for table in tables for alias in table.aliases for name in {alias, alias.split(".")[-1]}]
    searches = (closest(name, names) for name in (stated.name, *stated.aliases) for names in (own, aliases))
    return next(filter(None, searches), [])


def _condition_on(table: Candidate, condition: str) -> str:
    """Return the condition, changed only where the table spells a column differently or holds numbers as text."""
    stated = _parsed(condition)
    fitted = stated.copy()
    for column in list(fitted.find_all(exp.Column)):
        name = column_in(table, column.name)
        if name != column.name or column.table:
            column = column.replace(exp.column(name))
        holds_text = isinstance(table.data, LoadedTable) and table.data.first_rows.schema[name] == pl.String
        outer = column.parent
        if holds_text and isinstance(outer, _COMPARISONS) and any(side.is_number for side in outer.iter_expressions()):
            column.replace(exp.cast(column.copy(), "double"))
    return condition if fitted.sql(comments=False) == stated.sql() else fitted.sql(comments=False)


def _calls_function(condition: str) -> bool:
    """Return True if the condition calls a function, which makes it unsafe to run."""
    return any(not isinstance(call, _OPERATORS) for call in _parsed(condition).find_all(exp.Func))


def _parsed(condition: str) -> exp.Expr:
    if "{{" in condition or "{%" in condition:
        raise UnusableKeyError(f"its condition holds Jinja, which is not run: {condition}")
    try:
        trees = sqlglot.parse(condition)
    except (SqlglotError, RecursionError):
        trees = []
    if len(trees) != 1 or not isinstance(trees[0], exp.Condition) or trees[0].find(exp.Query, exp.Table):
        raise UnusableKeyError(f"its condition is not plain SQL on the table's own columns: {condition}")
    return trees[0]
