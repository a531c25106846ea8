"""The storage that holds a results folder: its interface, and its implementation on a disk."""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ordeq_integrity.result.fields import Location

T = TypeVar("T")
R = TypeVar("R")

STATE = "state"
# Results that are not in `history.db` yet.
NEW_RESULTS = f"{STATE}/new-results"

_LOCK_WAIT_SECONDS = 30
_PARTIAL = ".partial"
_LONGEST_WRITE_SECONDS = 24 * 3600
_RETRY_PAUSES = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 1)


class LeaseTakenError(Exception):
    """Another run holds the lease."""


class Lease:
    """A lock that a run holds for a long time."""

    def confirm(self) -> None:
        """Raise an error if another run may have taken the lease. On a disk, that cannot happen."""


class Files(Protocol):
    """Each file is written completely or not at all. Names are relative, with `/` between their parts."""

    # True where each call is a request over the network.
    is_remote: bool

    def locate(self, name: str) -> Location: ...

    def exists(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes | None:
        """Return None if the file certainly does not exist. Any other problem raises an error."""

    def revision(self, name: str) -> object:
        """Return a value that changes whenever the file changes."""

    def names_in(self, folder: str) -> list[str]:
        """Return the sorted names of the files and folders directly in a folder."""

    def writing(self, name: str) -> AbstractContextManager[Any]:
        """Yield a target that Polars can write to."""

    def write(self, name: str, content: bytes) -> None: ...

    def update(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        """Atomically replace a file's content by `change(content)`. After a conflict, `change` is called again."""

    def lease(self, name: str) -> AbstractContextManager[Lease]:
        """Take a lease. Raise `LeaseTakenError` if a process that is still alive holds it."""

    def polars_options(self) -> dict[str, Any]:
        """Return the options that Polars needs to scan a file here."""

    def hide_credentials(self, scan: Any) -> Any:
        """Wrap a Polars scan of a file here, so that its errors contain no credentials."""

    def copy(self, name: str, to: str) -> None: ...

    def delete(self, name: str) -> None:
        """Delete a file, or a folder with everything in it."""

    def delete_files(self, names: Sequence[str]) -> None:
        """Delete those of these files that exist, in as few requests as possible."""

    def delete_partial_files(self, folder: str) -> None:
        """Delete the partial files that killed runs left in a folder."""

    def database(self, name: str, *, write: bool) -> AbstractContextManager[sqlite3.Connection]:
        """Open a SQLite file. A missing file is created only if `write` is true."""


def concurrently(files: Files, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Make one request for each item, several at a time. On a disk, threads would take longer than the requests."""
    if len(items) <= 1 or not files.is_remote:
        return list(map(request, items))
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(request, items))


class Disk:
    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root = root

    def locate(self, name: str) -> Location:
        return self.root / name

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.root / name).read_bytes()
        return None

    def revision(self, name: str) -> object:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = (self.root / name).stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def names_in(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return sorted(path.name for path in (self.root / folder).iterdir())
        return []

    @contextmanager
    def writing(self, name: str) -> Iterator[Any]:
        with replacing(self.root / name, self.root) as partial:
            yield partial

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as partial:
            partial.write_bytes(content)

    def update(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        with self._lock(f"{name}.lock", _LOCK_WAIT_SECONDS):
            before = self.read(name)
            if (content := change(before)) == before:
                return
            with self.writing(name) as partial, partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def lease(self, name: str) -> Iterator[Lease]:
        try:
            lock = self._lock(name, 0).acquire()
        except TimeoutError:
            raise LeaseTakenError from None
        with lock:
            yield Lease()

    def _lock(self, name: str, seconds: float) -> Any:
        """Return a file lock. The operating system releases it when its process dies."""
        from filelock import FileLock

        return FileLock(self.root / name, timeout=seconds, thread_local=False)

    def polars_options(self) -> dict[str, Any]:
        return {}

    def hide_credentials(self, scan: Any) -> Any:
        return scan

    def copy(self, name: str, to: str) -> None:
        with self.writing(to) as partial:
            shutil.copyfile(self.root / name, partial)

    def delete(self, name: str) -> None:
        if (path := self.root / name).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()

    def delete_files(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                _retry_while_open((self.root / name).unlink, self.root / name)

    def delete_partial_files(self, folder: str) -> None:
        for path in (self.root / folder).glob(f".*{_PARTIAL}"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _LONGEST_WRITE_SECONDS:
                    path.unlink()

    @contextmanager
    def database(self, name: str, *, write: bool) -> Iterator[sqlite3.Connection]:
        if write:
            self.root.mkdir(parents=True, exist_ok=True)
        # Never open it read-only: after a run was killed, the first reader must roll back its journal.
        path = self.root / name if write or self.exists(name) else ":memory:"
        with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)) as database:
            yield database


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary file to write, in `scratch` or beside `path`. It then replaces `path` atomically."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = (scratch or path.parent) / f".{os.urandom(8).hex()}{_PARTIAL}"
    try:
        yield partial
        _retry_while_open(lambda: partial.replace(path), path)
    finally:
        partial.unlink(missing_ok=True)


def _retry_while_open(action: Callable[[], object], path: Path) -> None:
    """Retry on Windows, where a file cannot be replaced or deleted while another program has it open."""
    for pause in (*_RETRY_PAUSES, 0):
        with suppress(PermissionError):
            action()
            return
        time.sleep(pause)
    raise PermissionError(f"{path} is open in another program, or is read-only; close it, or check its permissions")
