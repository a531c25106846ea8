"""Explains why keys are missing, from a bounded sample. It gives no hint where it would have to guess."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, reduce
from operator import or_
from typing import Any

import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.measure.key_counts import ROWS, KeyCounts
from ordeq_integrity.measure.key_sides import Parent
from ordeq_integrity.measure.match import Match
from ordeq_integrity.text import counted, grouped, shown

MOST_KEYS_DIAGNOSED = 1_000

_NULL_MARKERS = ["", "na", "n/a", "#n/a", "<na>", "null", "(null)", "none", "nil", "nan", "nat", r"\n", "-", "-1", "0"]
_SPREADSHEET_DAMAGE = r"^(?:\d(?:[.,]\d+)?E\+\d+|#(?:REF!|VALUE!|NAME\?|DIV/0!)|#{3,})$"
_INVISIBLE = " \t\r\n\u00a0\u200b\u200c\u200d\u2060\u3000\ufeff"
_DIFFERENCES: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "Unicode form": lambda text: text.str.normalize("NFKC"),
    "case": lambda text: text.str.to_lowercase(),
    "spaces": lambda text: text.str.strip_chars(_INVISIBLE).str.replace_all("[ \u00a0]", ""),
    "a time of 00:00:00": lambda text: text.str.replace(r"^(\d{4}-\d\d-\d\d)[tT ]?00:00(?::00(?:\.0+)?)?$", "$1"),
    "a trailing .0": lambda text: text.str.replace(r"^(-?\d+)\.0+$", "$1"),
    "leading zeros": lambda text: text.str.replace(r"^0+(\d)", "$1"),
}
_ONLY_CASE = r"^[A-Za-z1-9][A-Za-z0-9_-]*$"
_INDEX = "index of the key"
_MOST_KEYS_NORMALISED = 5_000
_MOST_NEAR_MISSES = 10
_SHORTEST_NEAR_MISS = 5
_MOST_NEIGHBOURS = 2_000

# Another column is suggested only if it matches this share of the orphan rows, and this share of it is unique.
_CONVINCING_SHARE = 0.8


class Evidence:
    def __init__(self, absent: KeyCounts, parent: Parent, unfiltered: "Evidence | None" = None) -> None:
        self.bound = parent
        # The same evidence with all of the parent's rows, if `parent_where` leaves some out.
        self.unfiltered = unfiltered
        self.table = parent.source.name
        self.most_read = parent.source.adapter.traits.most_keys_sampled
        self.absent = absent
        self.sample = absent.commonest.head(MOST_KEYS_DIAGNOSED)
        self.keys = self.sample.drop(ROWS)

    @cached_property
    def parent(self) -> pl.DataFrame:
        """The parent's keys under the child's names."""
        keys = self.bound.written_keys(self.most_read)
        return keys.rename(dict(zip(self.bound.written, self.keys.columns, strict=True)))

    @property
    def has_whole_parent(self) -> bool:
        return self.bound.is_held or self.parent.height < self.most_read

    def rows_in_words(self, rows: int) -> str:
        return ("at least " if self.absent.distinct > self.sample.height else "") + counted(rows, "row")


def holds_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


class KeyCause(Struct, frozen=True):
    # The key's position in the sample.
    index: int
    # What to do about it, which is the same for all keys with this cause.
    advice: str
    detail: str


def _causes_in_keys(evidence: Evidence) -> Iterable[KeyCause]:
    """Return the first cause that is found for each key."""
    found: dict[int, KeyCause] = {}
    for find in (
        _filtered_out,
        _json_objects,
        _repeated_headers,
        _spelled_differently,
        _placeholders,
        _lists_in_a_cell,
        _near_misses,
    ):
        for explained in find(evidence):
            found.setdefault(explained.index, explained)
    return [found[index] for index in sorted(found)]


def _json_objects(evidence: Evidence) -> Iterator[KeyCause]:
    """MongoDB exports an id as `{"$oid": "..."}`, and a reader keeps an object as its text."""
    if not any(map(holds_text, [*evidence.keys.dtypes, *evidence.parent.dtypes])):
        return
    has_objects = _are_json_objects(evidence.parent.head(1))[0]
    detail = f"is plain text, but {evidence.table} has JSON objects" if has_objects else "is a JSON object"
    for index in (_are_json_objects(evidence.keys) != has_objects).arg_true():
        yield KeyCause(index, "take the value out of the object, with an expression as the key", detail)


def _are_json_objects(keys: pl.DataFrame) -> pl.Series:
    parts = (part.cast(pl.String).str.starts_with('{"').fill_null(False) for part in keys if holds_text(part.dtype))
    return reduce(or_, parts, pl.repeat(False, keys.height, eager=True))


def _filtered_out(evidence: Evidence) -> Iterator[KeyCause]:
    if evidence.unfiltered is None:
        return
    keys, parent = evidence.keys, evidence.unfiltered.parent
    as_text = [pl.col(name).cast(pl.String) for name in keys.columns if keys[name].dtype != parent[name].dtype]
    keys = keys.with_columns(as_text).with_row_index(_INDEX)
    # The parent may be large, so the hash table is built from the sample.
    found = parent.with_columns(as_text).join(keys, on=parent.columns, how="semi")
    for index in keys.join(found, on=parent.columns, how="semi")[_INDEX]:
        detail = f"is in {evidence.table}, but parent_where leaves it out"
        yield KeyCause(index, "if that parent counts, widen parent_where", detail)


def _repeated_headers(evidence: Evidence) -> Iterator[KeyCause]:
    if not all(map(holds_text, evidence.keys.dtypes)):
        return
    # A byte order mark before the second header keeps its first cell's quotes from being removed.
    is_own_name = (
        pl.nth(place).cast(pl.String).str.strip_chars(f'"{_INVISIBLE}').str.to_lowercase() == name.strip().lower()
        for place, name in enumerate(evidence.keys.columns)
    )
    for index in evidence.keys.select(pl.all_horizontal(is_own_name)).to_series().arg_true():
        advice = "if several exports were joined into one file, remove every header but the first"
        yield KeyCause(index, advice, "looks like a repeated header")


def _plain(text: pl.Expr, without: str | None = None) -> pl.Expr:
    text = text.cast(pl.String)
    for difference, remove in _DIFFERENCES.items():
        text = text if difference == without else remove(text)
    return text


def _spelled_differently(evidence: Evidence) -> Iterator[KeyCause]:
    keys, parent = evidence.keys, evidence.parent
    if not any(map(holds_text, [*keys.dtypes, *parent.dtypes])):
        return
    ours, theirs = keys.columns, [f"{name} of the parent" for name in keys.columns]
    candidates = _candidates(keys, parent).rename(dict(zip(ours, theirs, strict=True)))
    pairs = (
        keys.with_row_index(_INDEX)
        .lazy()
        .join(
            candidates,
            left_on=[_plain(pl.col(name)) for name in ours],
            right_on=[_plain(pl.col(name)) for name in theirs],
        )
        .sort(_INDEX, *theirs)
        .unique(_INDEX, keep="first", maintain_order=True)
        .collect(engine="in-memory")
    )
    if pairs.is_empty():
        return
    # A difference matters if the keys no longer match when all differences but this one are removed.
    matters = pairs.select(
        pl.any_horizontal(
            _plain(pl.col(our), difference) != _plain(pl.col(their), difference)
            for our, their in zip(ours, theirs, strict=True)
        ).alias(difference)
        for difference in _DIFFERENCES
    )
    for index, match, row in zip(pairs[_INDEX], pairs.select(theirs).rows(), matters.rows(named=True), strict=True):
        apart = " and ".join(difference for difference, needed in row.items() if needed) or "spaces"
        detail = f"matches {grouped(map(shown, match))} apart from {apart}"
        yield KeyCause(index, f"clean up {apart} before the join", detail)


def _candidates(keys: pl.DataFrame, parent: pl.DataFrame) -> pl.LazyFrame:
    """Return the parent's first keys that may match an orphan and, of its other keys, the common spellings of one."""
    first, rest = parent.head(_MOST_KEYS_NORMALISED).lazy(), parent.slice(_MOST_KEYS_NORMALISED).lazy()
    for name in keys.columns:
        text = pl.col(name).cast(pl.String)
        plain, trimmed = _plain(text), text.str.strip_chars(_INVISIBLE)
        width = len(str(parent[name][-1]))
        forms = [plain, plain.str.to_uppercase(), plain.str.zfill(width), trimmed, trimmed.str.normalize("NFC")]
        forms += [trimmed.str.to_titlecase(), " " + text, text + " ", text + ".0"]
        spellings = (
            keys.lazy().select(form.alias(str(place)) for place, form in enumerate(forms)).collect(engine="in-memory")
        )
        # Most keys can differ from their plain form only in case, and are ruled out without the slower steps.
        first = first.filter(~text.str.contains(_ONLY_CASE) | text.str.to_lowercase().is_in(spellings["0"].implode()))
        rest = rest.filter(text.is_in(pl.concat(spellings.get_columns()).implode()))
    return pl.concat([first, rest])


def _placeholders(evidence: Evidence) -> Iterator[KeyCause]:
    for column in evidence.keys:
        if holds_text(column.dtype) or (column.dtype.is_numeric() and not {0, -1}.isdisjoint(column.to_list())):
            text = column.cast(pl.String).str.strip_chars().str.strip_suffix(".0")
            for index in text.str.to_lowercase().is_in(_NULL_MARKERS).arg_true():
                yield KeyCause(index, "if it is one, load it as null", "looks like a null marker")
            for index in text.str.contains(_SPREADSHEET_DAMAGE).arg_true() if holds_text(column.dtype) else ():
                yield KeyCause(index, "export the column again, as text", "looks like a spreadsheet's damage")


def _lists_in_a_cell(evidence: Evidence) -> Iterator[KeyCause]:
    keys = evidence.keys.to_series()
    if evidence.keys.width > 1 or not holds_text(keys.dtype):
        return
    cells = {
        index: re.split(r"\s*[,;|]\s*", keys[index]) for index in keys.cast(pl.String).str.contains("[,;|]").arg_true()
    }
    if cells:
        known = evidence.parent.to_series().cast(pl.String)
        present = set(known.filter(known.is_in([part for parts in cells.values() for part in parts])))
        for index in (index for index, parts in cells.items() if present.issuperset(parts)):
            yield KeyCause(index, "split the cell into a list before the join", "holds several of the parent's keys")


def _near_misses(evidence: Evidence) -> Iterator[KeyCause]:
    """Find keys that are one edit from a parent key and over two from all others. A changed digit does not count."""
    keys, parent = evidence.keys, evidence.parent
    if keys.width > 1 or not (holds_text(keys.dtypes[0]) and holds_text(parent.dtypes[0])):
        return
    words = dict(enumerate(keys.to_series().head(_MOST_NEAR_MISSES)))
    words = {index: word for index, word in words.items() if len(word) >= _SHORTEST_NEAR_MISS and not word.isdigit()}
    if not words or parent.height >= evidence.most_read:
        return
    known = parent.to_series().cast(pl.String)
    if known.len() > _MOST_NEIGHBOURS:
        # Two edits leave at least one third of a key unchanged.
        thirds = [
            word[len(word) * part // 3 : len(word) * (part + 1) // 3] for word in words.values() for part in range(3)
        ]
        known = known.filter(known.str.contains_any(thirds))
    if not 0 < known.len() <= _MOST_NEIGHBOURS:
        return
    from rapidfuzz.distance import OSA
    from rapidfuzz.process import extract

    choices = known.unique().to_list()
    for index, word in words.items():
        near = extract(word, choices, scorer=OSA.distance, score_cutoff=2, limit=2)
        if len(near) == 1 and near[0][1] == 1 and re.sub(r"\d", "", word) != re.sub(r"\d", "", near[0][0]):
            yield KeyCause(index, "it may be mistyped", f"is a near miss of {shown(near[0][0])}")


def diagnose(match: Match, absent: KeyCounts, *, nothing_matches: bool) -> tuple[list[str], dict[str, str]]:
    """Return hints for the check, and for single keys by the `repr` of their tuple. No parent has the `absent` keys."""
    hints: list[str] = []
    by_key: dict[str, str] = {}

    def explain(parent: Parent) -> None:
        unfiltered = None
        if match.rule.parent_where is not None:
            unfiltered = Evidence(absent, parent.with_rows(parent.source.open(match.rule.parent_parts, numbered=False)))
        evidence = Evidence(absent, parent, unfiltered)
        if evidence.parent.is_empty():
            filtered = " after parent_where" if match.rule.parent_where is not None else ""
            hints.append(f"the parent {evidence.table} is empty{filtered}: it has no keys to match")
            return
        by_advice: dict[str, list[KeyCause]] = {}
        for explained in _causes_in_keys(evidence):
            by_advice.setdefault(explained.advice, []).append(explained)
            by_key.setdefault(repr(evidence.keys.row(explained.index)), explained.detail)
        hints.extend(_in_words(evidence, advice, found) for advice, found in by_advice.items())
        places = {each.index for found in by_advice.values() for each in found}
        hints.extend(_causes_in_tables(unfiltered or evidence, places, nothing_matches=nothing_matches))

    for parent in match.parents:
        # A hint must never change a verdict, so an error here only loses hints.
        with ignoring_errors():
            explain(parent)
    return hints, by_key


def _in_words(evidence: Evidence, advice: str, found: list[KeyCause]) -> str:
    rows = evidence.rows_in_words(sum(evidence.sample[ROWS][each.index] for each in found))
    example = f"{grouped(map(shown, evidence.keys.row(found[0].index)))} {found[0].detail}"
    others = f" (and {counted(len(found) - 1, 'more key')} like it)" if len(found) > 1 else ""
    return f"{rows}: {example}{others}; {advice}"


def _causes_in_tables(evidence: Evidence, explained: set[int], *, nothing_matches: bool) -> Iterator[str]:
    """Yield hints. `explained` holds the positions of the sampled keys that already have a cause."""
    if len(explained) == evidence.sample.height:
        return
    if evidence.keys.width > 1:
        yield from _unknown_parts(evidence, explained)
    elif nothing_matches and (other := _better_column(evidence)):
        yield other
    elif not explained and (stale := _stale_parent(evidence)):
        yield stale


def _is_among(keys: pl.Series, known: pl.Series) -> pl.Series:
    if keys.dtype != known.dtype:
        keys, known = keys.cast(pl.String), known.cast(pl.String)
    # The parent may be large, so the hash set is built from the sample.
    present = known.to_frame("key").lazy().filter(pl.col("key").is_in(keys.implode())).unique().collect()
    return keys.is_in(present.to_series().implode())


def _unknown_parts(evidence: Evidence, explained: set[int]) -> Iterator[str]:
    pairs = zip(evidence.keys.dtypes, evidence.parent.dtypes, strict=True)
    if not evidence.has_whole_parent or any(ours != theirs and not ours.is_integer() for ours, theirs in pairs):
        return
    sample = evidence.sample.filter(~pl.int_range(pl.len()).is_in(list(explained)))
    known = {name: _is_among(sample[name], evidence.parent[name]) for name in evidence.keys.columns}
    for name, is_known in known.items():
        if (unknown := sample.filter(~is_known)).height:
            rows = evidence.rows_in_words(int(unknown[ROWS].sum()))
            yield f"{rows}: the {name} part is unknown to {evidence.table}, such as {shown(unknown[name][0])}"
    if (combined := sample.filter(*known.values())).height:
        rows = evidence.rows_in_words(int(combined[ROWS].sum()))
        yield f"{rows}: each part is in {evidence.table}, but not in that combination"


def _better_column(evidence: Evidence) -> str | None:
    keys, counts = evidence.keys.to_series(), evidence.sample[ROWS]
    matched = {
        column.name: int(counts.filter(_is_among(keys, column)).sum())
        for column in evidence.bound.source.head(evidence.most_read)
        if column.name not in evidence.bound.labels
        # Small numbers, such as quantities, match by chance unless the column is a key itself.
        and (holds_text(column.dtype) or column.dtype.is_integer())
        and column.drop_nulls().n_unique() >= _CONVINCING_SHARE * column.count()
    }
    best = max(matched, key=matched.__getitem__, default=None)
    if best is None or matched[best] < _CONVINCING_SHARE * float(counts.sum()):
        return None
    return (
        f"nothing matches {evidence.table}.{evidence.bound.labels[0]}, but {evidence.table}.{best} would match "
        f"{evidence.rows_in_words(matched[best])}; should parent_on be {shown(best)}?"
    )


def _stale_parent(evidence: Evidence) -> str | None:
    absent = evidence.absent
    keys, known = absent.commonest.to_series(), evidence.parent.to_series()
    prefix = re.split(r"\d", keys[0])[0] if holds_text(keys.dtype) else ""
    ours = _in_sequence(keys, prefix)
    if ours is None or not evidence.has_whole_parent:
        return None
    lowest: Any = ours.min()
    # Most parents are ruled out by their last keys alone.
    for part in (known.tail(100), known):
        theirs = _in_sequence(part, prefix)
        if theirs is None or theirs.dtype != ours.dtype or lowest <= theirs.max():
            return None
    assert theirs is not None
    rows = counted(int(absent.commonest[ROWS].sum()), "row")
    which = (
        "every missing key" if absent.distinct == keys.len() else f"each of the {keys.len():,} commonest missing keys"
    )
    highest = shown(known[theirs.arg_max() or 0])
    return f"{rows}: {which} is above the highest in {evidence.table}, {highest}; that table may be out of date"


def _in_sequence(keys: pl.Series, prefix: str) -> pl.Series | None:
    """Return sortable values if the keys look like a sequence: numbers, times, or a prefix and a number."""
    if holds_text(keys.dtype):
        text = keys.cast(pl.String)
        if not text.str.starts_with(prefix).all():
            return None
        keys = text.str.strip_prefix(prefix)
    elif keys.dtype.is_temporal():
        return keys
    elif not keys.dtype.is_integer():
        return None
    numbers = keys.cast(pl.Int64, strict=False)
    return None if numbers.has_nulls() else numbers
