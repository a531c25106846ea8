"""What an Ordeq IO says about its table: where it is stored, and how it is saved."""

import glob
import inspect
import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.files.names import table_name
from ordeq_integrity.files.table import Table
from ordeq_integrity.identity import locations, ordeq_private
from ordeq_integrity.identity.locations import IN_MEMORY, TableLocation, wrapped_by
from ordeq_integrity.identity.ordeq_private import AnyIO, load_options_of, save_options_of
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.table_id import SaveMode, TableId, short_hash
from ordeq_integrity.records import replace

if TYPE_CHECKING:
    from ordeq_integrity.files.file_set import FileSet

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

_TIME_FIELDS = ("year", "month", "day", "hour")


class Saving(NamedTuple):
    mode: SaveMode
    # The columns of the parts that a save may overwrite. Empty if there are no such parts, and None if not known.
    partition_columns: tuple[str, ...] | None = ()


def _saving_of(io: AnyIO) -> Saving:
    settings = _settings(io)
    mode = _declared_mode(io, settings) or mode_in_ordeq(type(io)) or "unknown"
    if mode == "wrapper":
        inner = [_saving_of(each) for each in wrapped_by(io) if hasattr(each, "save")]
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


class StoredTable:
    def __init__(self, io: AnyIO) -> None:
        self._io = io

    # Where it is stored.

    @cached_property
    def locations(self) -> list[TableLocation]:
        """One location for each path that the IO names, or one for its table or query."""
        return locations.locations_of(self._io)

    @property
    def queried_locations(self) -> list[TableLocation]:
        """The tables and files that the IO's SQL query names."""
        return locations.locations_queried_by(self._io)

    @property
    def wrapped(self) -> list[AnyIO]:
        """The IOs that this one loads or saves through."""
        return list(locations.wrapped_by(self._io))

    @property
    def other_fields(self) -> dict[str, object]:
        """The simple fields whose meaning is not known. They may choose another table."""
        return locations.other_fields(self._io)

    @property
    def path(self) -> str | None:
        """The IO's `path` as it was given. A URL may hold credentials."""
        path = getattr(self._io, "path", None)
        return str(path) if isinstance(path, str | os.PathLike) else None

    @property
    def local_path(self) -> Path | None:
        """The IO's path, if that is one local file or folder."""
        if self.path is None or any(sign in self.path for sign in (":/", "*", "?", "[")):
            return None
        return Path(self.path).expanduser()

    @property
    def name(self) -> str | None:
        """The name of its file, or of its table in a database."""
        if self.path is not None:
            return table_name(self.path.partition("?")[0])
        names = (getattr(self._io, field, None) for field in ("table", "view", "name"))
        return next((name for name in names if isinstance(name, str)), None)

    @property
    def can_list_files(self) -> bool:
        """Subclasses do not count, as they may load in another way."""
        return type(self._io) is Table or self._is_from_ordeq("PolarsLazyParquet", "PolarsLazyCSV")

    def files(self) -> "FileSet | None":
        """List the files that the IO would read now. Return None if they are not known, or cannot be listed."""
        with ignoring_errors():
            if type(self._io) is Table:
                return self._io.files()
            if self.can_list_files:
                from ordeq_integrity.files.lazy_ios import LazyCsvFiles, LazyParquetFiles

                kind = LazyCsvFiles if self._is_from_ordeq("PolarsLazyCSV") else LazyParquetFiles
                return kind(vars(self._io)["path"], load_options_of(self._io))
        return None

    def _is_from_ordeq(self, *classes: str) -> bool:
        """ordeq-polars is slow to import, so only its users do that."""
        return any(type(self._io) is getattr(sys.modules.get("ordeq_polars"), name, None) for name in classes)

    def local_data_files(self) -> list[str]:
        """Return the CSV, Parquet and similar files that are now at the IO's local paths."""
        found = set()
        for path in (each.store for each in self.locations if each.is_files and Path(each.store).is_absolute()):
            for pattern in (glob.escape(path), path, f"{path}/**"):
                found.update(glob.glob(pattern, recursive=True))  # noqa: PTH207
        return sorted(path for path in found if locations.ONE_TABLE_FILE.fullmatch(path) and Path(path).is_file())

    def location(self, partition: Partition | None = None) -> str | None:
        """Return text that names where the table is stored, or None if it is in memory or names no place.

        The text is the same in every process and for every spelling of the place, and holds no credentials.
        """
        found = self.locations or [each for inner in self.wrapped for each in StoredTable(inner).locations]
        texts = {_as_text(each, partition) for each in found if each.store != IN_MEMORY}
        return " + ".join(sorted(texts)) or None

    def sources(self) -> list[str]:
        """Return the places that loading the table reads, and its resource, for `TableId.is_read_at`."""
        read = (each for each in (*self.locations, *self.queried_locations) if each.store != IN_MEMORY)
        return [*(str(each) for each in read), *filter(None, [self._resource])]

    @property
    def _resource(self) -> str | None:
        resource = ordeq_private.resource_of(self._io)
        return short_hash(str(resource)) if isinstance(resource, str | os.PathLike) else None

    def identify(self, partition: Partition | None) -> TableId:
        """Return what identifies the table in a run of this partition. The caller adds its variable and its node."""
        return TableId(location=self.location(partition), partition=partition, resource=self._resource)

    # How it is saved.

    @cached_property
    def _saving(self) -> Saving:
        return _saving_of(self._io)

    @property
    def mode(self) -> SaveMode:
        return self._saving.mode

    def shared_parts(self, partition: Partition | None) -> Sequence[str] | None:
        """Return the columns of the parts that a save may overwrite, unless only this partition saves to the table.

        The result is empty if a save cannot overwrite another partition's part, and None if the columns are not known.
        """
        columns = self._saving.partition_columns
        if columns != () and partition and partition.is_named_in(self.location() or ""):
            return ()
        return columns


def _as_text(location: TableLocation, partition: Partition | None) -> str:
    """Fields that choose a part of the store are hashed, as they may hold a secret. A time and its numbers are not."""
    given = dict(location.selectors)
    fields = {name: partition.masked(value) if partition else value for name, value in given.items()}
    numbers = [name for name in _TIME_FIELDS if re.fullmatch(r"\d{1,4}", given.get(name, ""))]
    times = [name for name, value in fields.items() if Partition(value).is_only_a_time]
    readable = "".join(f"?{name}={given[name]}" for name in (*numbers, *times))
    others = tuple((name, value) for name, value in fields.items() if name not in (*numbers, *times))
    return str(replace(location, selectors=others)) + readable
