"""Resolves a path to one file, to the files in a folder or pattern, or to a table in a container."""

import fnmatch
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ordeq_integrity.files.containers import MAGIC_BYTES, Kind, kind_of, members, on_disk
from ordeq_integrity.files.content import UnreadableError, stream
from ordeq_integrity.files.names import ICEBERG_METADATA, NOT_DATA, PARQUET_SUFFIXES, is_table_file, suffix_of
from ordeq_integrity.files.stores import Store, Version, locate, name_in

VERSION_HINT = "version-hint.text"
DELTA_LOG = "_delta_log"
# Tables whose files are not just their rows: the subfolder and the file in it that show one, and what to do instead.
_MANAGED_TABLES = (
    (DELTA_LOG, ".*", "a Delta table", "give the table's folder, {folder}"),
    ("metadata", VERSION_HINT, "an Iceberg table", "give the table's folder, {folder}"),
    # The newest metadata file may be left from a commit that failed. Only the catalog knows.
    (
        "metadata",
        ICEBERG_METADATA,
        "an Iceberg table",
        "give the file {folder}/metadata/*.metadata.json that its catalog names",
    ),
    (".hoodie", ".*", "a Hudi table", "load it with the writer's own IO"),
    ("_spark_metadata", ".*", "a Spark stream's output", "load it with the writer's own IO"),
)
# Databricks puts the number of the job in the name of each file that the job writes.
_JOB_OF_FILE = re.compile(r".*-tid-(\d+)-.*")


def tables_in(place: Path | str) -> list[str]:
    """List the tables in a folder or a container, as paths for `Table`. A sub-folder is one table."""
    store, path = locate(place)
    if store.is_folder(path) and not _managed_table(store, path):
        found = [table for entry in _entries(store, path) for table in _tables_of(store, entry)]
    elif store.is_folder(path) or store.version_of(path):
        found = _tables_of(store, path)
    else:
        found = []
    given = path if store.is_remote else Path(place).as_posix()
    return [(given + table.removeprefix(path)).removeprefix("./") for table in found]


def _tables_of(store: Store, entry: str) -> list[str]:
    try:
        if not store.is_folder(entry) and (kind := container_at(store, entry)):
            with on_disk(store.content(entry)) as file:
                return [f"{entry}/{name}" for name in tables_in_container(file, kind)]
        return [entry] if any(map(is_table_file, _files_below(store, entry, store.is_folder(entry)))) else []
    except (UnreadableError, OSError):
        return [entry]  # Loading it gives the cause.


def container_at(store: Store, file: str) -> Kind | None:
    return kind_of(file, store.head(file, MAGIC_BYTES))


def tables_in_container(file: Path, kind: Kind) -> list[str]:
    return [name for name in members(file, kind) if kind != "zip" or is_table_file(name)]


def split_at_existing(store: Store, path: str) -> tuple[str, str]:
    """Return the longest start of the path that is a file or a folder, and the rest."""
    places = (path, *store.folders_above(path))
    # Folders first: access to `orders/*` in a bucket does not allow a request for the object `orders`.
    root = next(place for place in places if store.is_folder(place) or store.version_of(place))
    return root, path.removeprefix(root).lstrip("/")


def parts_of(store: Store, root: str, pattern: str) -> dict[str, Version]:
    """List the files in the folder `root` that match the pattern. Without a pattern, list all."""
    files = sorted(set(_matches(store, root, pattern.split("/") if pattern else [])), key=lambda file: file.split("/"))
    refuse_managed_tables(store, root, files)
    left_out: set[str] = set()
    for folder in _with_folders_above(store, files):
        if folder.startswith(root):
            _refuse_unfinished_write(store, folder)
            left_out.update(_uncommitted_files(store, folder))
    parts = {}
    for file, version in store.versions_of([file for file in files if file not in left_out]).items():
        if version is None:
            raise UnreadableError(f"cannot be read: {file} is a broken link, or has just been deleted")
        # Spark writes a text file of no bytes for a partition with no rows.
        if version.size or suffix_of(file) in PARQUET_SUFFIXES:
            parts[file] = version
    if not parts:
        raise UnreadableError("the pattern matches no data" if pattern else "the folder holds no data")
    first, suffix = next((file, suffix_of(file)) for file in parts)
    if other := next((file for file in parts if suffix_of(file) != suffix), None):
        raise UnreadableError(f"{first} and {other} are of different kinds; choose with a pattern, such as *.csv")
    return parts


def _matches(store: Store, folder: str, pattern: Sequence[str]) -> Iterator[str]:
    if not pattern:
        yield from _files_below(store, folder, is_folder=True)
        return
    first, *rest = pattern
    if first == "**":
        yield from _matches(store, folder, rest)
    matches = re.compile(fnmatch.translate(first)).match
    for name, is_folder in store.names_in(folder).items():
        if not matches(name) or NOT_DATA.fullmatch(name):
            continue
        if is_folder:
            yield from _matches(store, name_in(folder, name), pattern if first == "**" else rest)
        elif not rest:
            yield name_in(folder, name)


def _files_below(store: Store, path: str, is_folder: bool) -> Iterator[str]:
    if not is_folder:
        yield path
        return
    for name, is_subfolder in store.names_in(path).items():
        if not NOT_DATA.fullmatch(name):
            yield from _files_below(store, name_in(path, name), is_subfolder)


def _entries(store: Store, folder: str) -> list[str]:
    return sorted(name_in(folder, name) for name in store.names_in(folder) if not NOT_DATA.fullmatch(name))


def _with_folders_above(store: Store, files: Collection[str]) -> list[str]:
    """List each folder that holds one of the files, at any depth."""
    one_in_each = {file.rpartition("/")[0]: file for file in files}.values()
    return sorted({folder for file in one_in_each for folder in store.folders_above(file)})


def _refuse_unfinished_write(store: Store, folder: str) -> None:
    if store.names_in(folder).get("_temporary") and store.names_in(temporary := name_in(folder, "_temporary")):
        raise UnreadableError(f"{temporary} shows that a write is unfinished; wait for it, or run it again")


def _uncommitted_files(store: Store, folder: str) -> Iterator[str]:
    """Yield the files that Databricks has left from a job that failed, or that a later job has overwritten."""
    names = store.names_in(folder)
    jobs = {name.rpartition("_")[2] for name in names if name.startswith(("_started_", "_committed_"))}
    added, removed = set(), set()
    for marker in (name for name in names if name.startswith("_committed_")):
        with stream(store.content(name_in(folder, marker))) as file:
            commit = json.loads(file.read() or "{}")
        added.update(commit.get("added", ()))
        removed.update(commit.get("removed", ()))
    for name in names if jobs else ():
        job = _JOB_OF_FILE.fullmatch(name)
        if name in removed or (job and job[1] in jobs and name not in added):
            yield name_in(folder, name)


def refuse_managed_tables(store: Store, root: str, files: Collection[str]) -> None:
    """Refuse any file in a Delta, Iceberg or similar table, as its files still hold the rows that were deleted."""
    places = [name_in(root, "any"), *files] if store.is_folder(root) else list(files)
    if not store.is_remote:
        # Both as written and with links followed, since either may lead through the table's folder.
        links = [place for place in places if os.path.islink(place)]  # noqa: PTH114
        places = [*{place.rpartition("/")[0]: place for place in places}.values(), *links]
        places = [
            Path(each).as_posix() for place in places for each in (os.path.normpath(place), os.path.realpath(place))
        ]
    for folder in _with_folders_above(store, places):
        # A user may have access to a table's folder, but not to those above it.
        with suppress(*(() if folder.startswith(root) else (PermissionError,))):
            if cause := _managed_table(store, folder):
                raise UnreadableError(cause)


def _managed_table(store: Store, folder: str) -> str | None:
    """If the folder is such a table, say why its files cannot simply be read."""
    for subfolder, marker, kind, advice in _MANAGED_TABLES:
        place = name_in(folder, subfolder)
        if store.is_folder(place) and any(re.fullmatch(marker, name) for name in store.names_in(place)):
            return (
                f"{folder} is {kind}, whose files may hold deleted or unfinished rows; {advice.format(folder=folder)}"
            )
    return None
