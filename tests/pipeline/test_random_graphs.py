"""A passing run writes just what plain Ordeq writes, and a failing run writes none of it."""

import random
from pathlib import Path

import ordeq
import polars as pl
import pytest
from ordeq import node
from ordeq_polars import PolarsEagerCSV

from ordeq_integrity import ForeignKey, IntegrityError, plan, run
from support.pipelines import csv


def outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def union(inputs, outputs):
    def of_two(one, other):
        keys = pl.concat([one, other]).unique().sort("k")
        return (keys, keys) if outputs == 2 else keys

    return of_two if inputs == 2 else lambda one: of_two(one, one)


@pytest.mark.parametrize("seed", range(120))
def test_random_graph(seed):
    draw = random.Random(seed)
    values = {}
    for number in range(3):
        keys = draw.choice([[1, 2], [1, 2], [1, 2, 2], [1, 2, 3]])
        values[csv(f"source_{number}", k=keys)] = set(keys)
    nodes, used = [], set()
    for number in range(draw.randint(1, 9)):
        inputs = draw.sample(list(values), draw.randint(1, 2))
        made = [PolarsEagerCSV(path=f"out/{number}_{part}.csv") for part in range(draw.choice([0, 1, 1, 2]))]
        nodes.append(node(union(len(inputs), len(made)), inputs=inputs, outputs=made))
        values |= dict.fromkeys(made or [nodes[-1]], set().union(*(values[each] for each in inputs)))
        used |= {*inputs, *(made or [nodes[-1]])}
    pairs = [draw.sample(list(values), 2) for _ in range(draw.randint(1, 5))]
    checks = [ForeignKey(*pair, on="k", name=f"k{number}") for number, pair in enumerate(pairs)]
    checks += [
        node(lambda frame: None, inputs=each, checks=each) for each in draw.sample(list(values), draw.randint(0, 2))
    ]
    save = draw.choice(["all", "all", "sinks", "none"])

    Path("out").mkdir()
    ordeq.run(*nodes, save=save)
    plain = outputs()
    for path in Path("out").iterdir():
        path.unlink()

    def guarded():
        options = {"checks": checks, "save": save, "history": False}
        return run(*nodes, **options) if seed % 2 else ordeq.run(*plan(*nodes, **options))

    if any(child in used and not values[child] <= values[parent] for child, parent in pairs):
        with pytest.raises(IntegrityError):
            guarded()
        assert outputs() == {}
    else:
        guarded()
        assert outputs() == plain
