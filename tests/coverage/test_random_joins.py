"""Whatever is called covered must, on data that passes the checks, give each row exactly one match."""

import random

import polars as pl

CHECKS = [
    "orders, products, on='product_id'",
    "orders, stores, on='store_id'",
    "products, suppliers, on='supplier_id'",
]
TABLES = {
    "orders": pl.DataFrame(
        {"order_id": [1, 2, 3], "product_id": [1, 2, 2], "store_id": [5, 5, 6], "kind": [7, 8, 9], "quantity": 1}
    ),
    "products": pl.DataFrame({"product_id": [1, 2, 3], "supplier_id": [4, 4, 5], "active": 0, "kind": [1, 1, 2]}),
    "stores": pl.DataFrame({"store_id": [5, 6], "region": 0}),
    "suppliers": pl.DataFrame({"supplier_id": [4, 5], "name": 0}),
    "prices": pl.DataFrame({"product_id": [1, 1, 9], "store_id": [5, 9, 9], "price": 0}),
}
PARENTS = {"product_id": "products", "store_id": "stores", "supplier_id": "suppliers"}
STEPS = [
    ".head(1)",
    ".sort('{a}')",
    ".unique('{a}', keep='first')",
    ".filter(pl.col('{a}') > 1)",
    ".with_columns(pl.col('{a}') + 1)",
    ".with_columns({a}=pl.col('{b}'))",
    ".rename({{'{a}': '{b}', '{b}': '{a}'}})",
    ".drop('{a}')",
    ".select('{a}', '{b}')",
    ".group_by('{a}').agg(pl.col('{b}').sum())",
    ".join({table}, on='{a}', how='{how}')",
    ".join({table}, on='{a}', how='{how}')",
    ".join({table}, left_on='{a}', right_on='{b}', how='{how}')",
]


def frame(chance, start):
    for _ in range(chance.randrange(4)):
        a, b = chance.sample([*PARENTS, "kind"], 2)
        how = chance.choice(["inner", "left", "right", "full", "semi", "anti"])
        start += chance.choice(STEPS).format(a=a, b=b, how=how, table=chance.choice(list(TABLES)))
    return start


def joins_that_run(count):
    """Each join's source, and whether every row of its child found exactly one parent."""
    chance, found = random.Random(0), {}
    while len(found) < count:
        key, parent = chance.choice(list(PARENTS.items()))
        left, right = frame(chance, chance.choice(["orders", "products", "prices"])), frame(chance, parent)
        try:
            children, parents = (eval(side, {"pl": pl, **TABLES})[key].to_list() for side in (left, right))
        except pl.exceptions.PolarsError:
            continue
        # An outer join's null keys are its own check's to report.
        is_sound = all(parents.count(child) == 1 for child in children if child is not None)
        found[f"parent = {right}; {left}.join(parent, on='{key}', validate='m:1')"] = is_sound
    return found


def test_a_covered_join_loses_and_multiplies_no_row(shop):
    joins = joins_that_run(800)
    last_on_line = {join["line"]: join["status"] for join in shop.node("\n".join(joins), CHECKS).joins()}
    covered = [source for source, status in zip(joins, last_on_line.values(), strict=True) if status == "covered"]
    assert len(covered) > 50
    assert [source for source in covered if not joins[source]] == []
