"""The keys of a SQLite database."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from ordeq_integrity.discover.stated.model import StatedKey, StatedTable, nulls_option
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.source import sqlite_database

_KEY_COLUMNS = """
    select child.name, key.id, key."table", key."from", key."to"
    from sqlite_master as child, pragma_foreign_key_list(child.name) as key
    where child.type = 'table' order by child.name, key.id desc, key.seq
"""
_PRIMARY_KEY = "select name from pragma_table_info(?) where pk order by pk"
_REQUIRED = 'select name from pragma_table_xinfo(?) where pk or "notnull"'


def keys_in(path: Path) -> Iterator[StatedKey]:
    try:
        with sqlite_database(path) as database:
            for (child, _, parent), rows in groupby(database.execute(_KEY_COLUMNS), lambda row: row[:3]):
                on, parent_on = zip(*(row[3:] for row in rows), strict=True)
                if None in parent_on:
                    parent_on = tuple(name for (name,) in database.execute(_PRIMARY_KEY, [parent]))
                required = {name for (name,) in database.execute(_REQUIRED, [child])}
                nulls = nulls_option([name in required for name in on])
                yield StatedKey(StatedTable(child), StatedTable(parent), on, parent_on, {"nulls": nulls})
    except sqlite3.Error as error:
        raise DeclarationError(f"{path} cannot be read: {error}") from error
