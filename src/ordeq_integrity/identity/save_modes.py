"""Tells how an output saves: from its `mode` and other options, and from what is known about Ordeq's own IOs."""

import inspect
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from ordeq_integrity.identity.locations import wrapped_by
from ordeq_integrity.identity.ordeq_private import AnyIO, save_options_of
from ordeq_integrity.identity.table_id import SaveMode

# What the `save` of each of Ordeq's IOs does when it is given no options, as read from its source. One that fails if
# its table exists counts as overwriting. A wrapper saves through other IOs.
ORDEQ_OUTPUTS: Mapping[str, Mapping[str, SaveMode | Literal["wrapper"]]] = {
    "ordeq_altair": {"AltairChart": "overwrite"},
    "ordeq_args": {"EnvironmentVariable": "overwrite"},
    "ordeq_bigquery": {"BigQueryJSON": "append", "BigQueryPandas": "append"},
    "ordeq_boto3": {"S3Object": "overwrite"},
    # It adds new ids, and ignores those that it has.
    "ordeq_chromadb": {"ChromaDBCollection": "unknown"},
    "ordeq_common": {
        # These keep nothing for a later process.
        **dict.fromkeys(["BytesBuffer", "StringBuffer", "Print"], "overwrite"),
        **dict.fromkeys(["_Iterate", "MatchOnSave"], "wrapper"),
    },
    "ordeq_duckdb": dict.fromkeys(["DuckDBCSV", "DuckDBParquet", "DuckDBTable", "DuckDBView"], "overwrite"),
    "ordeq_faiss": {"FaissIndex": "overwrite"},
    "ordeq_files": dict.fromkeys(
        ["Bytes", "Bz2", "CSV", "Gzip", "JSON", "Pickle", "Text", "TextLinesStream"], "overwrite"
    ),
    "ordeq_huggingface": {"HuggingfaceDiskDataset": "overwrite"},
    "ordeq_ibis": dict.fromkeys(
        ["IbisCSV", "IbisDelta", "IbisJSON", "IbisParquet", "IbisTable", "IbisView", "IbisXlsx"], "overwrite"
    ),
    "ordeq_joblib": {"Joblib": "overwrite"},
    "ordeq_matplotlib": {"MatplotlibFigure": "overwrite"},
    "ordeq_networkx": dict.fromkeys(["NetworkxGML", "NetworkxGraphML", "NetworkxJSON"], "overwrite"),
    "ordeq_numpy": dict.fromkeys(["NumpyBinary", "NumpyText"], "overwrite"),
    "ordeq_pandas": dict.fromkeys(["PandasCSV", "PandasExcel", "PandasParquet"], "overwrite"),
    "ordeq_pillow": {"PillowImage": "overwrite"},
    "ordeq_plotly_express": {"PlotlyExpressFigure": "overwrite"},
    "ordeq_polars": {
        **dict.fromkeys(["PolarsEagerCSV", "PolarsEagerExcel", "PolarsEagerJSON", "PolarsEagerNdJSON"], "overwrite"),
        **dict.fromkeys(["PolarsEagerParquet", "PolarsLazyCSV", "PolarsLazyParquet"], "overwrite"),
        "PolarsEagerIceberg": "append",
    },
    "ordeq_pydantic": {"PydanticJSON": "overwrite", "PydanticModel": "wrapper"},
    "ordeq_pymupdf": {"PymupdfFile": "overwrite"},
    "ordeq_spark": {
        **dict.fromkeys(["SparkCSV", "SparkJSON", "SparkParquet", "SparkHiveTable", "SparkJDBCTable"], "overwrite"),
        **dict.fromkeys(["SparkGlobalTempView", "SparkTempView"], "overwrite"),
        "SparkIcebergTable": "overwrite parts",
    },
    "ordeq_toml": {"TOML": "overwrite"},
    "ordeq_torch": dict.fromkeys(["TorchModel", "TorchObject"], "overwrite"),
    "ordeq_yaml": {"YAML": "overwrite"},
}

_MODE_SETTINGS = ("mode", "write_mode", "if_exists", "if_table_exists", "write_disposition")
# From the mode that needs the most care to the one that needs the least.
_MODE_NAMES: Mapping[SaveMode, str] = {
    "append": r"a[bt+]*|append|insert|write_append",
    "merge": r"merge|upsert",
    "overwrite parts": r"overwrite_?partitions",
    "unknown": r"unknown",
    "overwrite": r"[wx][bt+]*|overwrite|replace|create(OrReplace)?|error(IfExists)?|fail|write_(truncate\w*|empty)",
}
_COLUMN_SETTINGS = ("partition_by", "partitionBy", "partition_cols")
_PART_SETTING = re.compile(r"(?i)partition_?(by|cols|OverwriteMode)|predicate|replace_?where")


class Saving(NamedTuple):
    mode: SaveMode
    # The columns of the parts that a save may overwrite. Empty if there are no such parts, and None if not known.
    partition_columns: tuple[str, ...] | None = ()


def saving_of(io: AnyIO) -> Saving:
    settings = _settings(io)
    mode = _declared_mode(io, settings) or mode_in_ordeq(type(io)) or "unknown"
    if mode == "wrapper":
        inner = [saving_of(each) for each in wrapped_by(io) if hasattr(each, "save")]
        return min(inner, key=lambda each: list(_MODE_NAMES).index(each.mode), default=Saving("unknown"))
    if mode in ("append", "merge"):
        return Saving(mode)
    if _adds_files(io, settings):
        # A file name that the user has chosen may also be that of a stored file.
        return Saving("append", _partition_columns(settings) if settings.get("basename_template") else ())
    if mode == "overwrite parts" or _names_parts(settings):
        return Saving("overwrite parts", _partition_columns(settings))
    return Saving(mode)


def mode_in_ordeq(kind: type) -> SaveMode | Literal["wrapper"] | None:
    """Look up the class that defines this one's `save`."""
    if (save := getattr(kind, "save", None)) is None:
        return None
    package, owner = save.__module__.partition(".")[0], save.__qualname__.partition(".")[0]
    return ORDEQ_OUTPUTS.get(package, {}).get(owner)


def _declared_mode(io: AnyIO, settings: Mapping[str, Any]) -> SaveMode | None:
    given = [settings.get(name, getattr(io, name, None)) for name in _MODE_SETTINGS]
    modes = {_mode_named(str(getattr(each, "value", each))) for each in given if each is not None}
    if settings.get("append") is True:
        modes.add("append")
    if not modes and settings.get("merge_on"):
        modes.add("merge")
    return next((mode for mode in _MODE_NAMES if mode in modes), None)


def _mode_named(name: str) -> SaveMode:
    return next((mode for mode, names in _MODE_NAMES.items() if re.fullmatch(names, name, re.IGNORECASE)), "unknown")


def _adds_files(io: AnyIO, settings: Mapping[str, Any]) -> bool:
    """Return True if each save writes files with new names: PyArrow's for `partition_cols`, or DuckDB's `{uuid}`."""
    if "{uuid" in str(settings.get("filename_pattern")):
        return True
    is_pyarrows = bool(settings.get("partition_cols") and mode_in_ordeq(type(io)))
    return is_pyarrows and settings.get("existing_data_behavior") != "delete_matching"


def _names_parts(settings: Mapping[str, Any]) -> bool:
    # Polars takes a `PartitionBy` in the place of a path.
    if type(settings.get("path")).__name__.startswith("Partition"):
        return True
    return any(_PART_SETTING.fullmatch(str(name)) and value not in (None, (), []) for name, value in settings.items())


def _partition_columns(settings: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Return None unless the settings give plain column names. Iceberg may partition by `days(column)`."""
    columns: list[Any] = []
    for value in filter(None, map(settings.get, _COLUMN_SETTINGS)):
        columns += value if isinstance(value, list | tuple) else [value]
    return tuple(columns) if columns and all(isinstance(each, str) for each in columns) else None


def _settings(io: AnyIO) -> dict[str, Any]:
    """Return the defaults of the IO's `save`, its fields and its save options, with those that it passes on."""
    parameters = inspect.signature(type(io).save).parameters if hasattr(io, "save") else {}
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    settings = defaults | vars(io) | save_options_of(io)
    if settings.get("use_pyarrow"):
        settings |= settings.get("pyarrow_options") or {}
    if job := settings.get("job_config"):
        settings["write_disposition"] = getattr(job, "write_disposition", None)
    return settings
