"""Random months of a retailer, against an oracle that knows nothing of the ledger: parents that were never late.

`SEQUENCES=2000` draws that many.
"""

import os
import random
import re
import shlex
from collections import Counter
from itertools import count

import pytest

from ordeq_integrity import DeclarationError, status
from support.backlog import answer, command
from support.effort import cases
from support.retailer import PRODUCTS, Day, Retailer, Row, frame, killed_at

OTHER_DATA = "name or the input is wrong"
RECALLED = "would count twice"
UNDER_WAY = "under way"


class Month:
    """The source system writes its days in order. Only the runs, and the products, come in any order."""

    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        mode, has_versions = ("overwrite", "append", "merge")[seed % 3], bool(seed % 2)
        compares_versions = mode == "merge" and has_versions and draw.random() < 0.4
        self.job = Retailer(mode, draw.random() < 0.5, has_versions, compares_versions)
        self.shops = draw.choice([[""], ["nl", "lu"], ["nl", "lu"]])
        self.job.lake.mkdir()
        self.products = {shop: {"A"} for shop in self.shops}
        self.feed, self.versions = {}, count(1)
        self.started = set()
        # The rows that a run has loaded before their product.
        self.waited = set()
        self.first_day_with_note = 99
        self.allowed_stops = set()

    # The source system.

    def rows_of(self, shop):
        return [row for day, rows in self.feed.items() if day.shop == shop for row in rows]

    def change(self, day, order, op="U", product=None):
        product = None if op == "D" else product or self.draw.choice(PRODUCTS)
        return Row(day.shop, order, product, self.draw.randint(1, 999), next(self.versions), op, day.number)

    def write_next_day(self, shop=None):
        shop = self.draw.choice(self.shops) if shop is None else shop
        day = Day(1 + sum(each.shop == shop for each in self.feed), shop)
        # Each shop numbers its own orders, so the ids collide.
        rows = [self.change(day, day.number * 10 + each) for each in range(self.draw.randint(2, 4))]
        newest = {row.id: row for row in sorted(self.rows_of(shop), key=lambda row: row.version)}
        alive = [row for row in newest.values() if row.op != "D"]
        for row in self.draw.sample(alive, min(len(alive), self.draw.randint(0, 3))):
            kind = self.draw.choice(["U", "U", "D", "sent again"])
            rows.append(row._replace(day=day.number) if kind == "sent again" else self.change(day, row.id, kind))
        if self.job.has_versions:
            rows.append(self.change(day, rows[0].id, self.draw.choice("UUD")))
        self.feed[day] = self.draw.sample(rows, len(rows))
        return day

    def only_versions(self, day):
        versions = Counter(row.id for row in self.rows_of(day.shop))
        return [row for row in self.feed[day] if versions[row.id] == 1]

    def owing_day(self):
        """Return a day that surely owes a row, and that row."""
        day = self.write_next_day()
        self.products[day.shop].discard("E")
        self.feed[day].append(row := self.change(day, day.number * 10 + 9, product="E"))
        assert self.run(day) is None
        return day, row

    def some_day(self):
        return self.write_next_day() if self.draw.random() < 0.4 else self.draw.choice(sorted(self.feed))

    # The operator, who does what the messages say.

    def run(self, day, rows=None, **options):
        """Return the message, if the run stopped."""
        rows = self.feed[day] if rows is None else rows
        self.started.add(day)
        self.waited.update(row for row in rows if row.op != "D" and row.product not in self.products[day.shop])
        orders = frame(rows).with_columns(note=1) if day.number >= self.first_day_with_note else frame(rows)
        try:
            self.job.load(day, orders, self.products[day.shop], **options)
        except DeclarationError as error:
            message = str(error)
        else:
            return None
        if confirm := re.search(r"If it has moved, run: ordeq-integrity (.*)", message):
            assert command(*shlex.split(confirm[1])).status == 0
            return self.run(day, rows, **options)
        if "may already have been appended" in message:
            self.job.delete_rows_of(day)
            return self.run(day, rows, **options, safe_to_rerun=True)
        assert any(stop in message for stop in self.allowed_stops), message
        return message

    def run_expecting(self, stop, *arguments, **options):
        self.allowed_stops.add(stop)
        message = self.run(*arguments, **options)
        self.allowed_stops.remove(stop)
        return message

    def follow_the_advice(self):
        for _ in range(6):
            # `--ready` leaves out the days that have appended, or whose failure is at an output's old place.
            failed = [each.partition for each in status() if each.failure and _needs_the_operator(each.failure)]
            if not (names := answer("backlog", "--ready") or failed):
                return
            for name in names:
                has_stopped = self.run(Day.named(name))
                if first := re.search(r"Run (.+) again to remove them", has_stopped or ""):
                    for other in first[1].split(", "):
                        self.run(Day.named(other))
                if (failure := status(partition=name)[0].failure) and failure.is_saved_elsewhere and not has_stopped:
                    command("status", "--clear", "--partition", name)
        pytest.fail(f"the advice does not end: {names}")

    # The steps.

    def new_day(self):
        self.run(self.write_next_day())

    def skipped_day(self):
        self.run(self.write_next_day(self.write_next_day().shop))

    def backfill(self):
        if not self.feed.keys() - self.started:
            self.skipped_day()
        self.run(self.draw.choice(sorted(self.feed.keys() - self.started)))

    def late_product(self):
        self.products[self.draw.choice(self.shops)].update(self.draw.sample(PRODUCTS, 2))

    def rerun(self):
        self.run(self.draw.choice(sorted(self.started)))

    def short_rerun(self):
        day, owed = self.owing_day()
        rows = self.draw.sample(
            [row for row in self.feed[day] if row != owed], self.draw.randint(1, len(self.feed[day]) - 1)
        )
        assert self.run_expecting(OTHER_DATA, day, rows)

    def empty_rerun(self):
        assert self.run_expecting(OTHER_DATA, self.owing_day()[0], [])

    def corrected_source(self):
        day = self.draw.choice(sorted(self.started))
        while not self.only_versions(day):
            self.run(day := self.write_next_day())
        old = self.draw.choice(self.only_versions(day))
        self.feed[day][self.feed[day].index(old)] = new = self.change(day, old.id)
        if old in self.waited:
            self.waited.add(new)
        # If the row was replayed, its day must wait until the other day has given it back.
        self.allowed_stops.add(RECALLED)
        self.run(day)

    def killed_run(self):
        day = self.some_day()
        with killed_at(self.draw.randint(1, 12), "integrity-results", self.job.lake):
            self.run(day)
        # A run that is killed at once leaves no trace, and the operator may have deleted the day's appended rows.
        if day.name not in [each.partition for each in status()] or self.job.mode == "append":
            self.run(day)

    def simultaneous_runs(self):
        def meanwhile():
            self.late_product()
            self.run_expecting(UNDER_WAY, self.draw.choice([each for each in sorted(self.feed) if each != day]))

        self.write_next_day()
        self.run(day := self.some_day(), meanwhile=meanwhile)

    def moved_output(self):
        self.job.lake = self.job.lake.rename(f"{self.job.lake}_moved")

    def new_column(self):
        self.first_day_with_note = min(self.first_day_with_note, max(self.feed).number + 1)

    def renamed_check(self):
        self.job.check_name += "_renamed"

    def removed_check(self):
        assert self.run_expecting("Restore ", self.owing_day()[0], has_key=False)

    # The comparison with the oracle.

    def compare(self):
        expected = self.job.oracle({day: self.feed[day] for day in self.started})
        saved = self.job.saved()
        rows = Counter(row for row, _ in saved)
        if self.job.mode == "merge":
            # A row that was sent again differs only in its day.
            assert sorted(row[:-1] for row in rows.elements()) == sorted(row[:-1] for row in expected)
            return
        assert rows - Counter(expected) == Counter()
        for row in Counter(expected) - rows:
            assert row in self.waited
            assert any(is_newer(other, row) for other in expected)
        if self.job.mode == "overwrite" and self.job.has_versions:
            for row, loaded in (each for each in saved if each[0].day != each[1]):
                assert not any(is_newer(other, row) and other.day <= loaded for other in expected)

    def compare_if_complete(self):
        if all(each.state == "complete" for each in status()):
            self.compare()

    def close(self):
        self.products = {shop: set(PRODUCTS) for shop in self.shops}
        for day in sorted(self.feed.keys() - self.started):
            self.run(day)
        for _ in range(2):
            for shop in self.shops:
                self.run(self.write_next_day(shop))
            self.follow_the_advice()
            # Only a merge can take its late rows without another new day.
            if self.job.mode == "merge":
                break
        assert {each.state for each in status()} == {"complete"}
        self.compare()


def _needs_the_operator(failure):
    return failure.would_repeat_rows or failure.is_saved_elsewhere


def is_newer(row, other):
    return (row.shop, row.id) == (other.shop, other.id) and (row.version, row.day) > (other.version, other.day)


STEPS = {
    "new_day": 2,
    "skipped_day": 1,
    "backfill": 2,
    "late_product": 3,
    "rerun": 2,
    "corrected_source": 1,
    "short_rerun": 1,
    "empty_rerun": 1,
    "killed_run": 2,
    "simultaneous_runs": 1,
    "follow_the_advice": 1,
    "moved_output": 1,
    "new_column": 1,
    "renamed_check": 1,
    "removed_check": 1,
}

# A backfill corrects a row while a later partition is replaying it.
RARE_SEEDS = [741]


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("SEQUENCES", cases(3, 24)))), *RARE_SEEDS}))
def test_a_random_month_ends_as_if_no_parent_had_been_late(seed):
    month, drawn = Month(seed), Counter()
    month.new_day()
    deck = list(Counter(STEPS).elements())
    for step in month.draw.sample(deck, len(deck)):
        print(step)
        getattr(month, step)()
        drawn[step] += 1
        month.compare_if_complete()
    month.close()
    assert drawn.keys() == STEPS.keys()
