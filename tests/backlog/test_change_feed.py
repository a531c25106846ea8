"""A month of a change feed, with late products, merged into a real Delta table."""

import random
from contextlib import suppress
from dataclasses import dataclass

import polars as pl
from deltalake import DeltaTable, write_deltalake
from ordeq import Output, node
from ordeq_polars import PolarsEagerParquet

from ordeq_integrity import ForeignKey, run
from support.backlog import CrashError, answer, open_entries, orders
from support.effort import cases

DAYS = cases(11, 30)


@dataclass(frozen=True)
class Delta(Output):
    """Writes whatever version it is given, so an old row that is replayed would overwrite its correction."""

    path: str
    mode: str = "merge"

    def save(self, changes):
        merge = DeltaTable(self.path).merge(
            changes.to_arrow(), "old.id = new.id", source_alias="new", target_alias="old"
        )
        merge = merge.when_matched_delete("new.op = 'D'").when_matched_update_all()
        merge.when_not_matched_insert_all("new.op != 'D'").execute()


def load(day, *, crashes=False):
    feed, products = PolarsEagerParquet(path=f"feed/{day}.parquet"), PolarsEagerParquet(path="products.parquet")

    def latest(feed, products):
        if crashes:
            raise CrashError
        known = feed.filter(pl.col("product").is_in(products["product"].implode()) | (pl.col("op") == "D"))
        return known.sort("version").unique("id", keep="last")

    options = {"on_orphans": "quarantine", "replay": True, "row_key": "id", "row_version": "version"}
    key = ForeignKey(feed, products, on="product", name="fk", where="op != 'D'", max_orphan_percent=100, **options)
    return run(node(latest, inputs=[feed, products], outputs=Delta("sales")), checks=key, partition=day)[0]


def test_the_total_equals_that_of_the_source_system(tmp_path):
    draw, source, position, moved = random.Random(0), {}, 0, {"replayed": 0, "replaced": 0}
    (tmp_path / "feed").mkdir()
    write_deltalake("sales", orders().to_arrow())
    # Product Pn is first sold on day n, and reaches the list up to four days later.
    listed_on = {f"P{number}": number + draw.randint(0, 4) * (0 < number < DAYS - 4) for number in range(DAYS)}
    for number in range(DAYS):
        changes = []
        for _ in range(40):
            position += 1
            recent = list(source)[-60:]
            order = draw.choice(recent) if recent and draw.random() < 0.4 else position
            if order in source and draw.random() < 0.25:
                del source[order]
                changes.append((order, None, None, position, "D"))
            else:
                source[order] = amount = draw.randint(1, 1000)
                changes.append((order, f"P{draw.randint(max(number - 5, 0), number)}", amount, position, "U"))
        orders(*changes).write_parquet(f"feed/{(day := f'2026-11-{number + 1:02}')}.parquet")
        pl.DataFrame({"product": [name for name, on in listed_on.items() if on <= number]}).write_parquet(
            "products.parquet"
        )
        with suppress(CrashError):
            # Some days crash and are retried, and some are run twice.
            number % 4 or load(day, crashes=bool(number % 8))
        result = load(day)
        moved = {name: count + getattr(result, f"{name}_count") for name, count in moved.items()}
        published = dict(pl.read_delta("sales").select("id", "amount").rows())
        waiting = {order: amount for _, rows in open_entries() for order, amount in rows.select("id", "amount").rows()}
        assert (published | waiting, answer("backlog", "--ready")) == (source, [])
    assert min(moved.values()) > 20
    assert (result.status, pl.read_delta("sales")["amount"].sum()) == ("pass", sum(source.values()))
