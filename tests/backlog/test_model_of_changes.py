"""Random months of a change feed. After each step, each row's newest version is in one output or in the backlog."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest

from ordeq_integrity import DeclarationError, status
from support.backlog import CrashError, Shop, answer, crash, open_entries, orders
from support.effort import cases

PRODUCTS = "ABCDE"
STOPS = "name or the input is wrong|has no such check|needs a foreign key|[cw]ould count twice|under way"


class Model:
    """Draws only what would give the right totals without the guard, if all products were there from the start."""

    def __init__(self, seed):
        self.draw, mode = random.Random(seed), ("replace", "append", "merge")[seed % 3]
        self.has_versions = bool(seed % 2)
        self.shop = Shop(mode, where="op != 'D'", row_version="version" if self.has_versions else None)
        self.products, self.version, self.has_new_column = {"A"}, 0, False
        # Each day's rows, and the days whose outputs were made from those.
        self.days, self.finished = {}, set()
        self.seen = Counter()

    def change(self, order, op="U"):
        self.version += 1
        product = None if op == "D" else self.draw.choice(PRODUCTS)
        return order, product, self.version, self.version, op

    def newest(self):
        return {row[0]: row for row in sorted((row for rows in self.days.values() for row in rows), key=lambda r: r[3])}

    def unsure(self):
        """The rows of days that have yet to end well."""
        return {row[0] for day, rows in self.days.items() if day not in self.finished for row in rows}

    def new_rows(self):
        rows = [self.change(1000 + self.version) for _ in range(self.draw.randint(4, 6))]
        waiting = {each for entry, stored in open_entries() if entry.state == "owed" for each in stored["id"]}
        known = {order: row for order, row in self.newest().items() if row[4] != "D" and order not in self.unsure()}
        owed, others = sorted(waiting & set(known)), sorted(set(known) - waiting)
        chosen = self.draw.sample(owed, min(len(owed), 2)) + self.draw.sample(others, min(len(others), 1))
        for order in chosen:
            kind = self.draw.choice(["correction", "delete", "resent" if order in waiting else "correction"])
            self.seen[kind] += order in waiting
            rows.append(known[order] if kind == "resent" else self.change(order, "D" if kind == "delete" else "U"))
        for order, *_ in self.draw.sample(rows, 2) if self.has_versions else ():
            rows.append(self.change(order, self.draw.choice("UUD")))
        return self.draw.sample(rows, len(rows))

    def write(self, day, rows):
        frame = orders(*rows)
        (frame.with_columns(note=1) if self.has_new_column else frame).write_parquet(f"orders_{day}.parquet")

    def run(self, day, **options):
        """Return the message, if the run stopped."""
        try:
            self.shop.run(day, **options)
        except CrashError:
            self.finished.discard(day)
        except DeclarationError as error:
            assert re.search(STOPS, str(error))  # noqa: PT017
            return str(error)
        else:
            self.finished.add(day)
        return None

    def new_day(self, **options):
        day, rows = f"2026-11-{len(self.days) + 1:02}", self.new_rows()
        self.days[day] = rows
        self.write(day, rows)
        return self.run(day, **options)

    def crashing_day(self):
        # An append cannot be retried after its save.
        when = self.draw.choice(["before_save", "after_save"][: 1 + (self.shop.mode != "append")])
        self.new_day(**{when: crash})

    def late_product(self):
        self.products.add(self.draw.choice(PRODUCTS))
        self.shop.products(self.products)

    def rerun(self):
        safe = {"replace": self.days, "merge": list(self.days)[-1:], "append": []}[self.shop.mode]
        if days := sorted({*safe, *(set(self.days) - self.finished)}):
            self.run(self.draw.choice(days))

    def corrected_source(self):
        day = self.draw.choice(list(self.days))
        once = Counter(row[0] for rows in self.days.values() for row in rows)
        places = [at for at, row in enumerate(self.days[day]) if once[row[0]] == 1]
        if self.shop.mode == "replace" and places:
            at = self.draw.choice(places)
            self.days[day][at] = self.change(self.days[day][at][0])
            self.write(day, self.days[day])
            self.finished.discard(day)
            self.run(day)

    def owing_days(self):
        return sorted({entry.partition for entry, _ in open_entries()})

    def wrong_name(self):
        """Another day's rows, or none, run under the name of a day that owes rows."""
        for name in self.draw.sample(owing := self.owing_days(), min(len(owing), 1)):
            rows = self.draw.choice([[], [self.change(1000 + self.version)]])
            right = (file := Path(f"orders_{name}.parquet")).read_bytes()
            self.write(name, rows)
            self.seen["wrong slice"] += 1
            assert self.run(name)
            file.write_bytes(right)

    def changed_columns(self):
        self.has_new_column = not self.has_new_column

    def moved_check(self):
        setattr(self.shop, self.draw.choice(["check_name", "check_module"]), f"name_{self.version}")

    def removed_check(self):
        if self.owing_days():
            self.seen["no check"] += 1
            assert self.run(self.draw.choice(list(self.days)), checks=lambda *_: [])

    def check(self, *, is_complete=False):
        sales, unsure = self.shop.sales(), set() if is_complete else self.unsure()
        # Days that an older one has merged over may lack their rows, until they have run again.
        if any(each.failure and each.failure.ending == "overwritten" for each in status()):
            return
        published = Counter(sales.select("id", "version").rows())
        entries = [(entry, set(rows.select("id", "version").rows())) for entry, rows in open_entries()]
        owed = {each for _, rows in entries for each in rows}
        # A run that crashed after its save may have delivered these.
        claimed = {each for entry, rows in entries if entry.state != "owed" or not entry.is_confirmed for each in rows}
        for order, (_, _, _, version, op) in self.newest().items():
            if order in unsure:
                continue
            assert {each for each in owed - claimed if each[0] == order} <= {(order, version)}
            if op != "D":
                assert published[order, version] + ((order, version) in owed - claimed) <= 1
                assert published[order, version] or (order, version) in owed
            elif self.shop.mode == "merge":
                assert order not in sales["id"]

    def follow_the_advice(self):
        self.products = set(PRODUCTS)
        self.shop.products(self.products)
        # Rows are replayed into a day that has their columns.
        for self.has_new_column in (False, True):
            self.days[day := f"2026-11-{len(self.days) + 1:02}"] = []
            self.write(day, [])
            self.run(day)
            for _ in range(3):
                for name in answer("backlog", "--ready"):
                    self.run(name)
                    self.check()
            self.days[day := f"2026-11-{len(self.days) + 1:02}"] = []
            self.write(day, [])
            self.run(day)
        assert (open_entries(), answer("backlog", "--ready")) == ([], [])
        assert "incomplete" not in {each.state for each in status()}
        self.check(is_complete=True)


@pytest.mark.parametrize("seed", range(cases(1, 12)))
def test_random_months(seed):
    model = Model(seed)
    model.new_day()
    weights = {
        model.new_day: 6,
        model.late_product: 3,
        model.rerun: 3,
        model.crashing_day: 2,
        model.corrected_source: 1,
        model.wrong_name: 1,
        model.changed_columns: 1,
        model.moved_check: 1,
        model.removed_check: 1,
    }
    for step in model.draw.choices(list(weights), list(weights.values()), k=16):
        step()
        model.check()
    model.follow_the_advice()
    assert sum(model.seen.values())
