"""Keys that a team has already stated elsewhere. A source is parsed, and nothing in it is run or downloaded."""

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from ordeq_integrity.discover.keys import LeftOut, Proposal
from ordeq_integrity.discover.stated.model import StatedKey
from ordeq_integrity.discover.tables import Candidate
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.source import is_sqlite


def stated_keys(source: Path, tables: Sequence[Candidate], show: Callable[[str], None]) -> list[Proposal | LeftOut]:
    """Each key that `source` states, as a proposal among `tables` or with the reason why it is none."""
    if not (find_spec("sqlglot") and find_spec("yaml")):
        raise DeclarationError("--from needs the extra `discover`: pip install 'ordeq-integrity[discover]'")
    from ordeq_integrity.discover.stated.placing import placed

    show(f"Reading {source}")
    stated = list(_read(source))
    if not stated:
        raise DeclarationError(f"{source} states no foreign key; without --from, keys are proposed from the data")
    show("Checking the keys")
    keys = [each for each in stated if isinstance(each, StatedKey)]
    return [*placed(keys, tables, f"stated in {source}"), *(each for each in stated if isinstance(each, LeftOut))]


def _read(source: Path) -> Iterable[StatedKey | LeftOut]:
    from ordeq_integrity.discover.stated import dbt, dbt_files, frictionless, sql, sqlite

    if (source / "datapackage.json").is_file():
        source /= "datapackage.json"
    if source.is_dir():
        return dbt.keys_in(source)
    if not source.is_file():
        raise DeclarationError(f"there is no file or folder {source}")
    if source.suffix.lower() == ".json":
        return frictionless.keys_in(source)
    if source.suffix.lower() in dbt_files.SUFFIXES:
        return dbt.keys_in(source)
    return sqlite.keys_in(source) if is_sqlite(source) else sql.keys_in(source)
