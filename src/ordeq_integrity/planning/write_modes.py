"""Tells whether saving to an output replaces its table, or keeps the rows that are stored there."""

import inspect
import re
from typing import Any, Literal

from ordeq_integrity.planning.ordeq_private import AnyIO, save_options_of

WriteMode = Literal["replace", "append", "merge", "unknown"]

_MODE_SETTINGS = ("mode", "write_mode", "if_exists", "if_table_exists")
_APPENDING = re.compile(r"(?i)a[bt+]*|append|insert")
_MERGING = re.compile(r"(?i)merge|upsert")
_REPLACING = re.compile(r"(?i)[wx][bt+]*|overwrite|replace|create(OrReplace)?|error(IfExists)?|fail")
# With one of these, an overwrite may replace only a part of the table.
_PARTIAL_SETTING = re.compile(r"(?i)partition_?(by|cols|OverwriteMode)|predicate|replace_?where")


def write_mode(io: AnyIO) -> WriteMode:
    """Read the mode from the IO's fields, its save options and the defaults of its `save`."""
    settings, modes = _settings(io), _modes(io)
    if any(map(_APPENDING.fullmatch, modes)) or settings.get("append") is True:
        return "append"
    if any(map(_MERGING.fullmatch, modes)) or (not modes and settings.get("merge_on")):
        return "merge"
    if any(_PARTIAL_SETTING.fullmatch(str(name)) and value not in (None, (), []) for name, value in settings.items()):
        return "unknown"
    if modes:
        return "replace" if all(map(_REPLACING.fullmatch, modes)) else "unknown"
    # Ordeq's own IOs that have no mode all replace their table.
    return "replace" if getattr(type(io), "save", io).__module__.startswith("ordeq_") else "unknown"


def accumulates(io: AnyIO) -> bool:
    """Return whether the output's mode says that it appends or merges."""
    return write_mode(io) in ("append", "merge")


def appends(io: AnyIO) -> bool:
    return write_mode(io) == "append"


def merges(io: AnyIO) -> bool:
    return write_mode(io) == "merge"


def has_no_mode(io: AnyIO) -> bool:
    """Return True if the output's settings do not say whether it appends, merges or overwrites."""
    return write_mode(io) == "unknown" and not (
        any(map(_REPLACING.fullmatch, _modes(io))) or overwritten_partition_columns(io)
    )


def overwritten_partition_columns(io: AnyIO) -> list[str]:
    """Return the partition columns of an output whose save may replace only the partitions that it has rows for."""
    settings, names = _settings(io), ["partition_by", "partitionBy"]
    # By default, pandas and PyArrow add a file to each partition.
    if settings.get("existing_data_behavior") == "delete_matching":
        names.append("partition_cols")
    given = [] if accumulates(io) else [settings.get(name) for name in names]
    columns = (column for value in given for column in (value if isinstance(value, list | tuple) else [value]))
    return [column for column in columns if isinstance(column, str)]


def _modes(io: AnyIO) -> list[str]:
    settings = _settings(io)
    given = (settings.get(name, getattr(io, name, None)) for name in _MODE_SETTINGS)
    return [str(getattr(mode, "value", mode)) for mode in given if mode is not None]


def _settings(io: AnyIO) -> dict[str, Any]:
    parameters = inspect.signature(type(io).save).parameters if hasattr(io, "save") else {}
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    return defaults | vars(io) | save_options_of(io)
