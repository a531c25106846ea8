"""The effect of each frame method on rows and columns. After a method that is not listed, the frame is unknown."""

import re
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Literal

from ordeq_integrity.adopt.coverage import values
from ordeq_integrity.adopt.coverage.engines import columns
from ordeq_integrity.adopt.coverage.lineage import (
    Condition,
    Either,
    Filtered,
    Joined,
    Lineage,
    Named,
    Opaque,
    Projected,
    Ref,
    Side,
    columns_of,
    filtered,
    given_condition,
    index_of,
)
from ordeq_integrity.adopt.coverage.values import (
    PLACEHOLDER,
    UNKNOWN,
    Call,
    Column,
    FrameValue,
    Groups,
    as_frame,
    flattened,
    is_name,
    names_in,
)
from ordeq_integrity.records import replace

_UNCHANGED = """cache checkpoint clone coalesce collect copy hint lazy localCheckpoint order order_by orderBy persist
rechunk repartition reverse set_sorted sort sort_index sort_values to_frame to_native view withWatermark""".split()  # noqa: SIM905
_FEWER_ROWS = "head limit nlargest nsmallest slice tail top_k".split()  # noqa: SIM905
_AGGREGATES = "agg aggregate count first last len max mean median min n_unique nunique size sum".split()  # noqa: SIM905
_ACROSS = (1, "columns")
_CONVERSIONS = dict.fromkeys(("to_pandas", "toPandas", "df", "fetchdf", "execute"), "pandas")

_HOW_BY_METHOD = {f"{how}_join": how for how in ("inner", "left", "right", "outer", "semi", "anti", "cross")}


_CONVERSIONS |= dict.fromkeys(("pl", "to_polars"), "polars")


def frame_method(frame: FrameValue, call: Call) -> FrameValue | Groups:
    if call.name in _CONVERSIONS and not call.args:
        return FrameValue(frame.lineage, _CONVERSIONS[call.name])
    if call.name in ("group_by", "groupby", "groupBy") and call.is_complete:
        named = {name: each for name, each in call.options.items() if name != "maintain_order"}
        given = ([call.argument(0, "by")], {}) if frame.engine == "pandas" else (call.args, named)
        keys, are_all_known = columns.outputs(frame, *given)
        if keys and are_all_known:
            drops_nulls = frame.engine == "pandas" and call.options.get("dropna") is not False
            rows = frame.then(_without_nulls(frame, keys)) if drops_nulls else frame
            return Groups(rows, keys, frame.engine == "pandas" and call.options.get("as_index", True) is True)
    read = _METHODS.get(call.name) if call.is_complete else None
    lineage = read(frame, call) if read else None
    if lineage and "ignore_index" in call.options:
        lineage = Named(lineage, index=())
    if lineage and any(map(columns.changes_rows, flattened(call.values))):
        lineage = Filtered(lineage, repeats=True)
    return frame.then(lineage or Opaque(f"passes through {call.name}(), whose effect is not known", frame.lineage))


def groups_method(groups: Groups, call: Call) -> Any:
    if call.name not in _AGGREGATES:
        return UNKNOWN
    frame = groups.frame
    made, are_all_known = columns.outputs(frame, call.args, call.options)
    rest_is_known = are_all_known and call.name in ("agg", "aggregate")
    summary = Projected(frame.lineage, dict.fromkeys(made) | {**groups.keys}, "dropped" if rest_is_known else "unknown")
    index = tuple(groups.keys) if groups.keys_become_index else ()
    return frame.then(Named(Filtered(summary, distinct_on=frozenset(groups.keys)), index=index))


def subscript(frame: FrameValue, key: Any) -> Any:
    """Read `frame[key]`, which selects a column, several columns or some rows."""
    if is_name(key):
        return columns.named((key,), frame)
    if names := names_in(key):
        return frame.then(Projected(frame.lineage, {name: Ref(name) for name in names}, "dropped"))
    return frame.then(_filtered(frame, [key])) if columns.is_column(key) else UNKNOWN


def assigned(frame: FrameValue, key: Any, value: Any) -> Lineage:
    """Return the lineage after `frame[key] = value`."""
    if is_name(key):
        return Projected(frame.lineage, columns.outputs(frame, [], {key: value})[0])
    return _recomputed(frame, key) or Opaque("is changed in place, in columns that are not known")


def stacked(parts: Any) -> FrameValue:
    frames = [values.as_frame(part) for part in values.items_of(parts) or [UNKNOWN]]
    return frames[0].then(Filtered(Either(tuple(frame.lineage for frame in frames)), (), repeats=True))


def _filtered(frame: FrameValue, tests: list[Any]) -> Lineage:
    conditions = [given_condition(each) if is_name(each) else columns.as_condition(each) for each in tests]
    terms = [term for each in conditions for term in columns.terms_of(each, frame)]
    return filtered(frame.lineage, map(_as_pandas_tests, terms) if frame.engine == "pandas" else terms)


def _as_pandas_tests(term: Condition) -> Condition:
    """Add `OR x IS NULL` to `!=` and `~`. In pandas they keep null rows, but in a check's `where` they do not."""
    for ref in dict.fromkeys(term.columns) if term.uses("__ne__", "__invert__") else ():
        term = Condition("__or__", (term, Condition("is_null", (ref,))))
    # Use the text of a `query()` only if it means the same in SQL.
    return Condition() if re.search(r'!=|\bnot\b|[~"@&|\[]', term.given if is_name(term.given) else "") else term


def _without_nulls(frame: FrameValue, names: Iterable[str]) -> Lineage:
    return Filtered(frame.lineage, tuple(Condition("is_not_null", (Ref(name),)) for name in names))


def _filter(frame: FrameValue, call: Call) -> Lineage | None:
    if frame.engine == "pandas":
        # In pandas, `filter` selects columns and `where` replaces values.
        return _filtered(frame, [call.argument(0, "expr")]) if call.name == "query" else None
    equal = [columns.combined("__eq__", columns.named((name,)), value) for name, value in call.options.items()]
    return None if call.name == "query" else _filtered(frame, [*flattened(call.args), *equal])


def _select(frame: FrameValue, call: Call) -> Lineage:
    listed = flattened(call.args)
    chosen = [each for each in listed if not (isinstance(each, str) and each == "*")]
    made, are_all_known = columns.outputs(frame, chosen, call.options)
    takes_sql = frame.engine == "duckdb" or call.name == "selectExpr"
    if not are_all_known or (takes_sql and not all(map(str.isidentifier, made))):
        return Projected(frame.lineage, made, "unknown")
    return Projected(frame.lineage, made, "kept" if len(chosen) < len(listed) else "dropped")


def _with_columns(frame: FrameValue, call: Call) -> Lineage | None:
    given, named = call.args, call.options
    if call.name == "withColumn":
        given, named = [], {call.argument(0, "colName"): call.argument(1, "col")}
    elif len(given) == 1 and isinstance(given[0], dict):
        given, named = [], {**given[0], **named}
    made, are_all_known = columns.outputs(frame, given, named)
    return Projected(frame.lineage, made) if are_all_known else None


def _rename(frame: FrameValue, call: Call) -> Lineage | None:
    mapping = call.argument(0, "mapping", "colsMap")
    if call.name == "withColumnRenamed":
        mapping = {call.argument(0, "existing"): call.argument(1, "new")}
    elif frame.engine == "pandas" or "columns" in call.options:
        if is_name(mapping):
            # `Series.rename("total")` names the result of an aggregation.
            return Projected(frame.lineage, {mapping: None})
        mapping = mapping if call.options.get("axis") in _ACROSS else call.options.get("columns")
    elif frame.engine == "ibis":
        mapping = {**(mapping or {}), **call.options} if isinstance(mapping, dict | None) else None
        mapping = mapping and names_in(list(mapping.values())) and {old: new for new, old in mapping.items()}
    if not isinstance(mapping, dict) or not names_in([*mapping, *mapping.values()]):
        return None
    renamed = {new: columns.qualified(Ref(old), frame) for old, new in mapping.items()}
    return Projected(frame.lineage, renamed, dropped=frozenset(mapping))


def _drop(frame: FrameValue, call: Call) -> Lineage | None:
    drops_columns = "columns" in call.options or call.options.get("axis") in _ACROSS
    if frame.engine == "pandas" and ("index" in call.options or not drops_columns):
        return Filtered(frame.lineage)
    given = [*call.args, *(call.options[name] for name in ("columns", "labels") if name in call.options)]
    dropped, are_all_known = columns.outputs(frame, given, {})
    # Spark's `drop(products.id)` leaves the other side's `id`.
    names = frozenset(name for name, ref in dropped.items() if not (ref and ref.owner))
    return Projected(frame.lineage, {}, "kept" if are_all_known else "some kept", names)


def _distinct(frame: FrameValue, call: Call) -> Lineage:
    subset, source = call.argument(0, "subset", "on"), frame.lineage
    if call.options.get("keep", "any") not in ("first", "last", "any") or (subset is not None and not names_in(subset)):
        return Filtered(source)
    names = names_in(subset) or columns_of(source)
    return Filtered(source, distinct_on=frozenset(names)) if names else source


def _recomputed(frame: FrameValue, given: Any) -> Lineage | None:
    return Projected(frame.lineage, dict.fromkeys(names)) if (names := names_in(given)) else None


def _change_values(frame: FrameValue, call: Call) -> Lineage | None:
    by_column = call.argument(0, "value", "dtype", "dtypes")
    return _recomputed(frame, by_column if isinstance(by_column, dict) else call.options.get("subset"))


def _set_index(frame: FrameValue, call: Call) -> Lineage | None:
    names = names_in(call.argument(0, "keys"))
    return Named(frame.lineage, index=names) if names and "append" not in call.options else None


def _reset_index(frame: FrameValue, call: Call) -> Lineage | None:
    new_names = call.argument(None, "names", "name")
    lineage = frame.lineage if new_names is None else _recomputed(frame, new_names)
    return lineage and Named(lineage, index=())


def _drop_nulls(frame: FrameValue, call: Call) -> Lineage:
    subset = call.argument(0 if call.name == "drop_nulls" else None, "subset")
    is_plain = len(call.values) == (subset is not None) + ("inplace" in call.options)
    if is_plain and (names := names_in(subset)):
        return _without_nulls(frame, names)
    return Filtered(frame.lineage, (Condition("is_not_null" if is_plain and subset is None else "unknown"),))


_METHODS: dict[str, Callable[[FrameValue, Call], Lineage | None]] = {
    **dict.fromkeys(_UNCHANGED, lambda frame, _: frame.lineage),
    **dict.fromkeys(_FEWER_ROWS, lambda frame, _: Filtered(frame.lineage)),
    **dict.fromkeys(["explode", "sample"], lambda frame, _: Filtered(frame.lineage, repeats=True)),
    **dict.fromkeys(["filter", "where", "query"], _filter),
    **dict.fromkeys(["select", "project", "selectExpr"], _select),
    **dict.fromkeys(["with_columns", "withColumn", "withColumns", "assign", "mutate"], _with_columns),
    **dict.fromkeys(["rename", "withColumnRenamed", "withColumnsRenamed"], _rename),
    **dict.fromkeys(["unique", "distinct", "drop_duplicates", "dropDuplicates"], _distinct),
    **dict.fromkeys(["cast", "astype", "fillna", "fill_null"], _change_values),
    **dict.fromkeys(["vstack", "unionByName"], lambda frame, call: stacked([frame, call.argument(0, "other")]).lineage),
    **dict.fromkeys(["alias", "set_alias"], lambda frame, call: Named(frame.lineage, str(call.argument(0, "alias")))),
    **dict.fromkeys(["drop_nulls", "dropna"], _drop_nulls),
    "drop": _drop,
    "remove": lambda frame, _: _filtered(frame, [UNKNOWN]),
    "reset_index": _reset_index,
    "set_index": _set_index,
    "with_row_index": lambda frame, call: _recomputed(frame, call.argument(0, "name") or "index"),
}


_HOW_BY_METHOD |= {"crossJoin": "cross", "cross": "cross"}
_INEXACT = {"join_asof", "merge_asof", "asof_join", "join_where", "merge_ordered", "any_inner_join", "any_left_join"}
_INEXACT |= {"lateralJoin", "align_frames"}
JOIN_METHODS = {"join", "merge", *_HOW_BY_METHOD, *_INEXACT}

_HOWS = {how: how for how in ("inner", "left", "right", "full", "semi", "anti", "cross")}
_HOWS |= {"outer": "full", "fullouter": "full", "leftouter": "left", "rightouter": "right"}
_HOWS |= {"leftsemi": "semi", "leftanti": "anti", "rightanti": "anti"}
_CHILD_BY_VALIDATE: dict[str, Side | Literal["either"]] = {"m:1": "left", "1:m": "right", "1:1": "either"}
_CHILD_BY_VALIDATE |= {"many_to_one": "left", "one_to_many": "right", "one_to_one": "either"}
KEY_OPTIONS = {"on", "how", "left_on", "right_on", "left_index", "right_index", "predicates"}

Conditions = tuple[Condition, ...]


def is_join(receiver: object, call: Call) -> bool:
    """Return True if a call joins tables, unlike `str.join`. If unsure, return True, so it is listed as unread."""
    if call.name == "update":
        return isinstance(receiver, FrameValue) and not KEY_OPTIONS.isdisjoint(call.options)
    if call.name not in JOIN_METHODS or isinstance(receiver, str | bytes | ModuleType):
        return False
    given = call.argument(0, "other", "right", "other_rel")
    if not KEY_OPTIONS.isdisjoint(call.options) or any(isinstance(each, FrameValue) for each in flattened([given])):
        return True
    if (
        isinstance(given, str)
        or values.is_constant(given)
        or (isinstance(given, Column) and given.names == ("columns",))
    ):
        return False
    if isinstance(receiver, FrameValue) or len(call.args) > 1:
        return call.name != "cross" or isinstance(receiver, FrameValue)
    # An expression's `.list.join` and `.str.join` take a separator.
    is_expression = isinstance(receiver, Column) and not receiver.refs
    return not (is_expression or call.name == "cross" or isinstance(given, list | tuple | dict))


def read_join(receiver: Any, call: Call) -> tuple[Joined, str | None]:
    """Return the join, and the engine of its result."""
    left, right = as_frame(receiver), as_frame(call.argument(0, "other", "right", "other_rel"))
    engine = left.engine or right.engine or ("pandas" if index_of(right.lineage) else None)
    engine = "pandas" if call.name == "merge" else engine
    given = _HOW_BY_METHOD.get(call.name) or call.argument(1 if call.name == "merge" else 2, "how")
    given = given or ("left" if engine == "pandas" and call.name == "join" else "inner")
    how = _HOWS.get(str(given).lower().replace("_", ""))
    child = _CHILD_BY_VALIDATE.get(str(call.options.get("validate")))
    join = Joined(call.site, Named(left.lineage), Named(right.lineage), how or "", (), _suffixes(engine, call), child)
    join = replace(join, matches_nulls=engine == "pandas" or call.argument(None, "nulls_equal", "join_nulls") is True)
    return _with_conditions(join, FrameValue(left.lineage, engine), right, call), engine


def _with_conditions(join: Joined, left: FrameValue, right: FrameValue, call: Call) -> Joined:
    if call.name in _INEXACT or call.name == "update":
        return replace(join, unread=f"{call.name}() is not a plain join on equal keys")
    if not call.is_complete or not join.how or (join.suffixes and join.suffixes[0] == PLACEHOLDER):
        return replace(join, how="inner", unread="its arguments are only known at run time")
    if join.how in ("cross", "anti"):
        return join
    if call.name == "merge" and len(call.args) < 3 and KEY_OPTIONS.isdisjoint(call.options.keys() - {"how"}):
        names = [name for name in columns_of(right.lineage) if name not in index_of(right.lineage)]
        return replace(join, conditions=_paired(join, names, names), is_natural=True)
    found = _pandas_conditions(join, call) if left.engine == "pandas" else _conditions(join, left, right, call)
    return replace(join, conditions=found, unread=None if found else "its key is not given as plain columns")


def _suffixes(engine: str | None, call: Call) -> tuple[str, str] | None:
    if engine == "spark":
        return None
    if call.options.keys() & {"lname", "rname"}:
        patterns = call.options.get("lname", ""), call.options.get("rname", "{name}_right")
        left, right = (str(each).removeprefix("{name}") for each in patterns)
        return left, right
    if engine != "pandas":
        return "", str(call.options.get("suffix", "_right"))
    given = call.options.get("suffixes", ("_x", "_y"))
    if call.name == "join":
        given = call.options.get("lsuffix"), call.options.get("rsuffix")
    left, right = items if (items := values.items_of(given)) and len(items) == 2 else (given, given)
    return (str(left or ""), str(right or "")) if left or right else None


def _paired(join: Joined, left: Any, right: Any, any_case: bool = False) -> Conditions:
    sides = []
    for given, side in ((left, join.left), (right, join.right)):
        listed = [columns.as_column(each) for each in flattened([given])]
        if not all(column.refs for column in listed):
            return ()
        sides.append([Ref(ref.name, ref.owner or side, any_case) for column in listed for ref in column.refs])
    return tuple(Condition("__eq__", pair) for pair in zip(*sides, strict=False) if len(sides[0]) == len(sides[1]))


def _pandas_conditions(join: Joined, call: Call) -> Conditions:
    if call.name == "join":
        return _paired(join, call.argument(1, "on") or index_of(join.left), index_of(join.right))
    if (on := call.argument(2, "on")) is not None:
        return _paired(join, on, on)
    left = index_of(join.left) if call.argument(5, "left_index") is True else call.argument(3, "left_on")
    right = index_of(join.right) if call.argument(6, "right_index") is True else call.argument(4, "right_on")
    return _paired(join, left, right)


def _conditions(join: Joined, left: FrameValue, right: FrameValue, call: Call) -> Conditions:
    if (on := call.argument(1, "on", "predicates", "condition")) is None:
        return _paired(join, call.options.get("left_on"), call.options.get("right_on"))
    if left.engine == "duckdb" and values.is_name(on):
        # Names of shared columns, or equalities in SQL.
        terms = [[name.strip() for name in term.split("=")] for term in re.split(r"(?i),|\band\b", on)]
        if not all(len(term) < 3 and re.fullmatch(r"[\w.]+", name) for term in terms for name in term):
            return ()
        on = [Column(condition=Condition("__eq__", tuple(map(Ref, term)))) if term[1:] else term[0] for term in terms]
    found: list[Condition] = []
    for each in flattened([on]):
        if isinstance(each, Column) and each.condition:
            found += columns.terms_of(each.condition, left, right)
        else:
            one, two = each if isinstance(each, tuple) and len(each) == 2 else (each, each)
            found += _paired(join, one, two, left.engine in ("spark", "duckdb")) or [Condition()]
    return tuple(found)
