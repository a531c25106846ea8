"""The keys that SQL DDL states, in CREATE TABLE and in ALTER TABLE."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sqlglot import exp

from ordeq_integrity.discover.keys import LeftOut
from ordeq_integrity.discover.stated.model import StatedKey, StatedTable, nulls_option
from ordeq_integrity.discover.stated.sql_dump import statements_in
from ordeq_integrity.discover.stated.sql_parsing import count_references, parse_definition


@dataclass(frozen=True)
class _Constraint:
    name: str
    on: tuple[str, ...]
    parent: StatedTable
    parent_on: tuple[str, ...]
    match_full: bool


@dataclass
class _Definition:
    """What the statements so far say about one table."""

    primary_key: tuple[str, ...] = ()
    # In lower case.
    not_null: set[str] = field(default_factory=set)
    constraints: list[_Constraint] = field(default_factory=list)

    def apply(self, statement: exp.Expr) -> None:
        for part in statement.walk(bfs=False):
            if isinstance(part, exp.Reference):
                self.constraints.append(_constraint(part))
            elif isinstance(part, exp.PrimaryKey | exp.PrimaryKeyColumnConstraint):
                self.primary_key = _columns_under(part)
            elif isinstance(part, exp.NotNullColumnConstraint | exp.AlterColumn):
                self._set_nullability(part)
            elif isinstance(part, exp.Drop) and part.kind in ("CONSTRAINT", "FOREIGN KEY"):
                dropped = {table.name.lower() for table in part.find_all(exp.Table)}
                self.constraints = [each for each in self.constraints if each.name.lower() not in dropped]

    def requires(self, column: str) -> bool:
        return column.lower() in self.not_null | {name.lower() for name in self.primary_key}

    def _set_nullability(self, part: exp.Expr) -> None:
        names = {name.lower() for name in _columns_under(part)}
        if part.args.get("allow_null"):
            self.not_null -= names
        elif isinstance(part, exp.NotNullColumnConstraint) or part.args.get("allow_null") is False:
            self.not_null |= names


def keys_in(path: Path) -> Iterator[StatedKey | LeftOut]:
    definitions: dict[StatedTable, _Definition] = defaultdict(_Definition)
    for statement in statements_in(path):
        understood = 0
        if (tree := parse_definition(statement)) and (name := tree.find(exp.Table)):
            table = _table(name)
            definitions[table if isinstance(tree, exp.Create) else _defined(table, definitions)].apply(tree)
            understood = len(list(tree.find_all(exp.Reference)))
        if count_references(statement) > understood:
            start = " ".join(statement.text[:400].split())[:100]
            yield LeftOut(f"{path}, line {statement.line}", f"a key in this statement cannot be read: {start}")
    for child, definition in definitions.items():
        for each in definition.constraints:
            parent = _defined(each.parent, definitions, child.schema)
            parent_on = each.parent_on or definitions.get(parent, _Definition()).primary_key
            nulls = nulls_option([definition.requires(name) for name in each.on], match_full=each.match_full)
            yield StatedKey(child, parent, each.on, parent_on, {"nulls": nulls})


def _defined(table: StatedTable, definitions: dict[StatedTable, _Definition], schema: str = "") -> StatedTable:
    """The table that a name means, which may be in another case, or lack its schema."""
    if table in definitions:
        return table
    alike = [each for each in definitions if each.name.lower() == table.name.lower()]
    in_schema = [each for each in alike if each.schema.lower() == (table.schema or schema).lower()]
    found = in_schema or [each for each in alike if not (each.schema and table.schema)]
    return found[0] if len(found) == 1 else table


def _table(name: exp.Table) -> StatedTable:
    return StatedTable(name.name, name.db)


def _constraint(reference: exp.Reference) -> _Constraint:
    named = reference.find_ancestor(exp.Constraint, exp.ColumnConstraint)
    target = reference.this
    return _Constraint(
        name=named.name if named else "",
        on=_columns_under(reference.parent if isinstance(reference.parent, exp.ForeignKey) else reference),
        parent=_table(target.this if isinstance(target, exp.Schema) else target),
        parent_on=_names(target.expressions),
        match_full="MATCH FULL" in (str(option).upper() for option in reference.args.get("options") or []),
    )


def _columns_under(constraint: exp.Expr) -> tuple[str, ...]:
    """The columns that a constraint lists, or the one that it is written on."""
    column = constraint if isinstance(constraint, exp.AlterColumn) else constraint.find_ancestor(exp.ColumnDef)
    return (column.name,) if column else _names(constraint.expressions)


def _names(columns: list[exp.Expr]) -> tuple[str, ...]:
    return tuple((column.find(exp.Identifier) or column).name for column in columns)
