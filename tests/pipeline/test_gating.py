"""The situations in which Ordeq's own checks let bad data through."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import ordeq
import polars as pl
import pytest
from ordeq import IO, Input, InputHook, NodeHook, Output, RunHook, node
from ordeq_polars import PolarsEagerCSV, PolarsLazyCSV

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, plan, run
from support.pipelines import Shop, csv, passing_on, saved_orphans, written


class Loads(InputHook):
    def __init__(self):
        self.frames = []

    def after_input_load(self, io, data):
        self.frames.append(data)


def test_a_failure_stops_the_run_before_any_node_with_the_rows_saved():
    shop = Shop()
    with pytest.raises(IntegrityError, match=r"(?s)FAIL fk: orders.k -> products.k.*orphans/fk.csv") as caught:
        shop.run()
    assert (shop.ran, written("total")) == ([], [])
    assert saved_orphans("fk").rows() == [(9, 2, "no such key")]
    (result,) = caught.value.results
    assert result.orphans_path == Path("integrity-results/runs", result.run_id, "orphans/fk.csv").absolute()


@pytest.mark.parametrize("bad", ["orders", "products"])
def test_swapped_ios_are_what_is_checked(bad):
    shop = Shop(keys=[1])
    with pytest.raises(IntegrityError):
        shop.run(io={getattr(shop, bad): csv("other", k=[9])})
    assert written("total") == []
    failing = Shop()
    assert failing.run(io={failing.orders: csv("good", k=[2])})[0].status == "pass"


def test_a_node_filter_does_not_drop_checks():
    shop = Shop()
    with pytest.raises(IntegrityError):
        shop.run(node_filter=lambda each: each is shop.aggregate)


@pytest.mark.parametrize("save", ["sinks", "none"])
def test_orphans_are_saved_in_every_save_mode(save):
    with pytest.raises(IntegrityError):
        Shop().run(save=save)
    assert saved_orphans("fk").height == 1


@pytest.mark.parametrize(("save", "files"), [("all", ["middle", "last"]), ("sinks", ["last"]), ("none", [])])
def test_a_checked_final_output_is_still_a_sink(save, files):
    source, middle, last = csv("source", k=[1]), csv("middle"), csv("last")
    own_check = node(lambda frame: None, inputs=last, checks=last)
    run(
        passing_on(source, middle),
        passing_on(middle, last),
        own_check,
        checks=ForeignKey(last, source, on="k"),
        save=save,
    )
    assert written("middle", "last") == files


COPIES = {
    "load options": lambda io: io.with_load_options(low_memory=True),
    "hooks": lambda io: io.with_input_hooks(Loads()),
    "resource": lambda io: io @ "orders",
    "attributes": lambda io: io.with_attributes(layer="raw"),
    "second IO": lambda io: PolarsEagerCSV(path=Path("./orders.csv").absolute()),
    "lazy IO": lambda io: PolarsLazyCSV(path="orders.csv"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_consumer_of_a_copy_is_gated(copy):
    shop, ran = Shop(), []
    with pytest.raises(IntegrityError):
        run(passing_on(COPIES[copy](shop.orders), IO(), ran), checks=shop.key)
    assert ran == []


def test_a_consumer_of_a_wrapping_io_is_gated():
    @dataclass(frozen=True)
    class Both(Input):
        ios: tuple

        def load(self):
            return [io.load() for io in self.ios]

    shop = Shop()
    with pytest.raises(IntegrityError):
        run(passing_on(Both((shop.orders, shop.products)), IO()), checks=shop.key)


def test_a_copy_that_loads_other_rows_is_checked_as_the_node_loads_it():
    shop = Shop()
    first_row = ForeignKey(shop.orders.with_load_options(n_rows=1), shop.products, on="k")
    with pytest.raises(IntegrityError, match=r"orders \(as copy loads it\)"):
        shop.run(checks=first_row)
    shop = Shop(keys=[1, 2])
    with pytest.raises(IntegrityError, match=r"products \(as copy loads it\)"):
        shop.run(passing_on(shop.products.with_load_options(n_rows=1), IO()))


@pytest.mark.parametrize("reads", ["orders", "products"])
def test_a_consumer_with_checks_of_its_own_or_of_the_parent_is_gated(reads):
    shop, ran = Shop(), []
    own = {"checks": shop.products} if reads == "orders" else {}
    with pytest.raises(IntegrityError):
        shop.run(passing_on(getattr(shop, reads), csv("other"), ran, **own))
    assert (ran, written("other")) == ([], [])


@pytest.mark.parametrize(("keys", "files"), [([1, 9], []), ([1], ["clean", "total"])])
def test_a_child_made_mid_pipeline_is_saved_only_once_checked(keys, files):
    shop, clean = Shop(keys), csv("clean")
    nodes = [passing_on(shop.orders, clean), passing_on(clean, shop.total)]
    with pytest.raises(IntegrityError) if not files else nullcontext():
        run(*nodes, checks=ForeignKey(clean, shop.products, on="k"))
    assert written("clean", "total") == files


def test_a_parent_built_from_the_child():
    shop, top = Shop(), csv("top")
    build = node(lambda orders: orders.head(1), inputs=shop.orders, outputs=top)
    with pytest.raises(IntegrityError):
        shop.run(build, checks=ForeignKey(shop.orders, top, on="k"))
    assert written("top", "total") == ["top"]


def test_a_node_that_a_later_check_needs_waits_for_the_checks_on_its_input():
    shop = Shop()
    later = ForeignKey(shop.total, shop.products, on="k", name="later")
    with pytest.raises(IntegrityError) as caught:
        shop.run(checks=[shop.key, later])
    assert (shop.ran, [result.status for result in caught.value.results]) == ([], ["fail", "skipped"])


def test_a_produced_table_that_is_read_back_through_another_io_is_not_saved_if_it_fails():
    shop, clean = Shop(), csv("clean", k=[1])
    nodes = [passing_on(shop.orders, clean), passing_on(csv("clean"), shop.total)]
    with pytest.raises(IntegrityError):
        run(*nodes, checks=ForeignKey(clean, shop.products, on="k"))
    assert pl.read_csv("clean.csv")["k"].to_list() == [1]
    assert written("total") == []


def test_a_table_that_is_updated_in_place():
    shop, updated = Shop(), csv("products")
    add = node(lambda old: pl.concat([old, pl.DataFrame({"k": [9]})]), inputs=shop.products, outputs=updated)
    with pytest.raises(IntegrityError):
        shop.run(add)
    assert shop.run(add, checks=ForeignKey(shop.orders, updated, on="k"))[0].status == "pass"
    assert pl.read_csv("products.csv")["k"].to_list() == [1, 2, 9]


@pytest.mark.parametrize("planned", [False, True])
def test_a_second_run_in_one_process_reads_fresh_data(planned):
    shop, crashes = Shop(), [True]
    crash = node(lambda total: crashes and crashes.pop() / 0, inputs=shop.total)
    nodes = plan(shop.aggregate, crash, checks=shop.key)
    again = (lambda: ordeq.run(*nodes)) if planned else (lambda: shop.run(crash))
    with pytest.raises(IntegrityError):
        again()
    csv("orders", k=[1])
    with pytest.raises(ZeroDivisionError):
        again()
    csv("orders", k=[8])
    with pytest.raises(IntegrityError):
        again()


def test_node_functions_with_star_args_or_defaults():
    shop = Shop(keys=[1])
    spread = node(lambda *frames: frames[1], inputs=[shop.orders, shop.products], outputs=csv("spread"))
    padded = node(lambda frame, rows=1: frame.head(rows), inputs=shop.products, outputs=csv("padded"))
    shop.run(spread, padded)
    assert (pl.read_csv("spread.csv").height, pl.read_csv("padded.csv").height) == (2, 1)


def test_an_eager_table_is_loaded_once_and_nodes_get_the_frame_that_was_checked(monkeypatch):
    shop, hook, reads, read = Shop(keys=[1]), Loads(), [], pl.read_csv
    monkeypatch.setattr(pl, "read_csv", lambda source: reads.append(source) or read(source))
    second = ForeignKey(shop.orders, shop.products, on="k", name="second")
    shop.run(passing_on(shop.orders.with_input_hooks(hook), IO()), checks=[shop.key, second])
    assert sorted(reads) == ["orders.csv", "products.csv"]
    assert hook.frames[0].equals(shop.ran[0])


def test_hooks_see_the_users_own_nodes():
    shop, seen = Shop(keys=[1]), []

    class Nodes(NodeHook):
        def after_node_run(self, node):
            seen.append(node)

    class Run(RunHook):
        def after_run(self, graph):
            seen.append("done")

    shop.run(hooks=[Nodes(), Run()])
    assert seen[-2:] == [shop.aggregate, "done"]


def test_a_plan_is_real_check_nodes_that_plain_ordeq_runs():
    orphans = csv("bad/rows")
    shop = Shop(orphans=orphans)
    nodes = plan(shop.aggregate, checks=shop.key)
    assert [each.name for each in nodes if each.name] == ["start", "evaluate_1", "check_fk", "gate_1", "finish"]
    (checking,) = [each for each in nodes if orphans in each.outputs]
    assert (checking.checks, checking.inputs[:2]) == ((shop.orders,), (shop.orders, shop.products))
    with pytest.raises(IntegrityError):
        ordeq.run(*nodes)
    assert (written("total"), pl.read_csv("bad/rows.csv").height) == ([], 1)


def test_swapping_a_plans_tables_afterwards_is_refused():
    shop = Shop(keys=[1])
    with pytest.raises(DeclarationError, match=r"pass io= to plan"):
        ordeq.run(*plan(shop.aggregate, checks=shop.key), io={shop.orders: csv("other", k=[9])})
    assert written("total") == []


def test_views_as_child_and_parent():
    shop = Shop(keys=[1, 2])
    shifted = node(lambda orders: orders + 1, inputs=shop.orders)
    known = node(lambda products: products.lazy(), inputs=shop.products)
    with pytest.raises(IntegrityError) as caught:
        run(passing_on(shifted, shop.total), checks=ForeignKey(shifted, known, on="k"))
    assert caught.value.results[0].orphan_sample == [{"k": 3}]


def test_a_check_whose_child_is_not_used_is_skipped_and_loads_nothing():
    shop = Shop(keys=[1])
    results = shop.run(checks=[shop.key, ForeignKey(csv("absent"), csv("missing"), on="k")])
    assert [(each.name, each.status) for each in results] == [("fk", "pass"), ("absent_k_missing", "skipped")]


def test_one_failure_names_every_failing_key_and_no_other():
    flights, airports = csv("flights", origin=["X"], via=["A"], dest=["Y"]), csv("airports", code=["A"])
    keys = [
        ForeignKey(flights, airports, on=name, parent_on="code", name=f"to_{name}")
        for name in ("origin", "via", "dest")
    ]
    with pytest.raises(IntegrityError) as caught:
        run(passing_on(flights, IO()), checks=keys)
    assert [f"to_{name}" in str(caught.value) for name in ("origin", "via", "dest")] == [True, False, True]


# `slots` makes the class again, and Ordeq then warns of the `__eq__` that it added itself.
with warnings.catch_warnings(action="ignore"):

    @dataclass(frozen=True, slots=True, eq=False)
    class InDatabase(IO):
        """One of several tables at one path."""

        path: str
        name: str

        def load(self):
            return pl.read_csv(f"{self.name}.csv")

        def save(self, frame):
            frame.write_csv(f"{self.name}.csv")


def test_tables_that_share_a_database_are_not_taken_for_each_other():
    Shop()
    orders, products, total = (
        InDatabase("shop.db", name).with_load_options() for name in ("orders", "products", "total")
    )
    with pytest.raises(IntegrityError):
        run(passing_on(orders, total), passing_on(products, IO()), checks=ForeignKey(orders, products, on="k"))


def test_a_table_that_is_written_through_a_wrapper_is_checked_before_it_is_read():
    @dataclass(frozen=True)
    class Tee(Output):
        outputs: tuple

        def save(self, frame):
            for output in self.outputs:
                output.save(frame)

    shop, fact = Shop(), csv("fact", k=[1])
    nodes = [passing_on(shop.orders, Tee((fact,)) @ "fact"), passing_on(fact @ "fact", shop.total)]
    with pytest.raises(IntegrityError):
        run(*nodes, checks=ForeignKey(fact, shop.products, on="k"))
    assert written("total") == []


def test_swapping_only_a_copy_or_only_its_original_still_checks_what_the_node_reads():
    shop = Shop()
    copy, good, bad = shop.orders.with_load_options(n_rows=5), csv("good", k=[1]), csv("bad", k=[7])
    assert run(passing_on(copy, IO()), checks=shop.key, io={copy: good})[0].status == "pass"
    for swap, orphan in (({copy: bad}, 7), ({shop.orders: good}, 9)):
        with pytest.raises(IntegrityError) as caught:
            run(passing_on(copy, IO()), checks=shop.key, io=swap)
        assert caught.value.results[0].orphan_sample == [{"k": orphan}]


def test_orphans_in_a_copy_are_reported_when_they_only_warn():
    shop = Shop()
    key = ForeignKey(shop.orders.with_load_options(n_rows=1), shop.products, on="k", on_orphans="warn")
    assert shop.run(checks=key)[0].orphan_count == 1


def test_the_outer_of_two_runs_is_the_latest():
    shop = Shop(keys=[1])
    inner = ForeignKey(shop.orders, shop.products, on="k", name="inner")
    shop.run(node(lambda total: shop.run(checks=inner), inputs=shop.total))
    assert '"name": "fk"' in Path("integrity-results/results.json").read_text()
