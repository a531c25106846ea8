"""The keys of a SQLite database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from ordeq_integrity.discover.stated.model import StatedKey, StatedTable, nulls_option
from ordeq_integrity.errors import DeclarationError

_KEY_COLUMNS = """
    select child.name, key.id, key."table", key."from", key."to"
    from sqlite_master as child, pragma_foreign_key_list(child.name) as key
    where child.type = 'table' order by child.name, key.id desc, key.seq
"""
_PRIMARY_KEY = "select name from pragma_table_info(?) where pk order by pk"
_REQUIRED = 'select name from pragma_table_xinfo(?) where pk or "notnull"'


def is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def keys_in(path: Path) -> Iterator[StatedKey]:
    try:
        with closing(sqlite3.connect(f"file:{quote(str(path))}?mode=ro", uri=True)) as database:
            for (child, _, parent), rows in groupby(database.execute(_KEY_COLUMNS), lambda row: row[:3]):
                on, parent_on = zip(*(row[3:] for row in rows), strict=True)
                if None in parent_on:
                    parent_on = tuple(name for (name,) in database.execute(_PRIMARY_KEY, [parent]))
                required = {name for (name,) in database.execute(_REQUIRED, [child])}
                nulls = nulls_option([name in required for name in on])
                yield StatedKey(StatedTable(child), StatedTable(parent), on, parent_on, {"nulls": nulls})
    except sqlite3.Error as error:
        raise DeclarationError(f"{path} cannot be read: {error}") from error
