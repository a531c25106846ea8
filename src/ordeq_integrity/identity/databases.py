"""Finds the database and the full name of a table, from a connection that is already open or from a query."""

import re
import sqlite3
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

from ordeq_integrity.identity.addresses import IN_MEMORY, normal_address

# A table's name with its qualifiers, in lower case: ("sales", "orders").
TableName = tuple[str, ...]

UNKNOWN = ""
SPARK = "spark:"

_PART = r'"[^"]+"|`[^`]+`|\[[^\]]+\]|[\w$]+'
_NAME = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*")
# Text in quotes that has a slash or ends like a file's name.
_FILE_IN_QUERY = re.compile(r"""(?<=['"`])(?:[^'"`\n]*/[^'"`\n]+|[^'"`\n]+\.[A-Za-z]\w*)(?=['"`])""")
# An IO does not say which database runs its query. These cover the three ways to quote a name.
_DIALECTS = ("duckdb", "bigquery", "tsql")


def split_name(name: str) -> TableName:
    """Split at the dots, and drop quotes. BigQuery puts backticks around a whole name, or a colon after the project."""
    parts = re.findall(r'"[^"]+"|\[[^\]]+\]|[^.:]+', name.replace("`", ""))
    return tuple(part.strip('"[] ').casefold() for part in parts)


@cache
def tables_in_query(query: str) -> list[TableName]:
    """Return the tables that a query reads. If it cannot be parsed, any name in it may be one."""
    names = _parsed_table_names(query) if find_spec("sqlglot") else None
    return list(dict.fromkeys(map(split_name, _NAME.findall(query) if names is None else names)))


def _parsed_table_names(query: str) -> list[str] | None:
    import sqlglot

    for dialect in _DIALECTS:
        with suppress(sqlglot.errors.SqlglotError):
            parsed = sqlglot.parse_one(query, dialect=dialect)
            tables = list(parsed.find_all(sqlglot.exp.Table))
            # A function, such as `query_table('orders')`, may read any table that the query names.
            if isinstance(parsed, sqlglot.exp.Query) and all(table.name for table in tables):
                return [".".join(f'"{part.name}"' for part in table.parts) for table in tables]
    return None


def files_in_query(query: str) -> list[str]:
    return [normal_address(path) for path in _FILE_IN_QUERY.findall(query)]


def find_table(connection: Any, name: TableName) -> tuple[str, TableName]:
    """Return the address of the table's database, and its name there. Nothing is sent to a server."""
    libraries = {kind.__module__.lstrip("_").partition(".")[0] for kind in type(connection).__mro__}
    # A closed connection raises its library's own error, which the load reports later.
    with suppress(Exception):
        if "ibis" in libraries:
            return find_table(vars(connection).get("con"), name)
        if "duckdb" in libraries:
            return _in_duckdb(connection, name)
        if isinstance(connection, sqlite3.Connection):
            return normal_address(connection.execute("pragma database_list").fetchone()[2] or IN_MEMORY), name
        if "sqlalchemy" in libraries:
            return normal_address(str(connection.engine.url)), name
        if "google" in libraries:
            return "bigquery:", (connection.project, *name)[-3:]
    return UNKNOWN, name


def find_spark_table(name: TableName) -> tuple[str, TableName]:
    """Complete the name as the active Spark session would. No session is started."""
    spark = sys.modules.get("pyspark.sql")
    if session := spark and spark.SparkSession.getActiveSession():
        current = split_name(f"{session.catalog.currentCatalog()}.{session.catalog.currentDatabase()}")
        name = (*current[: max(0, 3 - len(name))], *name)
    return SPARK, name


def _in_duckdb(connection: Any, name: TableName) -> tuple[str, TableName]:
    query = (
        "select lower(database_name), path, lower(current_database()), lower(current_schema()) from duckdb_databases()"
    )
    rows = connection.sql(query).fetchall()
    files, (database, schema) = {row[0]: row[1] for row in rows}, rows[0][2:]
    qualifiers = list(name[:-1])
    if qualifiers and qualifiers[0] in files.keys() - {database}:
        database, schema = qualifiers.pop(0), "main"
    elif qualifiers[:1] == [database]:
        qualifiers.pop(0)
    return normal_address(files[database] or IN_MEMORY), (*(qualifiers or [schema]), *name[-1:])
