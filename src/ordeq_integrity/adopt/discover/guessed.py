"""Guesses single-column keys from the data alone. It pairs columns by name and values, then runs each pair's check."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import cache, cached_property

import polars as pl

from ordeq_integrity.adopt.discover.keys import DraftKey, LeftOut, Proposal, confirm, matched_share
from ordeq_integrity.adopt.discover.tables import Candidate, LoadedTable
from ordeq_integrity.adopt.plurals import is_plural, singulars, split_words
from ordeq_integrity.records import replace

Words = tuple[str, ...]

_KEY_WORDS = ("id", "key", "code", "cd", "no", "nr", "num", "number", "ref", "sk", "fk", "pk", "uuid", "guid")
# The key words that are safe to recognise without a separator, as in `custkey`.
_JOINED_KEY_WORD = re.compile(r"(.{2,}?)(uuid|guid|id|key|code|number|num|no)")
_NOT_KEYS = ("paid", "valid", "void", "grid", "acid", "casino", "piano", "hockey", "turkey")
# These say what kind of table it is, and nothing about what it holds.
_TABLE_KINDS = {"raw", "stg", "dim", "fct", "fact", "tbl", "ref", "lookup", "master", "data", "dataset", "table"}
_STAFF = {"rep", "representative", "agent", "manager", "mgr", "supervisor", "salesperson", "clerk", "by"}
_BUYERS = {"customer", "client", "buyer", "user"}
_USERS = _BUYERS | {"owner", "author", "creator", "assignee", "sender", "recipient", "by"}
# What a column may call the rows of such a table.
_ROLES = {"employee": _STAFF, "staff": _STAFF, "customer": _BUYERS, "client": _BUYERS, "user": _USERS}

_SAMPLE_ROWS = 1000
# A real key may have a few duplicates, which its check will then report.
_NEARLY_UNIQUE = 0.95
_FEWEST_ROWS_WITH_A_DUPLICATE = 8

_ROWS_ABOVE = {"parent", "manager", "mgr", "supervisor", "boss", "reports", "mother", "father", "mentor", "root"}
_ROWS_BESIDE = {"previous", "prev", "preceding", "next", "original", "reply", "referred", "referrer", "spouse"}
_AMOUNTS = {"total", "sum", "count", "n", "min", "minimum", "max", "maximum", "avg", "base", "is", "has", "per", "sort"}
# A few codes or labels may be in another table by chance.
_FEWEST_VALUES = 3


class Mention(IntEnum):
    """How fully a column's name spells a table's name."""

    NONE = 0
    ABBREVIATION = 1  # `cust_id` for `customers`
    LAST_WORDS = 2  # `status_id` for `order_status`
    WHOLE_NAME = 3  # `home_team_id` for `teams`
    ONLY_NAME = 4  # `team_id` for `teams`


@cache
def _words_of(name: str) -> Words:
    """Split a name into lower-case words: `ShipCustID`, `ship_cust_id` and `ship_custid` all give the same three."""
    *first, last = split_words(name) or [""]
    joined = None if last in _KEY_WORDS or last.endswith(_NOT_KEYS) else _JOINED_KEY_WORD.fullmatch(last)
    return (*first, *(joined.groups() if joined else [last]))


@cache
def _table_words(name: str) -> Words:
    """Return the words that say what a table holds: `order` and `lines` for `sales.stg_order_lines`."""
    words = split_words(name.rpartition(".")[2])
    return tuple([word for word in words if word not in _TABLE_KINDS] or words)


@cache
def mention(subject: Words, table: Words) -> Mention:
    """Return how fully the last words of a column's subject name a table."""
    endings = ["".join(subject[start:]) for start in range(len(subject))]
    for skipped in range(len(table)):
        for ending in endings:
            if singulars(ending) & singulars("".join(table[skipped:])):
                whole = Mention.ONLY_NAME if ending == endings[0] else Mention.WHOLE_NAME
                return Mention.LAST_WORDS if skipped else whole
    is_short = len(table) == 1 and any(_abbreviates(ending, table[0]) for ending in endings)
    return Mention.ABBREVIATION if is_short else Mention.NONE


def _names_role(subject: Words, table: Words) -> bool:
    """Return True if the subject is another word for the table's rows, as `support_rep` is for `employees`."""
    return bool(subject and table) and any(subject[-1] in _ROLES.get(kind, ()) for kind in singulars(table[-1]))


def _abbreviates(short: str, word: str) -> bool:
    """Return True for a word's start (`cust`), or for its start and some of its later consonants (`dept`)."""
    if not 3 <= len(short) <= 4 or short[:2] != word[:2]:
        return False
    letters = iter(word)
    return word.startswith(short) or (not re.search("[aeiou]", short[2:]) and all(each in letters for each in short))


@dataclass(frozen=True, eq=False)
class Profile:
    table: Candidate
    data: LoadedTable
    name: str
    # The name's words, without a prefix that all of the table's columns have.
    words: Words
    distinct: int
    is_unique: bool
    is_integer: bool
    # The values of some of its rows, as text.
    sample: pl.Series
    # Whether it identifies the table's rows.
    is_primary: bool = False

    @cached_property
    def is_named_as_key(self) -> bool:
        """Return True for `customer_id`, `customer_id_2` and `id_customer`, but not for `number_of_buses`."""
        named = [word for word in self.words if not word.isdigit()] or [""]
        return named[-1] in _KEY_WORDS or not {"id", "fk"}.isdisjoint(named)

    @cached_property
    def subject(self) -> Words:
        """Return what the column is about: `team` for `team_id`, `id_team`, `team_id_home` and `team_of_winner`."""
        end = next((place for place, word in enumerate(self.words) if place and word in ("id", "of")), None)
        return tuple(word for word in self.words[:end] if word not in _KEY_WORDS and not word.isdigit())

    @cached_property
    def names_own_table(self) -> bool:
        """Return True if it is named after its own table, as `id` and `order_id` are in `orders`."""
        return not self.subject or self.mentions(self.table) > Mention.NONE

    def mentions(self, table: Candidate) -> Mention:
        return mention(self.subject, _table_words(table.aliases[0]))

    def all_values(self) -> pl.Series:
        """Read the whole column's distinct values, as text."""
        return _as_key_text(self.data.values(self.name))


def columns_of(table: Candidate, data: LoadedTable) -> list[Profile]:
    """Return the columns that could hold a key, with the table's own key marked."""
    words = [_words_of(name) for name in data.first_rows.columns]
    if len(words) > 1 and all(len(each) > 1 and each[0] == words[0][0] for each in words) and len(words[0][0]) <= 2:
        words = [each[1:] for each in words]
    rows = data.first_rows.height
    columns = []
    for series, its_words in zip(data.first_rows, words, strict=True):
        # Polars would take a name such as `*` for a selector.
        text = _as_key_text(series.alias("value"))
        sample, distinct = text.sample(min(_SAMPLE_ROWS, text.len()), seed=0), text.n_unique()
        # Skip measurements and empty columns.
        if sample.str.contains(r"^-?\d*\.\d+$").sum() < sample.len() / 2:
            is_unique = distinct >= min(_NEARLY_UNIQUE * rows, max(rows - 1, _FEWEST_ROWS_WITH_A_DUPLICATE))
            is_integer = sample.str.contains(r"^-?\d+$").sum() >= sample.len() / 2
            columns.append(Profile(table, data, series.name, its_words, distinct, is_unique, is_integer, sample))
    primary = max((column for column in columns if column.is_unique), key=_primary_key_score, default=None)
    return [replace(column, is_primary=True) if column is primary else column for column in columns]


def _primary_key_score(column: Profile) -> int:
    """Score a column as the primary key. Prefer `id` or `order_id` in `orders`. In a tie, the first column wins."""
    if column.words in (("id",), ("key",), ("uuid",), ("pk",)):
        return Mention.ONLY_NAME
    return column.mentions(column.table) if column.is_named_as_key else Mention.NONE


def _as_key_text(series: pl.Series) -> pl.Series:
    """Return the values that are not null as text, or no values if a key cannot have their type."""
    values = series.drop_nulls()
    if values.dtype.is_float() or values.dtype.is_decimal():
        values = values.drop_nans() if values.dtype.is_float() else values
        values = values.cast(pl.Int128, strict=False).drop_nulls() if (values % 1 == 0).all() else values
    is_key_type = values.dtype.is_integer() or values.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Date)
    return values.cast(pl.String) if is_key_type else pl.Series(dtype=pl.String)


class Clue(Enum):
    """A reason, as text, with the fraction of child rows that must match. The strongest clue comes first."""

    NAMES_TABLE = "the name points to the parent table", 0.5
    SAME_NAME = "the names agree", 0.5
    NAMES_PART = "the name points to the parent table, in short", 0.9
    ROLE = "the name is a word for the parent's rows", 0.95
    OTHER_ROW = "the name points to another row of the table", 0.85
    VALUES = "the values alone suggest it", 0.85

    def __init__(self, wording: str, share_needed: float) -> None:
        self.wording = wording
        self.share_needed = share_needed


def _clue_for(child: Profile, parent: Profile) -> Clue | None:
    """Return the strongest reason to compare a column with a unique column, if there is one."""
    if child.table is parent.table:
        clue = Clue.OTHER_ROW if parent.is_primary and _names_other_row(child) else None
    else:
        clue = _from_names(child, parent)
    # Integers match each other by chance, even sparse ones, so they always need a name as well.
    is_text = not child.is_integer and not parent.is_integer
    if not clue and is_text and parent.is_primary and not child.is_unique and child.distinct >= _FEWEST_VALUES:
        return Clue.VALUES
    return clue


def _from_names(child: Profile, parent: Profile) -> Clue | None:
    mention = child.mentions(parent.table)
    same_ending = "".join(child.words).endswith("".join(parent.words))
    could_be_meant = parent.is_primary or same_ending or not child.is_integer
    if mention >= Mention.WHOLE_NAME and _may_refer(child) and could_be_meant:
        return Clue.NAMES_TABLE
    if _names_agree(child, parent):
        return Clue.SAME_NAME
    if not parent.is_primary:
        return None
    if mention and parent.names_own_table and (child.is_named_as_key or not child.is_integer):
        return Clue.NAMES_PART
    # `home_team` is a team, but `total_order` is an amount.
    is_kind = len(child.subject) == 2 and child.subject[0] not in _AMOUNTS and not is_plural(child.subject[1])
    if mention >= Mention.WHOLE_NAME and is_kind:
        return Clue.NAMES_PART
    return Clue.ROLE if _has_role(child, parent.table.name) else None


def _names_agree(child: Profile, parent: Profile) -> bool:
    if not parent.subject:
        return False
    if parent.is_primary and (parent.is_named_as_key or not parent.is_integer):
        same_ending = child.words[-len(parent.words) :] == parent.words
        return _may_refer(child) and (same_ending or child.subject == parent.subject)
    # In a small table, any column may be unique by chance.
    is_first = parent.name == parent.data.first_rows.columns[0]
    return child.words == parent.words and (is_first or (parent.is_named_as_key and parent.names_own_table))


def _names_other_row(column: Profile) -> bool:
    """Return True for `manager`, `reports_to` and `previous_visit_id`, which refer to their own table."""
    if _has_role(column, column.table.name):
        return True
    if not (_ROWS_ABOVE | _ROWS_BESIDE).isdisjoint(column.subject):
        return _may_refer(column)
    # A second unique column is more likely the same row's key again.
    return column.is_named_as_key and not column.is_unique and column.mentions(column.table) == Mention.WHOLE_NAME


def _has_role(column: Profile, table: str) -> bool:
    return _may_refer(column) and not column.is_primary and _names_role(column.subject, _table_words(table))


def _may_refer(column: Profile) -> bool:
    """Return True for `school` and `parent_id`, and False for counts such as `years_in_school` and `orders`."""
    is_one_thing = len(column.subject) == 1 and not is_plural(column.subject[0])
    return column.is_named_as_key or not column.is_integer or is_one_thing or column.words[-1] in ("to", "by")


@dataclass(frozen=True)
class Pair:
    child: Profile
    parent: Profile
    clue: Clue
    matched_share: float

    @cached_property
    def rank(self) -> tuple[float, ...]:
        """Score the pair. Of one child's possible parents, the one with the highest score is chosen."""
        child, parent = self.child, self.parent
        # `skill_id` in `warrior_ranks` refers to `warrior_skills` rather than to `skills` or `horse_skills`.
        context = {each for word in (*child.subject, *_table_words(child.table.name)) for each in singulars(word)}
        fit = sum(1 if context & singulars(word) else -1 for word in _table_words(parent.table.name))
        return (
            child.mentions(parent.table) >= Mention.LAST_WORDS,
            fit if child.mentions(parent.table) >= Mention.LAST_WORDS else 0,
            -list(Clue).index(self.clue),
            child.words == parent.words,
            parent.names_own_table,
            self.matched_share,
            parent.is_primary,
            parent.distinct,
        )


def _likely_pairs(columns: Sequence[Profile], tables: Sequence[Candidate], show: Callable[[str], None]) -> list[Pair]:
    """Return at most one pair for each column as a child."""
    fullest_mentions = {column: max(map(column.mentions, tables)) for column in columns}
    best: dict[Profile, Pair] = {}
    for parent in columns:
        # A summary such as `revenue_by_store` has unique stores, but it is not their parent table.
        if parent.is_unique and {"by", "per"}.isdisjoint(_table_words(parent.table.name)[1:-1]):
            show(f"Looking for references to {parent.table.name}.{parent.name}")
            for pair in _pairs(parent, fullest_mentions):
                best[pair.child] = max(best.get(pair.child, pair), pair, key=lambda each: each.rank)
    pairs = [best[child] for child in columns if child in best and not _is_reversed(best[child], best)]
    # `team_code` beside `team_id` is a copy of one of the team's columns, not a second key.
    targets: dict[object, Profile] = {}
    for pair in sorted(pairs, key=lambda pair: not pair.parent.is_primary):
        targets.setdefault((pair.child.table, pair.child.subject, pair.parent.table), pair.parent)
    return [pair for pair in pairs if pair.parent is targets[pair.child.table, pair.child.subject, pair.parent.table]]


def _pairs(parent: Profile, fullest_mentions: dict[Profile, Mention]) -> Iterator[Pair]:
    clues = {
        child: clue
        for child, fullest in fullest_mentions.items()
        if child is not parent
        and (clue := _clue_for(child, parent))
        and not _names_another_table(child, parent, clue, fullest)
    }
    if not clues:
        return
    values = parent.all_values()
    held = values.filter(values.is_in(pl.concat(child.sample for child in clues).implode())).implode()
    for child, clue in clues.items():
        share = child.sample.filter(child.sample.is_in(held)).len() / child.sample.len()
        if share >= clue.share_needed:
            yield Pair(child, parent, clue, share)


def _names_another_table(child: Profile, parent: Profile, clue: Clue, fullest_mention: Mention) -> bool:
    """Return True if the child is named after another table. `store_id` can only refer to `stores`, even if empty."""
    if clue is Clue.OTHER_ROW or (child.words == parent.words and parent.names_own_table):
        return False
    return child.is_named_as_key and fullest_mention >= Mention.WHOLE_NAME > child.mentions(parent.table)


def _is_reversed(pair: Pair, best: dict[Profile, Pair]) -> bool:
    """Return True if the child is its table's own key, or if the two columns fit better the other way round."""
    child = pair.child
    if child.is_primary and child.names_own_table and child.mentions(child.table) >= child.mentions(pair.parent.table):
        return True
    back = best.get(pair.parent)
    if back is None or back.parent is not child:
        return False
    return (back.rank, back.child.table.name, back.child.name) > (pair.rank, child.table.name, child.name)


def guessed_keys(tables: Sequence[Candidate], show: Callable[[str], None]) -> Iterator[Proposal | LeftOut]:
    """Yield the keys that the tables' names and values suggest, and the tables that could not be read."""
    columns: list[Profile] = []
    for table in tables:
        show(f"Reading {table.name}")
        if isinstance(table.data, LoadedTable):
            columns += columns_of(table, table.data)
        else:
            yield LeftOut(table.name, table.data)
        if table.seems_to_lack_header():
            why = "it was taken as column names, but looks like data; if the files have no header, pass --no-header"
            yield LeftOut(f"the first row of {table.name}", why)
    pairs = _likely_pairs(columns, tables, show)
    show("Checking the candidates")
    for pair in pairs:
        key = DraftKey(pair.child.table, pair.parent.table, (pair.child.name,), (pair.parent.name,), pair.clue.wording)
        proposal = confirm(key)
        if isinstance(proposal, LeftOut) or _holds_on_all_rows(pair, proposal):
            yield proposal


def _holds_on_all_rows(pair: Pair, proposal: Proposal) -> bool:
    few_repeats = proposal.result.duplicate_parent_keys <= 1 + pair.parent.distinct / 10
    return few_repeats and matched_share(proposal.result) >= pair.clue.share_needed
