"""Where a table's files are: on a disk or in a bucket. Paths are text with forward slashes."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ordeq_integrity.files.content import Content, head
from ordeq_integrity.files.names import bucket_url
from ordeq_integrity.text import cause_of

if TYPE_CHECKING:
    import polars as pl


class Version(NamedTuple):
    """What shows that a file is unchanged."""

    size: int
    # The inode of a local file, the ETag of an object, or what a table's log says about the file.
    tag: str
    # Only a local file has these times.
    modified_ns: int = 0
    changed_ns: int = 0


# For what has no version, such as a pipe. A file that has changed too recently is never cached.
NEVER_SETTLED = Version(1, "", changed_ns=2**63 - 1)


def locate(place: str | os.PathLike[str]) -> tuple[Store, str]:
    """Return the store of a path or a URL, and the full path."""
    if (url := bucket_url(os.fspath(place), "a table")) is None:
        return Store(), Path(place).expanduser().absolute().as_posix()
    from ordeq_integrity.files.bucket_client import BucketStore

    return BucketStore(url), url


def name_in(folder: str, name: str) -> str:
    return f"{folder.removesuffix('/')}/{name}"


class Store:
    """The local disk. `BucketStore` has the same methods. Each folder is listed only once."""

    is_remote = False
    root = ""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, bool]] = {}

    def anew(self) -> Store:
        """Return the same store, without what has been listed."""
        return Store()

    def folders_above(self, path: str) -> list[str]:
        """List the folders that hold the path, the nearest first."""
        folders = []
        while "/" in path.strip("/") or (path.startswith("/") and path != "/"):
            path = path.rpartition("/")[0] or "/"
            folders.append(path)
        return folders

    def names_in(self, folder: str) -> Mapping[str, bool]:
        """Return whether each name in a folder is itself a folder. Links are followed."""
        if folder not in self._names:
            with os.scandir(name_in(folder, "")) as entries:
                self._names[folder] = {entry.name: entry.is_dir() for entry in entries}
        return self._names[folder]

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)  # noqa: PTH112

    def version_of(self, path: str) -> Version | None:
        """Return None for a folder, and for a file that does not exist."""
        try:
            status = os.stat(path)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None if stat.S_ISDIR(status.st_mode) else NEVER_SETTLED
        return Version(status.st_size, str(status.st_ino), status.st_mtime_ns, status.st_ctime_ns)

    def versions_of(self, paths: Collection[str]) -> dict[str, Version | None]:
        return {path: self.version_of(path) for path in paths}

    def content(self, path: str) -> Content:
        # A pipe can be read only once.
        return Path(path) if Path(path).is_file() else Path(path).read_bytes()

    def head(self, path: str, length: int) -> bytes:
        return head(Path(path), length) if Path(path).is_file() else b""

    @property
    def storage_options(self) -> dict[str, str] | None:
        """The settings with which another library reaches this store."""
        return None

    @property
    def scan_options(self) -> dict[str, Any]:
        """The options with which Polars reads from this store."""
        return {}

    def guarded(self, scan: pl.LazyFrame) -> pl.LazyFrame:
        """Return the scan in a form whose errors hold no credentials."""
        return scan

    def cause_of(self, error: BaseException) -> str:
        return cause_of(error)
