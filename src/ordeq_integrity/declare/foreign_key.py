"""A rule over Ordeq IOs or views."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, cast

from ordeq import Input, Output, View

from ordeq_integrity.declare.rule import Rule

Declared: TypeAlias = Input[Any] | Output[Any] | View[..., Any]


@dataclass(frozen=True, eq=False)
class ForeignKey(Rule):
    """Every key in `child` must exist in `parent`, or in any of a list of parents.

    ```python
    orders_product = ForeignKey(catalog.orders, catalog.dim_product, on="product_id")
    ```
    """

    child: Declared
    parent: Declared | Sequence[Declared]
    _: KW_ONLY
    orphans: Output[Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.parent, list):
            object.__setattr__(self, "parent", tuple(self.parent))
        super().__post_init__()

    @property
    def parents(self) -> tuple[Declared, ...]:
        return self.parent if isinstance(self.parent, tuple) else (cast(Declared, self.parent),)

    def _mistakes(self) -> Iterator[str]:
        yield from super()._mistakes()
        if not self.parents:
            yield "the list of parents is empty"
        for role, table in [("child", self.child), *(("parent", parent) for parent in self.parents)]:
            if not isinstance(table, Input | Output | View):
                yield f"the {role} must be an Ordeq IO or view, not {type(table).__name__}; for frames, use check()"
        if self.orphans is not None and not isinstance(self.orphans, Output):
            yield f"orphans must be an Ordeq output, not {type(self.orphans).__name__}"
        if any(parent is self.child for parent in self.parents) and self.keys == self.parent_keys:
            yield "a column that refers to itself always passes; name the column it refers to with parent_on"
