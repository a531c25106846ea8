import narwhals.stable.v2 as nw
import polars as pl


class Engine:
    """Makes one engine's frames from columns, and reads them back."""

    def __init__(self, name, spark=None):
        self.name = name
        self.spark = spark
        self.has_order = name != "spark"
        if name == "duckdb":
            import duckdb

            self.connection = duckdb.connect()

    def __call__(self, frame=None, /, **columns):
        frame = pl.DataFrame(columns) if frame is None else frame
        if self.name in ("polars", "lazy"):
            return frame if self.name == "polars" else frame.lazy()
        if self.name == "pandas":
            # NumPy has no integer null, so pandas would round large integers.
            return frame.to_pandas(use_pyarrow_extension_array=any(c.has_nulls() or c.dtype.is_nested() for c in frame))
        if self.name == "duckdb":
            return self.connection.from_arrow(frame.to_arrow())
        from pyspark.sql.pandas.types import from_arrow_schema

        table = frame.to_arrow()
        return self.spark.createDataFrame(table, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))

    def column(self, frame, name):
        """In the frame's order; sorted where the engine has none."""
        values = to_polars(frame.select(f'"{name}"') if self.name == "duckdb" else frame)[name]
        return (values if self.has_order else values.sort()).to_list()


def to_polars(frame):
    if nw.dependencies.is_pandas_dataframe(frame):
        return pl.from_pandas(frame)
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    return frame.pl() if nw.dependencies.is_duckdb_relation(frame) else pl.from_arrow(frame.toArrow())
