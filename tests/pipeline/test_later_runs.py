"""A check that remembers clean files must give just what a full scan gives."""

import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import narwhals.stable.v2 as nw
import polars as pl
import pytest
from deltalake import DeltaTable
from ordeq import IO, Input, InputHook, node
from ordeq_polars import PolarsLazyParquet

from ordeq_integrity import ForeignKey, IntegrityError, Table, run
from ordeq_integrity.files import file_set
from ordeq_integrity.measure import scanning
from ordeq_integrity.pipeline import check_ios
from ordeq_integrity.store.caches import StoredCleanFiles
from support.effort import cases

ORDERS, MEMORY = Path("orders"), Path("results/state/clean-files")
PARENT = Path("parent.parquet")
DAY = date(2026, 1, 1)
COMPARED = [
    *("status", "error", "total_child_rows", "null_count", "orphan_count", "orphan_key_count", "orphan_sample"),
    *("reasons", "orphan_measure", "total_measure", "duplicate_parent_keys", "duplicate_keys_in_use", "hints"),
    *("parents_below_min", "no_rows_because", "where_null_count"),
]
RULES = [
    {},
    {"nulls": "allow", "measure": "cents"},
    {"nulls": "allow", "measure": "price", "where": pl.col("cents") > 2},
    {"nulls": "allow", "measure": "weight", "where": pl.col("cents") > 5},
    {"nulls": "allow", "where": "cents in (1, 2, 3, 4)", "parent_where": "live"},
    {"nulls": "allow", "where": nw.col("cents") < 6, "on_orphans": "quarantine", "max_orphan_percent": 100},
    {"nulls": "allow", "where": pl.col("cents") >= pl.col("cents").mean()},
    {"nulls": "allow", "at": "day", "valid_between": ("since", timedelta(days=5))},
    {"nulls": "full", "on": ["k", "shop"]},
    {"nulls": "allow", "on": pl.col("k").str.to_lowercase(), "parent_on": "k"},
    {"nulls": "allow", "min_child_count": 1},
    {"where": pl.col("k") != "e"},
]


@pytest.fixture(autouse=True)
def _short_tick(monkeypatch):
    monkeypatch.setattr(file_set, "_FINE_TICK_NS", 15_000_000)
    monkeypatch.setattr(check_ios, "_SMALL_FILE", 0)


def settle():
    time.sleep(0.02)


def orders(keys, cents=None):
    return pl.DataFrame(
        {"k": keys, "cents": cents or [1] * len(keys)}, schema={"k": pl.String, "cents": pl.Int64}
    ).with_columns(
        shop=1,
        price=pl.col("cents").cast(pl.Decimal(10, 2)),
        weight=pl.col("cents") / 4,
        day=pl.lit(DAY) + pl.duration(days=pl.col("cents") // 2),
    )


def write(name, keys, cents=None):
    (path := ORDERS / f"{name}.parquet").parent.mkdir(exist_ok=True, parents=True)
    orders(keys, cents).write_parquet(path, compression="uncompressed", statistics=False)


def checked(parent="abc", *, child=None, folder="results", history=True, **options):
    child = child or PolarsLazyParquet(path=ORDERS)
    parent = pl.DataFrame({"k": list(parent)}) if isinstance(parent, str) else parent
    key = ForeignKey(
        child, parent if isinstance(parent, Input) else Input(parent), **{"on": "k", "name": "key", **options}
    )
    reader = node(lambda rows: None, inputs=child, outputs=IO())
    try:
        return run(reader, checks=key, output_dir=folder, history=history)[0]
    except IntegrityError as error:
        return error.results[0]


def facts(result):
    return {name: repr(getattr(result, name)) for name in COMPARED}, result.orphans.collect().to_dicts()


@pytest.fixture
def remembered():
    write("1", ["a", "b"])
    write("3", ["c", "a", "b"])
    settle()
    assert checked().rows_scanned == 5


class RandomWarehouse:
    def __init__(self, seed, kind):
        self.draw, self.kind, self.keys = random.Random(seed), kind, list("abcd")
        self.rule, self.dead, self.has_parent_file = RULES[seed % len(RULES)], "", seed % 3 > 0
        self.append()
        self.append()

    def rows(self):
        count = self.draw.randrange(1, 5)
        keys = self.draw.choices([*"abcd", "e", None], [8, 8, 8, 8, 1, 2], k=count)
        return keys, self.draw.choices(range(1, 10), k=count)

    def files(self):
        return sorted(ORDERS.rglob("*.parquet"))

    def append(self):
        if self.kind == "delta":
            orders(*self.rows()).write_delta(ORDERS, mode="append")
        else:
            write(f"part={self.draw.randrange(3)}/{self.draw.randrange(1000)}", *self.rows())

    def rewrite(self):
        """Keep the file's size, inode and modification time."""
        if self.kind == "delta":
            DeltaTable(ORDERS).update(new_values={"k": "e"}, predicate=f"cents = {self.draw.randrange(10)}")
            return
        before = (path := self.draw.choice(self.files())).stat()
        rows = pl.read_parquet(path, hive_partitioning=False).with_columns(pl.col("k").replace({"a": "e", "e": "a"}))
        rows.write_parquet("new", compression="uncompressed", statistics=False)
        path.write_bytes(Path("new").read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete(self):
        if self.kind == "delta":
            DeltaTable(ORDERS).delete(f"cents = {self.draw.randrange(10)}")
        elif len(self.files()) > 1:
            self.draw.choice(self.files()).unlink()

    def compact(self):
        if self.kind == "delta":
            DeltaTable(ORDERS).optimize.compact()
        elif len(files := self.files()[:2]) == 2:
            pl.read_parquet(files, hive_partitioning=False).write_parquet(files[0])
            files[1].unlink()

    def gain_key(self):
        place = self.draw.choice([len(self.keys), self.draw.randrange(len(self.keys))])
        self.keys.insert(place, self.draw.choice("abcdefg"))

    def lose_key(self):
        self.keys[self.draw.choice([-1, self.draw.randrange(len(self.keys))])] = "z"

    def retire_key(self):
        self.dead = self.draw.choice("abcd")

    def change_rule(self):
        self.rule = self.draw.choice(RULES)

    def damage_memory(self):
        for path in MEMORY.glob("*"):
            content = bytearray(path.read_bytes() or b" ")
            content[self.draw.randrange(len(content))] ^= 1
            path.write_bytes(self.draw.choice([content, content[: len(content) // 2]]))

    def kill_run(self):
        """End a run just before or after it writes its memory."""
        real, is_written = StoredCleanFiles.write, self.draw.random() < 0.5

        def dying(*arguments):
            if is_written:
                real(*arguments)
            raise SystemExit

        self.append()
        settle()
        with pytest.MonkeyPatch.context() as patch, suppress(SystemExit):
            patch.setattr(StoredCleanFiles, "write", dying)
            self.check()

    def check(self, **options):
        parent = pl.DataFrame({"k": [*map(str, range(30)), *self.keys]}).with_columns(
            shop=1, since=DAY, live=pl.col("k") != self.dead
        )
        kind = PolarsLazyParquet if self.kind == "lazy" else Table
        if self.has_parent_file:
            if not (PARENT.exists() and pl.read_parquet(PARENT).equals(parent)):
                parent.write_parquet(PARENT)
                settle()
            parent = kind(path=PARENT)
        return checked(parent, child=kind(path=ORDERS), duplicate_parents="warn", **self.rule, **options)


@pytest.mark.parametrize("seed", range(len(RULES)))
def test_every_result_equals_that_of_a_full_scan(seed):
    house = RandomWarehouse(seed, ["lazy", "table", "lazy", "delta"][seed % 4])
    changes = [house.rewrite, house.delete, house.compact, house.lose_key, house.retire_key, house.change_rule]
    changes += [house.damage_memory, house.kill_run, *[house.append, house.append, house.gain_key] * 2]
    for _ in range(cases(3, 12)):
        settle()
        result, full = house.check(), house.check(folder="full", history=False)
        assert facts(result) == facts(full)
        assert result.rows_scanned <= full.rows_scanned == full.total_child_rows
        house.draw.choice(changes)()


@pytest.mark.parametrize("rule", RULES)
def test_which_rules_read_only_the_new_file(rule):
    parent = pl.DataFrame({"k": ["a", "b"], "shop": 1, "since": DAY, "live": True})
    write("1", ["a", "b", "a"], [1, 4, 9])
    settle()
    checked(parent, **rule)
    result = checked(parent, **rule)
    needs_all = "min_child_count" in rule or "mean" in str(rule.get("where"))
    assert result.total_child_rows
    assert result.rows_scanned == (result.total_child_rows if needs_all else 0)


@pytest.mark.usefixtures("remembered")
def test_a_new_file_is_read_until_it_is_clean():
    write("2", ["a", "x"])
    settle()
    for _ in range(2):
        result = checked("abcd")
        assert (result.rows_scanned, result.total_child_rows) == (2, 7)
        assert result.orphans.collect()["_row"].to_list() == [4]
    assert [checked("xdabc").rows_scanned for _ in range(2)] == [2, 0]
    assert (checked("abc").rows_scanned, checked("ab").orphan_count) == (7, 2)


@pytest.mark.usefixtures("remembered")
def test_a_file_rewritten_with_its_size_and_time_is_read():
    before = (path := ORDERS / "1.parquet").stat()
    path.write_bytes(path.read_bytes().replace(b"\1\0\0\0b", b"\1\0\0\0x"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    result = checked()
    assert (result.rows_scanned, result.orphan_sample) == (2, [{"k": "x"}])


def test_a_file_that_was_just_written_is_not_remembered(monkeypatch):
    monkeypatch.setattr(file_set, "_FINE_TICK_NS", 10**12)
    write("1", ["a"])
    assert [checked().rows_scanned for _ in range(2)] == [1, 1]


@pytest.mark.usefixtures("remembered")
def test_the_memory_can_be_switched_off(monkeypatch):
    assert (checked().rows_scanned, checked(history=False).rows_scanned) == (0, 5)
    shutil.rmtree(MEMORY)
    monkeypatch.setenv("ORDEQ_INTEGRITY_CACHE", "off")
    assert (checked().rows_scanned, MEMORY.exists()) == (5, False)


@pytest.mark.usefixtures("remembered")
@pytest.mark.parametrize(
    "where",
    [
        pl.col("k").is_first_distinct(),
        pl.col("k").is_in(pl.col("k").implode()),
        pl.col("k").shuffle().is_not_null(),
        pl.col("k").map_elements(bool, pl.Boolean),
        pl.lit(pl.Series([True] * 5)),
        pytest.param("day < current_date", marks=pytest.mark.skipif(pl.__version__ < "2", reason="new in Polars 2")),
        nw.col("cents") == nw.col("cents").max(),
    ],
)
def test_an_expression_that_is_not_per_row_means_a_full_scan(where):
    checked(where=where)
    result = checked(where=where)
    assert result.rows_scanned == result.total_child_rows > 0


@pytest.mark.usefixtures("remembered")
def test_other_load_options_mean_a_full_scan():
    limited = PolarsLazyParquet(path=ORDERS).with_load_options(n_rows=3)
    assert [checked(child=limited).rows_scanned for _ in range(2)] == [3, 3]
    assert checked(child=Table(path=ORDERS)).orphan_count == 0
    assert checked(child=Table(path=ORDERS, null="a")).orphan_count == 2


def test_replayed_rows_are_checked_and_counted():
    options = {"on_orphans": "quarantine", "replay": True, "row_key": "cents", "max_orphan_percent": 100}
    child = PolarsLazyParquet(path=ORDERS)

    def load(partition, parent):
        key = ForeignKey(child, Input(pl.DataFrame({"k": list(parent)})), on="k", name="key", **options)
        reader = node(lambda rows: None, inputs=child, outputs=IO())
        return run(reader, checks=key, output_dir="results", partition=partition)[0]

    write("1", ["a"], [1])
    write("2", ["x"], [2])
    settle()
    assert load("monday", "a").backlog_count == 1
    (ORDERS / "2.parquet").unlink()
    result = load("tuesday", "ax")
    assert (result.replayed_count, result.total_child_rows, result.rows_scanned) == (1, 2, 2)


@pytest.mark.usefixtures("remembered")
def test_simultaneous_runs_with_different_parents():
    parents = ["abc", "ab", "bc", "abcd"] * 3
    with ThreadPoolExecutor(4) as pool:
        assert [result.orphan_count for result in pool.map(checked, parents)] == [0, 1, 2, 0] * 3


@pytest.mark.usefixtures("remembered")
def test_a_memory_that_cannot_be_read_or_written_costs_only_time():
    shutil.rmtree(MEMORY)
    MEMORY.write_text("in the way")
    assert [(result.status, result.rows_scanned) for result in (checked(), checked())] == [("pass", 5)] * 2


def with_parent_file(keys):
    before = PARENT.stat() if PARENT.exists() else None
    pl.DataFrame({"k": list(keys)}).write_parquet("new", compression="uncompressed", statistics=False)
    PARENT.write_bytes(Path("new").read_bytes())
    if before:
        os.utime(PARENT, ns=(before.st_atime_ns, before.st_mtime_ns))
    settle()
    return PolarsLazyParquet(path=PARENT)


def test_a_parent_whose_file_is_unchanged_is_not_compared_again():
    write("1", ["a", "b"])
    assert checked(parent := with_parent_file("abc")).rows_scanned == 2
    (keys,) = MEMORY.glob("*.keys")
    keys.unlink()
    write("2", ["c"])
    settle()
    assert (checked(parent).rows_scanned, checked(parent).rows_scanned, keys.exists()) == (1, 0, False)
    assert checked(with_parent_file("abcd")).rows_scanned == 3


@pytest.mark.parametrize("in_file", [False, True])
def test_keys_that_a_parent_gains_at_its_end_are_remembered_without_writing_the_others(in_file):
    def after(*added):
        keys = [*map(str, range(50)), *added]
        result = checked(with_parent_file(keys) if in_file else pl.DataFrame({"k": keys}))
        return result.rows_scanned, result.orphan_count

    write("1", ["1", "2"])
    settle()
    assert after() == (2, 0)
    (stored,) = MEMORY.glob("*.keys")
    content = stored.read_bytes()
    write("2", ["x"])
    settle()
    assert [after("x"), after("x", "y"), after("y", "x"), stored.read_bytes()] == [(1, 0), (0, 0), (0, 0), content]
    assert [after("y"), after("y", "x"), after(*"abcdxy"), after(*"abcdef")] == [(3, 1), (1, 0), (0, 0), (3, 1)]


def test_a_parent_rewritten_with_its_size_and_time_is_compared():
    write("1", ["a", "b"])
    assert checked(with_parent_file("ab")).status == "pass"
    assert checked(with_parent_file("ax")).orphan_sample == [{"k": "b"}]


def test_an_unchanged_parent_is_compared_if_more_than_its_rows_choose_its_keys():
    write("1", ["a", "b"])
    parent, live = with_parent_file("ab"), ["a", "b"]
    where = pl.col("k").map_batches(lambda keys: keys.is_in(live), pl.Boolean)
    assert [checked(parent, parent_where=where).status for _ in range(2)] == ["pass", "pass"]
    live.pop()
    assert checked(parent, parent_where=where).orphan_sample == [{"k": "b"}]


def test_the_command_remembers_too(project):
    write("1", ["a", "b"], [1, 2])
    Path("products.csv").write_text("k\na\nb\n")
    time.sleep(0.1)
    for name, rows_scanned in [("2", 2), ("3", 1)]:
        result = project.json("check", "orders", "products.csv", "--on", "k", "--measure", "price")
        assert result["rows_scanned"] == rows_scanned
        write(name, ["x"], [5])
    assert (result["orphan_measure"], result["total_measure"]) == ("5.00", "8.00")


@pytest.mark.usefixtures("remembered")
def test_the_child_is_dated_by_its_newest_file():
    os.utime(ORDERS / "1.parquet", (0, 4_102_444_800))
    assert checked().origins[0]["modified_at"] == "2100-01-01T00:00:00+00:00"


def test_a_file_that_arrives_during_the_check_does_not_make_another_look_clean():
    class Products(Input):
        def load(self):
            if not (ORDERS / "0.parquet").exists():
                orders(["A", "A"]).write_parquet(ORDERS / "0.parquet")
            return pl.DataFrame({"k": ["A"]})

    def orphans():
        child = PolarsLazyParquet(path=ORDERS)
        key = ForeignKey(child, Products(), on="k", name="fk", on_orphans="warn")
        return run(node(lambda rows: None, inputs=child), checks=key)[0].orphan_count

    for name, keys in {"1": ["Z", "A"], "2": ["A", "A"]}.items():
        orders(keys).write_parquet(ORDERS / f"{name}.parquet", mkdir=True)
    settle()
    assert [orphans(), orphans()] == [1, 1]


class Before(InputHook):
    def __init__(self, action):
        self.action, self.loaded = action, []

    def before_input_load(self, io):
        self.action()

    def after_input_load(self, io, data):
        self.loaded.append(io)


@pytest.mark.parametrize("cache", ["on", "off"])
def test_keys_in_a_file_that_arrives_after_the_parents_load_do_not_count(cache, monkeypatch):
    """Nodes get the parent without that file."""
    monkeypatch.setenv("ORDEQ_INTEGRITY_CACHE", cache)
    write("1", ["a", "x"])
    orders(["a"]).write_parquet("products/1.parquet", mkdir=True)
    settle()
    real = scanning.bind_parent

    def arriving(*arguments):
        orders(["x"]).write_parquet("products/2.parquet")
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(scanning, "bind_parent", arriving)
        assert checked(PolarsLazyParquet(path=Path("products"))).orphan_count == 1
    Path("products/2.parquet").unlink()
    assert checked(PolarsLazyParquet(path=Path("products"))).orphan_count == 1


@pytest.mark.parametrize("refreshed", ["child", "parent"])
@pytest.mark.parametrize("kind", ["delta", "folder", "lazy folder"])
def test_a_table_is_checked_as_a_hook_has_refreshed_it(kind, refreshed):
    def save(name, keys):
        if kind == "delta":
            orders(keys).write_delta(name, mode="overwrite")
        else:
            shutil.rmtree(name, ignore_errors=True)
            for key in keys:
                orders([key]).write_parquet(f"{name}/{key}.parquet", mkdir=True)

    ios = {name: (PolarsLazyParquet if "lazy" in kind else Table)(path=name) for name in ("child", "parent")}
    for name in ios:
        save(name, ["a", "b"])
    settle()
    assert checked(**ios).status == "pass"
    hook = Before(lambda: save(refreshed, ["a", "x"]) if not hook.loaded else None)
    ios[refreshed] = ios[refreshed].with_input_hooks(hook)
    assert checked(**ios).orphan_sample == [{"k": "x" if refreshed == "child" else "b"}]
    assert hook.loaded == [ios[refreshed]]


def test_a_child_with_a_hook_is_remembered_too():
    write("1", ["a", "b"])
    settle()
    child = PolarsLazyParquet(path=ORDERS).with_input_hooks(Before(lambda: None))
    assert [checked(child=child).rows_scanned for _ in range(2)] == [2, 0]
