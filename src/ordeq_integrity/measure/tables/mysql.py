"""MySQL and MariaDB behind an Ibis table."""

from collections.abc import Sequence
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import polars as pl
import sqlglot

from ordeq_integrity.measure.tables.databases import JsonDatabase, call, is_unbounded

# The type codes in MySQL's protocol.
_BIT, _YEAR = 16, 13


class MySQL(JsonDatabase):
    title = "MySQL"

    def plain_types(self, table: Any) -> dict[int, Any]:
        """Cast SET, YEAR and BIT. Ibis reads a SET as an array and a YEAR as one byte. A union makes a BIT text."""
        self.backend._run_pre_execute_hooks(table)
        with self.backend._safe_raw_sql(self.backend.compile(self.adapted(table).limit(0))) as cursor:
            codes = [column[1] for column in cursor.description]
        sets = {place: dt.string for place, dtype in enumerate(table.schema().types) if dtype.is_array()}
        return sets | {place: dt.int64 for place, code in enumerate(codes) if code in (_BIT, _YEAR)}

    def _travels_as(self, dtype: Any) -> Any:
        # The server would round a FLOAT to 6 digits, and the driver would give the date 0000-00-00 as null.
        if dtype.is_floating():
            return dt.float64
        return dt.string if dtype.is_temporal() else super()._travels_as(dtype)

    def _rewritten(self, node: Any) -> Any:
        # Narwhals finds unique rows with a window that is sorted by a constant, which MySQL reads as a position.
        if isinstance(node, ops.WindowFunction):
            return node.copy(order_by=[key for key in node.order_by if not isinstance(key.arg, ops.Literal)])
        return super()._rewritten(node)

    def _select(self, rows: pl.DataFrame, types: Sequence[Any], like: Any) -> str:
        collations, texts, columns = self._collations(like), self._as_texts(rows), []
        for number, (dtype, values) in enumerate(zip(types, texts, strict=True)):
            value = f"unhex(v{number})" if dtype.is_binary() else f"convert(unhex(v{number}) using utf8mb4)"
            if number in collations:
                value = "convert({} using {}) collate {}".format(value, *collations[number])
            elif target := _cast_target(dtype, values):
                value = f"cast({value} as {target})"
            columns.append(f"{value} as v{number}")
        # Short text stays in memory when the server copies the rows, and can be indexed.
        widths: list[Any] = [2 * each.cast(pl.Binary).bin.size() for each in texts]
        kinds = ("longtext" if (each > 500).any() else f"varchar({each.max() or 1})" for each in widths)
        cells = (f"v{number} {kind} path '$[{number}]'" for number, kind in enumerate(kinds))
        moved = f"json_table({self._as_json(rows)}, '$[*]' columns ({', '.join(cells)})) as moved"
        return f"select {', '.join(columns)} from {moved} limit {rows.height}"

    def _collations(self, table: Any) -> dict[int, Sequence[str]]:
        """Return the character set and collation of each text column, by position. Added rows need the same."""
        types = () if table is None else table.schema().types
        if not (texts := {number: table.columns[number] for number, dtype in enumerate(types) if dtype.is_string()}):
            return {}
        parts = [f"{what}(max(v{number}))" for number in texts for what in ("charset", "collation")]
        rows = self.adapted(table.select(**{f"v{number}": name for number, name in texts.items()}).limit(0))
        (found,) = self._rows(f"select {', '.join(parts)} from ({self.backend.compile(rows)}) as t")
        return dict(zip(texts, zip(found[::2], found[1::2], strict=True), strict=True))

    def encoding_problem(self, parent: Any, child: Any) -> str | None:
        """Ibis joins bytes, so it misses a key whose bytes differ between the two columns' character sets."""
        (theirs, _), (ours, _) = self._collations(parent)[0], self._collations(child)[0]
        keys = self.backend.compile(self.adapted(parent.rename(v0=parent.columns[0])))
        differing = f"select 1 from ({keys}) as t where hex(v0) <> hex(convert(v0 using {ours})) limit 1"
        if ours == theirs or not self._rows(differing):
            return None
        return f"have the character sets {ours} and {theirs}, so a join would miss some keys; give both the same one"

    def as_compared(self, table: Any, names: Sequence[str]) -> Any:
        """Use a binary collation. Ibis joins text byte by byte, but MySQL groups it by collation, where AB is ab."""
        collation = "utf8mb4_nopad_bin" if "MariaDB" in self.backend.con.get_server_info() else "utf8mb4_0900_bin"
        for name in (name for name in names if table[name].type().is_string()):
            value = sqlglot.condition(f"convert(`{name}` using utf8mb4) collate {collation}", dialect="mysql")
            table = self.with_sql_column(table, value, "as_bytes", dt.string).mutate(**{name: ibis._.as_bytes})
            table = table.drop("as_bytes")
        return table

    def as_text(self, column: Any) -> Any:
        if column.type().is_timestamp():
            return call("date_format", dt.string, column, ibis.literal("%Y%m%d%H%i%s%f"))
        dtype = column.type()
        if dtype.is_floating():
            dtype = dt.float64
        elif is_unbounded(dtype):
            dtype = dt.Decimal(65, 30)
        exact = column.cast(dtype)
        return call("hex", dt.string, exact if dtype.is_binary() else call("concat", dt.string, exact))


def _cast_target(dtype: Any, texts: pl.Series) -> str | None:
    """Return the type to name in a CAST. MySQL can cast to only some of its types."""
    if dtype.is_integer() or dtype.is_boolean():
        return "unsigned" if dtype.is_unsigned_integer() else "signed"
    if is_unbounded(dtype):
        scale: Any = texts.str.extract(r"\.(\d*[1-9])").str.len_bytes().max()
        return f"decimal(65, {scale or 0})"
    if dtype.is_decimal():
        return f"decimal({dtype.precision}, {dtype.scale})"
    if dtype.is_temporal():
        if dtype.is_date():
            return "date"
        return "datetime(6)" if dtype.is_timestamp() else "time(6)"
    return "double" if dtype.is_floating() else None
