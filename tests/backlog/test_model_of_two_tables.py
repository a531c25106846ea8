"""Whatever happens, no row is in two partitions' outputs, and each row of a finished one is in an output or owed."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest

from ordeq_integrity import DeclarationError
from support.backlog import CrashError, crash
from support.effort import cases
from support.forked import run_python
from support.warehouse import delivered, load_day, owed_ids, read, write

PARENTS = range(5)


class Model:
    def __init__(self, seed):
        self.draw, self.next_id = random.Random(seed), 0
        self.days, self.finished = [], set()
        self.parents = {"product": [0, 1], "store": [0, 1, 2]}
        self.write_parents()

    def write_parents(self):
        for name, keys in self.parents.items():
            write(f"{name}s", **{name: keys})

    def new_source(self):
        self.days.append(day := f"day{len(self.days)}")
        orders = range(self.next_id, self.next_id + self.draw.randint(1, 5))
        self.next_id += 10
        keys = {name: self.draw.choices(PARENTS, k=len(orders)) for name in self.parents}
        write(f"orders_{day}", order=orders, amount=[1] * len(orders), **keys)
        write(f"items_{day}", item=range(orders[0], orders[0] + 6), order=self.draw.choices(orders, k=6))
        return day

    def run(self, day, **options):
        with suppress(CrashError, DeclarationError):
            try:
                load_day(day, **options)
            except DeclarationError as error:
                # The only stops: a corrected source, and two runs of one partition.
                assert "count twice" in str(error) or "under way" in str(error)  # noqa: PT017
                raise
            self.finished.add(day)

    def new_day(self):
        self.run(self.new_source())

    def late_parent(self):
        name = self.draw.choice(list(self.parents))
        self.parents[name] = sorted({*self.parents[name], self.draw.choice(PARENTS)})
        self.write_parents()

    def corrected_source(self):
        day, column = self.draw.choice(self.days), self.draw.choice(["product", "amount"])
        orders = read(f"orders_{day}")
        corrected = pl.when(pl.col("order") == self.draw.choice(orders["order"])).then(0).otherwise(column)
        write(f"orders_{day}", **orders.with_columns(corrected.alias(column)).to_dict())
        self.run(day)

    def rerun(self):
        self.run(self.draw.choice(self.days))

    def some_day(self):
        return self.new_source() if self.draw.random() < 0.4 else self.draw.choice(self.days)

    def crashing_run(self):
        self.run(self.some_day(), **{self.draw.choice(["before_save", "after_save"]): crash})

    def simultaneous_runs(self):
        def meanwhile():
            self.late_parent()
            self.draw.choice([self.rerun, self.new_day, self.crashing_run])()
            self.check()
            if self.draw.random() < 0.3:
                crash()

        self.run(self.some_day(), **{self.draw.choice(["before_save", "after_save"]): meanwhile})

    def check(self, output_dir=None):
        for table in ("orders", "items"):
            in_outputs = delivered(table)
            assert [each for each, count in in_outputs.items() if count > 1] == []
            due = {each for day in self.finished for each in read(f"{table}_{day}").to_series()}
            assert due - set(in_outputs) - owed_ids(table, output_dir) == set()

    def check_that_all_arrives(self, **options):
        self.parents = {name: list(PARENTS) for name in self.parents}
        self.write_parents()
        for day in self.days * 3:
            self.run(day, **options)
        for table in ("orders", "items"):
            assert delivered(table) == {each: 1 for day in self.days for each in read(f"{table}_{day}").to_series()}
            assert owed_ids(table, options.get("output_dir")) == set()


@pytest.mark.parametrize("seed", range(cases(1, 12)))
def test_random_sequences(seed):
    model = Model(seed)
    model.new_day()
    steps = [
        model.new_day,
        model.late_parent,
        model.corrected_source,
        model.rerun,
        model.crashing_run,
        model.simultaneous_runs,
    ]
    # Every kind of step is drawn at least once.
    drawn = [*steps, *model.draw.choices(steps, weights=[3, 4, 1, 2, 2, 2], k=cases(1, 8))]
    for step in model.draw.sample(drawn, len(drawn)):
        step()
        model.check()
    model.check_that_all_arrives()


def load_in_a_process(day, kill_after):
    return run_python(["-m", "support.warehouse", json.dumps([day, kill_after, {}])], Path.cwd())


@pytest.mark.parametrize("seed", range(cases(1, 2)))
def test_processes_that_run_at_once_and_are_killed_at_random_moments(seed):
    model, endings = Model(seed), []
    whole_run = float(load_in_a_process(day := model.new_source(), 0).stdout.split()[-1])
    model.finished.add(day)
    for _ in range(6):
        model.late_parent()
        days = [model.new_source(), *model.draw.sample(model.days[:-1], 1)]
        delays = [model.draw.choice([0, 1, 1]) * model.draw.uniform(0.3, 1.5) * whole_run for _ in days]
        with ThreadPoolExecutor() as threads:
            runs = list(threads.map(load_in_a_process, days, delays))
        for day, process in zip(days, runs, strict=True):
            model.finished |= {day} if "ended" in process.stdout else set()
            endings.append(process.returncode)
        model.check()
    assert set(endings) == {0, -9}
    model.check_that_all_arrives()
