"""A retailer's daily job, for one shop or several, and the same job with parents that were never late."""

import shutil
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import ordeq
import polars as pl
from ordeq import Input, Output, node
from ordeq_polars import PolarsEagerParquet

from ordeq_integrity import ForeignKey, run
from ordeq_integrity.store.files import Disk

PRODUCTS = "ABCDE"
SCHEMA = {
    "shop": pl.String,
    "id": pl.Int64,
    "product": pl.String,
    "amount": pl.Int64,
    "version": pl.Int64,
    "op": pl.String,
    "day": pl.Int64,
}
# The output of the current run, as a catalog would hold it.
sales = None


class Row(NamedTuple):
    shop: str
    id: int
    product: str | None
    amount: int
    version: int
    op: str
    day: int


class Day(NamedTuple):
    number: int
    shop: str

    @property
    def name(self):
        return f"2026-12-{self.number:02}/{self.shop}".rstrip("/")

    @classmethod
    def named(cls, name):
        return cls(int(name[8:10]), name[11:])


def frame(rows):
    return pl.DataFrame(list(rows), schema=SCHEMA, orient="row")


@dataclass(frozen=True)
class Sales(Output):
    """A plain merge writes whatever it gets. One that compares versions keeps a marker for each deleted row."""

    path: Path
    mode: str
    compares_versions: bool = False

    def save(self, batch):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        rows = pl.concat([pl.read_parquet(self.path), batch]) if self.keeps_rows else batch
        if self.mode == "merge":
            # Within a batch, the newest version always wins.
            rows = pl.concat([rows.head(rows.height - batch.height), batch.sort("version")])
            rows = rows.sort("version", maintain_order=True) if self.compares_versions else rows
            rows = rows.unique(["shop", "id"], keep="last")
        rows.write_parquet(self.path)

    @property
    def keeps_rows(self):
        return self.mode != "overwrite" and self.path.exists()


@dataclass
class Retailer:
    mode: str
    shares_output: bool
    has_versions: bool
    compares_versions: bool = False
    lake: Path = Path("lake")
    check_name: str = "orders_product"

    def output(self, day, lake):
        folder = lake if self.shares_output else lake / day.shop
        file = f"2026/12/{day.number}/sales{day.shop}.parquet" if self.mode == "overwrite" else "sales.parquet"
        return Sales(folder / file, self.mode, self.compares_versions)

    def selling(self, day, orders, products, output, meanwhile=list):
        def sell(orders, products):
            meanwhile()
            is_sold = pl.col("product").is_in(products["product"].implode()) | (pl.col("op") == "D")
            return orders.filter(is_sold).select(*SCHEMA, loaded=day.number)

        return node(sell, inputs=[orders, products], outputs=output)

    def load(self, day, rows, products, *, meanwhile=list, has_key=True, safe_to_rerun=False, **options):
        rows.write_parquet(source := f"orders_{day.name.replace('/', '_')}.parquet")
        orders, parent = PolarsEagerParquet(path=source), Input(pl.DataFrame({"product": sorted(products)}))
        sys.modules[__name__].sales = output = self.output(day, self.lake)
        key = ForeignKey(
            *(orders, parent),
            on="product",
            where="op != 'D'",
            name=self.check_name,
            max_orphan_percent=100,
            on_orphans="quarantine",
            replay=True,
            snapshot=False,
            row_key=["shop", "id"] if self.shares_output and self.mode == "merge" else "id",
            row_version="version" if self.has_versions else None,
        )
        return run(
            self.selling(day, orders, parent, output, meanwhile),
            checks=[key] if has_key else [],
            allow_unchecked=True,
            history=False,
            partition=day.name,
            safe_to_rerun=[output] if safe_to_rerun or self.compares_versions else [],
            **options,
        )

    def delete_rows_of(self, day):
        if (path := self.output(day, self.lake).path).exists():
            pl.read_parquet(path).filter((pl.col("loaded") != day.number) | (pl.col("shop") != day.shop)).write_parquet(
                path
            )

    def saved(self, lake=None):
        """Each saved row, with the day that loaded it. Each is in its own shop's output."""
        found = []
        for path in (lake or self.lake).rglob("*.parquet"):
            for *values, loaded in pl.read_parquet(path).rows():
                assert self.output(Day(loaded, values[0]), lake or self.lake).path == path
                found.append((Row(*values), loaded))
        return found

    def oracle(self, feed):
        """Run each day once, in order, in plain Ordeq, with every product. Return the rows that this saves."""
        shutil.rmtree(lake := Path("oracle"), ignore_errors=True)
        products = Input(pl.DataFrame({"product": list(PRODUCTS)}))
        for day in sorted(feed):
            ordeq.run(self.selling(day, Input(frame(feed[day])), products, self.output(day, lake)))
        return [row for row, _ in self.saved(lake)]


class Killed(BaseException):
    pass


@contextmanager
def killed_at(moment, *folders):
    """End the run just before or after one of its atomic writes. Nothing that it does after that moment lasts."""
    moments, update = count(), Disk.update

    def pass_a_moment():
        if next(moments) == moment:
            for folder in folders:
                shutil.copytree(folder, f"{folder}.killed")
            raise Killed

    def update_or_die(*arguments):
        pass_a_moment()
        update(*arguments)
        pass_a_moment()

    with suppress(Killed), patch.object(Disk, "update", update_or_die):
        yield
    for folder in (folder for folder in folders if Path(f"{folder}.killed").exists()):
        shutil.rmtree(folder)
        Path(f"{folder}.killed").rename(folder)
