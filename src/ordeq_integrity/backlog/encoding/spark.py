"""Stored rows of Spark data frames. Spark writes and reads them itself, so they never pass through the driver."""

import re
from collections.abc import Sequence
from typing import Any

from pyspark.sql import functions

from ordeq_integrity.backlog.encoding import FILE, Encoding
from ordeq_integrity.backlog.encoding.type_changes import changed_type
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import Frame, wrap
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.store.files import Files


class SparkEncoding(Encoding):
    def storable(self) -> Adapter:
        return self.table

    def write_parquet(self, files: Files, name: str) -> None:
        self.table.native.write.parquet(_as_url(files.locate(name)))

    def read_parquet(self, files: Files, names: Sequence[str], *, with_paths: bool = False) -> Any:
        rows = self.table.native.sparkSession.read.parquet(*(_as_url(files.locate(name)) for name in names))
        return rows.withColumn(FILE, functions.col("_metadata.file_path")) if with_paths else rows

    def layout(self) -> str:
        return str(self.table.native.dtypes)

    def comparable(self, stored: Adapter) -> Frame:
        changes = self.type_changes(stored)
        casts, rows, typed = changes.for_stored(), changes.stored.native, {}
        for ours, theirs in zip(self.table.native.schema.toNullable(), rows.schema, strict=False):
            if theirs.name in casts.types:
                value = functions.lit(None) if theirs.name in casts.empty else rows[theirs.name]
                typed[theirs.name] = value.cast(ours.dataType)
            elif ours.dataType.simpleString() != theirs.dataType.simpleString():
                # Polars holds both as text.
                raise changed_type(ours.name, theirs.dataType.simpleString(), ours.dataType.simpleString())
        return wrap(rows.withColumns(typed) if typed else rows)


def _as_url(place: object) -> str:
    """Return a location as a Hadoop URL. A plain path would refer to the cluster's default file system."""
    if str(place).startswith("az://"):
        raise DeclarationError(
            "Spark cannot keep its backlog in a results folder at az://, because that URL has no account name; "
            "give the folder as abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/FOLDER"
        )
    return f"file:{place}" if "://" not in str(place) else re.sub("^s3:", "s3a:", str(place))


ENCODING = SparkEncoding
