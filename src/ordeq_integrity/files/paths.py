"""Resolves a path to one file, to the files in a folder or pattern, or to a member of a zip or SQLite file."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ordeq_integrity.files import lake
from ordeq_integrity.files.content import UnreadableError, is_sqlite, members

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PARQUET_SUFFIXES = (".parquet", ".pq")
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".tbl")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
WILDCARD = re.compile(r"[*?]|\[.+?\]")
# Named one by one, as `_2026.csv` is data.
_NOT_DATA = re.compile(
    r"(\.|~\$|_started_|_committed_).*|.*\.crc|_SUCCESS|(_common)?_metadata|__MACOSX|Thumbs\.db|desktop\.ini"
)
_ICEBERG_METADATA = "metadata/[v0-9]*.metadata.json*"
# Tables whose files are not just their rows: the pattern that shows one, its name, and what to do instead.
_MANAGED_TABLES = (
    ("_delta_log/*", "a Delta table", "give the table's folder, {folder}"),
    (lake.VERSION_HINT, "an Iceberg table", "give the table's folder, {folder}"),
    # The newest metadata file may be left from a commit that failed. Only the catalog knows.
    (_ICEBERG_METADATA, "an Iceberg table", "give the file {folder}/metadata/*.metadata.json that its catalog names"),
    (".hoodie/*", "a Hudi table", "load it with the writer's own IO"),
    ("_spark_metadata/*", "a Spark stream's output", "load it with the writer's own IO"),
)


def suffix_of(path: Path | str) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def is_table_file(path: Path | str) -> bool:
    """Whether a file's name is that of a table. Hidden files and Excel's lock files are not tables."""
    known = _TEXT_SUFFIXES + JSON_SUFFIXES + PARQUET_SUFFIXES + _WORKBOOK_SUFFIXES
    return suffix_of(path) in known and not _NOT_DATA.fullmatch(Path(path).name)


def table_name(path: Path | str) -> str:
    """Name a table. `orders.csv.gz`, `orders_*.csv` and `orders/day=*/part-*.parquet` all give `orders`."""
    parts = Path(path).absolute().parts
    is_iceberg_metadata = parts[-1].endswith(lake.METADATA_SUFFIX) and parts[-2:-1] == ("metadata",)
    for part in reversed(parts[:-2] if is_iceberg_metadata else parts):
        name = Path(part.removesuffix(".gz").removesuffix(".zip")).stem
        if WILDCARD.search(name) and not Path(path).exists():
            name = re.sub(r"^part\b.*", "", WILDCARD.sub("", name).strip("_-. "))
        if name and "=" not in name:
            return name
    return ""


def tables_in(path: Path) -> list[Path]:
    """List the tables in a folder, a zip or a SQLite file, as paths for `Table`. A sub-folder is one table."""
    if path.is_dir() and not (lake.is_delta(path) or any(path.glob(_ICEBERG_METADATA))):
        return [table for entry in _entries(path) for table in _tables_of(entry)]
    return _tables_of(path)


def _tables_of(entry: Path) -> list[Path]:
    try:
        if is_container(entry):
            return [entry / name for name in members(entry) if is_sqlite(entry) or is_table_file(name)]
        return [entry] if any(map(is_table_file, _files_below(entry))) else []
    except (UnreadableError, OSError):
        return [entry]  # Loading it gives the cause.


def is_container(path: Path) -> bool:
    """Whether this is a file that holds tables by name."""
    return path.is_file() and (path.suffix.lower() == ".zip" or is_sqlite(path))


def parts_of(path: Path) -> list[Path] | None:
    """List the files of a folder or pattern. Return None if the path is neither."""
    root = next(place for place in (path, *path.parents) if place.exists())
    pattern = path.relative_to(root).as_posix()
    if not root.is_dir() or (root != path and not WILDCARD.search(pattern)):
        return None
    # Unlike `Path.glob`, this follows linked folders.
    matches = map(Path, glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    visible = (root / match for match in matches if not any(map(_NOT_DATA.fullmatch, match.parts)))
    files = sorted({file for match in visible for file in _files_below(match)})
    refuse_managed_tables([root, *files])
    for folder in {folder for file in files for folder in file.parents if folder.is_relative_to(root)}:
        if any(folder.glob("_temporary/*")):
            raise UnreadableError(
                f"{folder / '_temporary'} shows that a write is unfinished; wait for it, or run it again"
            )
    # Spark writes a text file of no bytes for a partition with no rows.
    files = [file for file in files if file.stat().st_size or suffix_of(file) in PARQUET_SUFFIXES]
    if not files:
        raise UnreadableError("the folder holds no data" if root == path else "the pattern matches no data")
    if other := next((file for file in files if suffix_of(file) != suffix_of(files[0])), None):
        raise UnreadableError(f"{files[0]} and {other} are of different kinds; choose with a pattern, such as *.csv")
    return files


def refuse_managed_tables(places: Iterable[Path]) -> None:
    """Refuse any path in a Delta, Iceberg or similar table, as its files still hold the rows that were deleted."""
    # Both as written and with links followed, since either may lead through the table's folder.
    spellings = (Path(spelling) for place in places for spelling in (os.path.normpath(place), place.resolve()))
    folders = {place if place.is_dir() else place.parent for place in spellings}
    for folder in sorted(folders.union(*(folder.parents for folder in folders))):
        for pattern, kind, advice in _MANAGED_TABLES:
            if any(folder.glob(pattern)):
                cause = f"{folder} is {kind}, whose files may hold deleted or unfinished rows"
                raise UnreadableError(f"{cause}; {advice.format(folder=folder)}")


def _files_below(path: Path) -> Iterator[Path]:
    # Not `rglob`, which silently skips linked and unreadable folders.
    if path.is_dir():
        for entry in _entries(path):
            yield from _files_below(entry)
    else:
        yield path


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not _NOT_DATA.fullmatch(entry.name))
