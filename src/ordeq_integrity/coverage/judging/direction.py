"""Tells from names which of two joined tables is the parent, where the code does not."""

import re


def is_named_as_parent(table: str, columns: tuple[str, ...], other_columns: tuple[str, ...]) -> bool:
    """Whether the key is this table's own: its `id`, or `product_id` in `dim_products`."""
    if [name.lower() for name in columns] == ["id"]:
        return [name.lower() for name in other_columns] != ["id"]
    if len(columns) != 1 or not (words := _words(table)):
        return False
    *stem, last = _words(columns[0]) or [""]
    stem = stem if last in ("id", "key", "code", "no", "number", "sk") else [*stem, last]
    if not stem:
        return False
    plurals = (stem[-1], f"{stem[-1]}s", f"{stem[-1]}es", f"{stem[-1][:-1]}ies")
    # `revenue_by_store` is about stores, but does not list them.
    return words[-1] in plurals and words[-len(stem) : -1] == stem[:-1] and {"by", "per"}.isdisjoint(words)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
