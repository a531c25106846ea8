"""The results folder: where it is, the names of its files, and the typed JSON records in them."""

import json
import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.names import bucket_url
from ordeq_integrity.identity.partition import partition_from_text
from ordeq_integrity.result.fields import Location
from ordeq_integrity.store.files import STATE, Disk, Files

OUT_SETTING = "ORDEQ_INTEGRITY_OUT"
DEFAULT_FOLDER = "integrity-results"

RUNS = "runs"
LATEST_RESULTS = "results.json"
HISTORY = "history.db"
REPORT = "report.html"
BACKLOG = "backlog"
API_KEYS = f"{STATE}/api-keys.json"
STORED_CHECKS = f"{STATE}/stored-checks.json"
KEYS = f"{STATE}/orphan-keys"
CLEAN_FILES = f"{STATE}/clean-files"
PARENT_KEYS = f"{STATE}/parent-keys"
# Exists once a check has been stored, so that a run notices when the stored checks are lost.
STORED_CHECKS_MARKER = "has-stored-checks"
# Exists once the run index has been written, so that a run notices when the index is lost.
RUN_INDEX_MARKER = "has-run-index"
# A folder in each run, with all orphan keys of the checks that have `known=`. The command `accept` reads it.
ACCEPTABLE = "keys"
KINDS_OF_ROWS = ("orphans", "duplicates", "cardinality")

# Not `*`, because the user may keep other files in the folder. Add new names at the end.
_IGNORED = (
    *(".gitignore", ".*.partial", LATEST_RESULTS, REPORT, f"{HISTORY}*", STORED_CHECKS_MARKER, *KINDS_OF_ROWS),
    *(f"{RUNS}/*Z-*", f"{RUNS}/latest", BACKLOG, STATE, RUN_INDEX_MARKER),
)
_LONGEST_FILE_NAME = 200

OutputDir = str | os.PathLike[str] | None

T = TypeVar("T")
Document = dict[str, Any]


class ResultsFolder:
    def __init__(self, place: OutputDir = None, *, is_default: bool = False) -> None:
        # True if neither the user's argument nor the setting named the folder.
        self.is_default = is_default or (place is None and not os.environ.get(OUT_SETTING))
        place = os.fspath(place if place is not None else os.environ.get(OUT_SETTING) or DEFAULT_FOLDER)
        self.files = _files_at(place)
        # True once the folder is known to have the current format.
        self.is_upgraded = False

    @property
    def location(self) -> Location:
        return self.files.locate("")

    @cached_property
    def as_option(self) -> list[str]:
        """The `--out` that a command needs to find this folder."""
        return [] if self.location == Path(DEFAULT_FOLDER).absolute() else ["--out", str(self.location)]

    def exists(self) -> bool:
        """Return whether the folder exists. In a bucket, a folder exists once it holds a file."""
        return self.files.root.is_dir() if isinstance(self.files, Disk) else bool(self.files.names_in(""))

    def hide_from_git(self) -> None:
        if not isinstance(self.files, Disk):
            return
        wanted, present = "".join(f"/{name}\n" for name in _IGNORED).encode(), self.files.read(".gitignore")
        # An older version wrote a shorter list. Any other content is the user's own.
        if present is None or (present and present != wanted and wanted.startswith(present)):
            self.files.write(".gitignore", wanted)


def _files_at(place: str) -> Files:
    if (url := bucket_url(place, "the results folder")) is None:
        return Disk(Path(place).expanduser().absolute())
    from ordeq_integrity.store.bucket import Bucket

    return Bucket(url)


def rows_file(kind: str, name: str, parent: int = 0) -> str:
    """Return the name of a file of rows, relative to its run's folder. The latest copy has the same name."""
    return f"{kind}/{file_name(name)}{f'~{parent + 1}' if parent else ''}.csv"


def check_file(directory: str, check_name: str) -> str:
    """Return a check's state file. The name is hashed, as some file systems ignore case."""
    return f"{directory}/{digest(check_name)}.json"


def digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def in_run(run_id: str, name: str) -> str:
    return f"{RUNS}/{run_id}/{name}"


def file_name(name: str) -> str:
    """Escape a check's name, so that it is one safe part of a path. Different names stay different."""
    escaped = re.sub(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|%~]', lambda found: f"%{ord(found[0]):02X}", name)
    if len(escaped.encode()) <= _LONGEST_FILE_NAME:
        return escaped
    return f"{escaped[:40]}%{sha256(name.encode()).hexdigest()[:16]}"


class DamagedFileError(DeclarationError, OSError):
    """A stored file is damaged, or was written by a newer version."""


def decode(
    kind: type[T],
    content: bytes | str,
    place: Location,
    *,
    version: int | None = 1,
    advice: str = "",
    upgrade: Callable[[Document], Document] | None = None,
) -> T:
    """Read a JSON object as the record `kind`. Its `version` field must not be higher than `version`.

    `upgrade` converts the object of a lower version. With `version=None`, it has no such field and is always
    converted. Unknown fields are ignored, and missing ones need a default.
    """
    try:
        document = json.loads(content)
        if version is not None and document["version"] > version:
            raise DamagedFileError(f"{place} is from a newer ordeq-integrity; upgrade to read it")
        if upgrade and (version is None or document["version"] < version):
            document = upgrade(document)
        return from_document(kind, document)
    except (ValueError, ArithmeticError, RecursionError, msgspec.ValidationError) as error:
        problem = str(error)
    except (LookupError, TypeError, AttributeError):
        problem = "a field is missing, or has another type"
    raise DamagedFileError(f"{place} is damaged ({problem}); {advice or 'restore it from a backup'}")


def encode(value: Any, *, version: int = 1) -> bytes:
    """Return a record as JSON that `decode` can read."""
    return json.dumps({"version": version} | as_document(value)).encode()


def from_document(kind: type[T], document: Any) -> T:
    """A class with a JSON form of its own, such as `Result`, has `from_dict` and `to_dict`."""
    if own_form := getattr(kind, "from_dict", None):
        return own_form(document)  # type: ignore[no-any-return]
    return msgspec.convert(document, kind, dec_hook=partition_from_text)


def as_document(value: Any) -> Document:
    return value.to_dict() if hasattr(value, "to_dict") else msgspec.to_builtins(value, enc_hook=str)  # type: ignore[no-any-return]


def timestamp(time: datetime | None = None) -> str:
    """Format a time, by default now, in UTC and with a fixed width. Such times sort correctly as text."""
    return (time or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="microseconds")


class StateFile(Struct, Generic[T], frozen=True):
    """One such file. A damaged or newer file raises `DamagedFileError`, and is never overwritten."""

    folder: ResultsFolder
    name: str
    kind: type[Any]
    # Makes the value that stands for a missing file.
    default: Callable[[], T]
    # What the user can do about a damaged file.
    advice: str = ""
    version: int = 1
    # Converts the JSON of a lower version.
    upgrade: Callable[[Any], Any] | None = None

    def read(self) -> T:
        return self.decode(self.folder.files.read(self.name))

    def update(self, change: Callable[[T], T]) -> T:
        """Replace the value by `change(value)`, and return the new value. An unchanged value is not written.

        If another run changed the file first, or the store's response was lost, `change` is called again.
        """
        value: T

        def change_content(content: bytes | None) -> bytes:
            nonlocal value
            value = change(self.decode(content))
            return encode(value, version=self.version)

        self.folder.files.update(self.name, change_content)
        return value

    def decode(self, content: bytes | None) -> T:
        if content is None:
            return self.default()
        place = self.folder.files.locate(self.name)
        value: T = decode(self.kind, content, place, version=self.version, advice=self.advice, upgrade=self.upgrade)
        return value
