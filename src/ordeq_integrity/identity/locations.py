"""Finds where an IO's table is stored, from its fields: a path, a URL, a connection or a query."""

import inspect
import os
import re
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from msgspec import Struct
from ordeq import Input, Output

from ordeq_integrity.files.table import Table
from ordeq_integrity.identity import ordeq_private
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.table_id import short_hash
from ordeq_integrity.records import replace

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

_PATH_FIELDS = ("path", "paths", "file", "files", "filepath", "file_path", "filename", "file_name", "location")
_FOLDER_FIELDS = ("root", "folder", "directory", "dir", "base_path", "base_dir")
_URL_FIELDS = ("url", "uri")
_DATABASE_FIELDS = ("resource", "dsn", "connection_string", "db_path", "database_url", "database", "db")
_CONNECTION_FIELDS = ("connection", "conn", "con", "engine", "backend", "client")
_TABLE_FIELDS = ("table", "table_name", "tbl", "table_id", "view", "view_name", "collection", "name")
_QUALIFIER_FIELDS = ("catalog", "project", "database", "db", "dataset", "namespace", "schema")
_QUERY_FIELDS = ("query", "sql")
_SHEET_FIELDS = ("sheet", "sheet_name", "sheet_id")
_PLACE_FIELDS = {
    *(*_PATH_FIELDS, *_FOLDER_FIELDS, *_URL_FIELDS, *_DATABASE_FIELDS, *_CONNECTION_FIELDS),
    *(*_TABLE_FIELDS, *_QUALIFIER_FIELDS, *_QUERY_FIELDS, *_SHEET_FIELDS, "bucket"),
}
# Fields that say how a table is read or written, or by whom. They never name another table.
_OPTION_FIELD = re.compile(
    r"format|encoding|sep(arator)?|delimiter|compression|mode|driver|user.*|.*(pass|pwd|secret|token).*"
)
# Fields that choose a part of a place even if they have a default.
_SELECTOR_FIELD = re.compile(r"(.*_)?(day|date|hour|month|year|period|partition|host)")

_DEFAULT_QUALIFIERS = {"main", "public", "dbo", "default", "spark_catalog"}
ONE_TABLE_FILE = re.compile(r"(?i).*\.(csv|tsv|psv|parquet|pq|ndjson|jsonl|avro|orc|arrow|feather)(\.\w{2,4})?")
_WORKBOOK_FILE = re.compile(r"(?i).*\.(xls[xmb]?|ods)")
_TABLE_IN_DATABASE_FILE = re.compile(r"(?i)(.*\.(?:db|sqlite3?|duckdb))/([^/]+)")
_FIRST_SHEET = "(first sheet)"

IN_MEMORY = ":memory:"

_SCHEME_ALIASES = {
    **dict.fromkeys(["s3a", "s3n"], "s3"),
    **dict.fromkeys(["abfs", "abfss", "wasb", "wasbs", "azure"], "az"),
    "gcs": "gs",
    "postgresql": "postgres",
    "mariadb": "mysql",
    "sqlserver": "mssql",
}
_FILE_SCHEMES = ("s3", "az", "gs", "hdfs", "dbfs", "hf", "http", "https", "ftp", "sftp")
_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306, "mssql": 1433, "oracle": 1521, "http": 80, "https": 443}
# A scheme has two letters or more, as `C:` is a drive.
_URL = re.compile(r"(?is)(?:jdbc:)?(?P<scheme>[a-z]\w+)(?:\+\w+)?:(?P<rest>.*)")
_DATABASE_SETTING = re.compile(r"(?i)(?:^|[?&; ])(?:host|server|port|db|dbname|database(?:name)?|\w*schema)=([\w./-]+)")
_SIGNATURE_PARAMETER = re.compile(
    r"(?i).*(signature|token|(api|access)[_-]?key|secret|password|expires).*|auth|x-(amz|goog)-.*"
    r"|sig|s[eiprstv]|sip|spr|srt|sk[ot]id|sk[estv]"  # Azure's shared access signatures
)


def _split_name(name: str) -> TableName:
    """Split at the dots, and drop quotes. BigQuery puts backticks around a whole name, or a colon after the project."""
    parts = re.findall(r'"[^"]+"|\[[^\]]+\]|[^.:]+', name.replace("`", ""))
    return tuple(part.strip('"[] ').casefold() for part in parts)


@cache
def tables_in_query(query: str) -> list[TableName]:
    """Return the tables that a query reads. If it cannot be parsed, any name in it may be one."""
    names = _parsed_table_names(query) if find_spec("sqlglot") else None
    return list(dict.fromkeys(map(_split_name, _NAME.findall(query) if names is None else names)))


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


def _files_in_query(query: str) -> list[str]:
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


def _find_spark_table(name: TableName) -> tuple[str, TableName]:
    """Complete the name as the active Spark session would. No session is started."""
    spark = sys.modules.get("pyspark.sql")
    if session := spark and spark.SparkSession.getActiveSession():
        current = _split_name(f"{session.catalog.currentCatalog()}.{session.catalog.currentDatabase()}")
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


class TableLocation(Struct, frozen=True, dict=True):
    # A normal address: a file, folder, pattern or database. `UNKNOWN` if the IO names only a table.
    store: str
    # The table or sheet in the store. Empty for the whole store.
    table: TableName = ()
    # Other fields that choose a part of the store, such as a day, as (field, value).
    selectors: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        qualifiers = [part for part in self.table[:-1] if part not in _DEFAULT_QUALIFIERS]
        table = ".".join([*qualifiers, *self.table[-1:]]).removeprefix(_FIRST_SHEET)
        return (
            self.store
            + (f"#{table}" if table else "")
            + (f"?{short_hash(repr(self.selectors))}" if self.selectors else "")
        )

    @property
    def has_address(self) -> bool:
        return self.store not in (UNKNOWN, IN_MEMORY)

    @property
    def is_files(self) -> bool:
        """Whether the store's path alone says which files are read or written."""
        is_whole = not (self.table or self.selectors) or self.holds_one_table or _WORKBOOK_FILE.fullmatch(self.store)
        return _is_file_address(self.store) and bool(is_whole)

    @cached_property
    def holds_one_table(self) -> bool:
        """Whether the store is a single table, whatever else the IO names."""
        return bool(ONE_TABLE_FILE.fullmatch(self.store)) or os.path.isdir(f"{self.store}/_delta_log")  # noqa: PTH112


def locations_of(io: AnyIO) -> list[TableLocation]:
    """Return one location for each path that the IO names, or one for its table or query."""
    fields = _fields(io)
    selectors = _selectors(io, fields)
    if query := _text(fields, _QUERY_FIELDS):
        selectors += (("query", " ".join(query.split())),)
    table = _table_name(io, fields)
    if paths := _paths(fields, is_table=bool(table or query)):
        found = [_in_path(io, fields, path, table) for path in paths]
    elif table or query or _address(fields):
        # Without a table name, only the class tells two IOs on one database apart.
        found = [_in_database(io, fields, table or ("(query)" if query else f"({type(io).__name__})",))]
    else:
        found = []
    return [replace(location, selectors=selectors) for location in found]


def locations_queried_by(io: AnyIO) -> list[TableLocation]:
    """Return the tables and files that the IO's SQL query names."""
    fields = _fields(io)
    if not (query := _text(fields, _QUERY_FIELDS)):
        return []
    tables = [_in_database(io, fields, name) for name in tables_in_query(query)]
    return tables + [TableLocation(path) for path in _files_in_query(query)]


def other_fields(io: AnyIO) -> dict[str, object]:
    """Return the simple fields whose meaning we do not know, and the Azure account in a path."""
    fields = _fields(io)
    account = re.search(r"@(\w+)\.(dfs|blob)\.", _text(fields, (*_PATH_FIELDS, *_URL_FIELDS)) or "")
    return _other_fields(fields) | {"azure_account": account and account[1]}


def wrapped_by(io: AnyIO) -> Iterator[AnyIO]:
    """Yield the IOs that `io` loads or saves through."""
    if not ordeq_private.is_in_memory(io):
        yield from _ios_in(ordeq_private.own_fields(io))


def _ios_in(value: object) -> Iterator[AnyIO]:
    if isinstance(value, Input | Output):
        yield from (value, *wrapped_by(value))
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _ios_in(each)


def _fields(io: AnyIO) -> dict[str, Any]:
    """Return the IO's fields, with the class attributes and load options that name a place."""
    if ordeq_private.is_in_memory(io):
        return {}
    fields = {name: value for name in _PLACE_FIELDS if isinstance(value := getattr(type(io), name, None), str | Path)}
    fields |= {name.lstrip("_"): value for name, value in ordeq_private.own_fields(io).items()}
    # Other properties are not read, as one may open a connection.
    if isinstance(getattr(type(io), "path", None), property):
        with suppress(Exception):
            fields["path"] = io.path  # type: ignore[union-attr]
    options = ordeq_private.load_options_of(io)
    naming = ("path", "table", "table_name", "key", *_QUERY_FIELDS, *_SHEET_FIELDS)
    return fields | {name: options[name] for name in naming if name in options}


def _text(fields: Mapping[str, Any], names: tuple[str, ...]) -> str | None:
    values = (fields.get(name) for name in names)
    return next((str(value) for value in values if isinstance(value, str | os.PathLike) and value), None)


def _other_fields(fields: Mapping[str, Any]) -> dict[str, object]:
    simple = {name: value for name, value in fields.items() if isinstance(value, str | int | date)}
    return {
        name: value
        for name, value in simple.items()
        if not (name in _PLACE_FIELDS or _OPTION_FIELD.fullmatch(name) or isinstance(value, bool))
        and not (name == "key" and "bucket" in fields)
    }


def _selectors(io: AnyIO, fields: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """Return the fields that choose a table: required ones, as in `Sqlite(path, entity)`, and those like `day`."""
    given = _required_parameters(type(io)) | ordeq_private.load_options_of(io).keys()
    # `merge_on` and `partition_by` name columns.
    others = sorted(
        (name, str(value)) for name, value in _other_fields(fields).items() if name[-3:] not in ("_on", "_by")
    )
    return tuple((name, value) for name, value in others if name in given or _SELECTOR_FIELD.fullmatch(name))


@cache
def _required_parameters(kind: Any) -> frozenset[str]:
    parameters = inspect.signature(kind.__init__).parameters.values()
    return frozenset(each.name for each in parameters if each.default is each.empty)


def _table_name(io: AnyIO, fields: Mapping[str, Any]) -> TableName:
    table: Any = fields.get("table_id")
    if hasattr(table, "dataset_id"):  # A BigQuery table.
        return _split_name(f"{table.project}.{table.dataset_id}.{table.table_id}")
    if not (name := _text(fields, _TABLE_FIELDS)):
        return ()
    if any(kind.__name__ == "SparkGlobalTempView" for kind in type(io).__mro__):
        name = f"global_temp.{name}"
    # `schema` may also list columns, and `database` may be a file.
    qualifiers = [
        value for field in _QUALIFIER_FIELDS if re.fullmatch(r"[\w-]+", value := _text(fields, (field,)) or "")
    ]
    return _split_name(".".join([*qualifiers, name]))


def _paths(fields: Mapping[str, Any], *, is_table: bool) -> list[str]:
    """Return the normal addresses of the files, folders and patterns that the fields name."""
    if (bucket := _text(fields, ("bucket",))) and (key := _text(fields, ("key", *_PATH_FIELDS))):
        return [normal_address(key if "://" in key else f"s3://{bucket}/{key}")]
    unknown = (value for name, value in fields.items() if name not in _PLACE_FIELDS and isinstance(value, os.PathLike))
    given = next(filter(None, map(fields.get, _PATH_FIELDS)), None) or ([] if is_table else list(unknown))
    if hasattr(given, "metadata_location"):  # A PyIceberg table.
        given = given.metadata_location
    listed = given if isinstance(given, list | tuple | set | frozenset) else [given]
    paths = [path for path in listed if isinstance(path, str | os.PathLike)]
    if not paths and (url := _text(fields, _URL_FIELDS)) and _is_file_address(normal_address(url)):
        paths = [url]
    if folder := _text(fields, _FOLDER_FIELDS):
        paths = [path if re.match(rf"/|\w+:|{re.escape(folder)}/", str(path)) else f"{folder}/{path}" for path in paths]
    return [each for path in paths for each in _expand_braces(normal_address(path))]


def _expand_braces(path: str) -> list[str]:
    """Expand `{a,b}.csv` into two paths, as Spark does."""
    if not (found := re.fullmatch(r"(.*)\{([^{}]*,[^{}]*)\}(.*)", path)):
        return [path]
    return [each for choice in found[2].split(",") for each in _expand_braces(found[1] + choice + found[3])]


def _in_path(io: AnyIO, fields: Mapping[str, Any], path: str, table: TableName) -> TableLocation:
    if ONE_TABLE_FILE.fullmatch(path):
        return TableLocation(path)
    if _WORKBOOK_FILE.fullmatch(path):
        return TableLocation(path, table or _sheet(io, fields, path))
    if inside := _TABLE_IN_DATABASE_FILE.fullmatch(path):
        # Hive names a database's folder `sales.db` too.
        return TableLocation(inside[1], _split_name(inside[2])) if isinstance(io, Table) else TableLocation(path, table)
    # An Iceberg table gets a new metadata file with each write.
    return TableLocation(
        re.sub(r"/metadata/[^/]+\.metadata\.json$", "", path), table or _split_name(_text(fields, _SHEET_FIELDS) or "")
    )


def _sheet(io: AnyIO, fields: Mapping[str, Any], path: str) -> TableName:
    """Return the sheet that the IO loads, or an empty name if that may be any sheet."""
    import fastexcel

    # pandas counts sheets from 0, and Polars' `sheet_id` from 1.
    chosen = _text(fields, _SHEET_FIELDS) or fields.get("sheet_name") or fields.get("sheet") or 0
    if isinstance(number := fields.get("sheet_id"), int):
        chosen = number - 1
    names: list[str] = []
    with suppress(fastexcel.FastExcelError):
        names = fastexcel.read_excel(path).sheet_names
    # `Table` looks for the sheet that fits.
    if isinstance(chosen, int) and 0 <= chosen < len(names) and not isinstance(io, Table):
        chosen = names[chosen]
    return () if not isinstance(chosen, str) else (_FIRST_SHEET if [chosen] == names[:1] else chosen.casefold(),)


def _address(fields: Mapping[str, Any]) -> str | None:
    """Return the address of the database or folder that holds the IO's table. A bare word is no address."""
    names = (*_URL_FIELDS, *_DATABASE_FIELDS, *_CONNECTION_FIELDS, *_PATH_FIELDS)
    addresses = (text for name in names if re.search(r"[./:=\\]", text := _text(fields, (name,)) or ""))
    address = next(addresses, None) or _text(fields, _FOLDER_FIELDS)
    return address and normal_address(address)


def _in_database(io: AnyIO, fields: Mapping[str, Any], name: TableName) -> TableLocation:
    if address := _address(fields):
        return TableLocation(address, name)
    if any(kind.__module__.startswith("ordeq_spark") for kind in type(io).__mro__):
        return TableLocation(*_find_spark_table(name))
    connection = next((fields[field] for field in _CONNECTION_FIELDS if fields.get(field) is not None), None)
    return TableLocation(*find_table(connection, name))


def normal_address(address: str | os.PathLike[str]) -> str:
    """Return an absolute path without links for a local file or database, and a URL for anything else."""
    text = str(address) if "://" in str(address) else os.fspath(address)
    if text.startswith(IN_MEMORY):
        return IN_MEMORY
    if re.match(r"[\w ]+=[^/]*[; ][\w ]+=", text):
        return "/".join(["database:/", *_DATABASE_SETTING.findall(text)])
    url = _URL.fullmatch(text)
    scheme, rest = (url["scheme"].lower(), url["rest"]) if url else ("", "")
    if scheme == "file":
        from urllib.request import url2pathname

        return _local_path(url2pathname(re.sub(r"^//(localhost(?=/))?", "", rest)))
    if scheme in ("sqlite", "duckdb"):
        return _database_file(rest.removeprefix("//").partition("?")[0])
    if rest.startswith("/") or scheme in ("md", "motherduck") or text.startswith("jdbc:"):
        return _url(_SCHEME_ALIASES.get(scheme, scheme), rest)
    return _local_path(text)


def _is_file_address(address: str) -> bool:
    """Return whether a normal address is in a file system or a bucket, and not on a database server."""
    return address.startswith(tuple(f"{scheme}://" for scheme in _FILE_SCHEMES)) or Path(address).is_absolute()


def _local_path(path: str) -> str:
    return os.path.normcase(os.path.realpath(os.path.expanduser(path))).replace(os.sep, "/")  # noqa: PTH111


def _database_file(path: str) -> str:
    if not path.strip("/") or IN_MEMORY in path:
        return IN_MEMORY
    if path.startswith(("md:", "motherduck:")):
        return normal_address(path)
    # Ibis reads `sqlite:///shop.db` as an absolute path, and SQLAlchemy as a relative one.
    relative = path.removeprefix("/")
    return _local_path(relative if not Path(path).exists() and Path(relative).parent.is_dir() else path)


def _url(scheme: str, rest: str) -> str:
    rest = rest.removeprefix("//")
    if scheme == "az":
        # `container@account.dfs.core.windows.net`. The `az://` form has no account, so none is kept.
        rest = re.sub(r"^([^/@:]*)@[^/]*", r"\1", rest)
    if scheme in _FILE_SCHEMES:
        rest = re.sub(r"^[^/]*@|^[^/:]*:(?!\d+/).*@", "", rest)
        # In a bucket's path, `?` is a wildcard unless a parameter follows.
        place, *query = re.split(r"\?(?=[\w-]+=)", rest, maxsplit=1)
        kept = sorted(pair for pair in parse_qsl("".join(query)) if not _SIGNATURE_PARAMETER.fullmatch(pair[0]))
        settings = [short_hash(repr(kept))] if kept and scheme.startswith("http") else []
    else:
        rest = re.sub(r"(?i)\b(password|pwd|user|uid)=[^;&]*", "", rest).rpartition("@")[2].removeprefix("//")
        place, settings = unquote(re.split(r"[?;]", rest)[0]), _DATABASE_SETTING.findall(rest)
    host, *folders = place.split("/")
    host = host.lower().removesuffix(f":{_DEFAULT_PORTS.get(scheme)}")
    host = re.sub(r"^(127\.0\.0\.1|\[::1\])(?=:|$)", "localhost", host)
    return "/".join([f"{scheme}://{host}", *filter(None, folders), *settings])
