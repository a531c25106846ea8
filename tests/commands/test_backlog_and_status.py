"""What `backlog` and `status` print. The backlog itself is tested in `tests/backlog`."""

import shlex
from pathlib import Path

import pytest

from ordeq_integrity import DeclarationError, IntegrityError
from support.backlog import Shop, command

DAY_1 = [(1, "A", 10), (2, "B", 5)]


def follow(printed, after):
    """Run the command that comes after these words."""
    return command(*shlex.split(printed.partition(after)[2].splitlines()[0])[1:])


def test_a_mistyped_check_does_not_look_like_an_empty_backlog():
    Path("integrity-results").mkdir()
    shop = Shop()
    shop.run("d1", DAY_1)
    done = command("backlog", "orders_prodcut")
    assert (done.status, 'a check named "orders_prodcut"' in done.stderr) == (2, True)
    shop.products("AB")
    shop.run("d2", [])
    assert command("backlog", "orders_product").stdout.startswith("No rows are owed by orders_product")


@pytest.mark.parametrize("name", ["orders_product", "-x"])
def test_the_advised_drop_works_as_printed(name):
    shop = Shop("append", replay=False)
    shop.check_name = name
    shop.run("d1", DAY_1, output_dir="my results")
    with pytest.raises(DeclarationError) as raised:
        shop.run("d1", [], output_dir="my results", safe_to_rerun="sales_all")
    assert follow(str(raised.value), "run this first: ").stdout.startswith("Dropped 1 row")


def test_status_explains_a_failed_rerun_and_keeps_the_results_folder_in_its_advice():
    shop = Shop(on_orphans="fail", max_orphan_percent=None, replay=False)
    shop.run("d1", DAY_1[:1], output_dir="my results")
    with pytest.raises(IntegrityError):
        shop.run("d1", DAY_1, output_dir="my results")
    printed = command("status", "--out", "my results").stdout
    assert "(1 orphan in 2 rows); an earlier run succeeded, so the totals are that run's" in printed
    assert follow(printed, "to rerun, in order: ").stdout == "d1\n"
