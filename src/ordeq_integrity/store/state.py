"""Stored JSON: typed records that are validated as they are read, and state files that change atomically."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.partition import partition_from_text
from ordeq_integrity.result import Location
from ordeq_integrity.store.folder import ResultsFolder

T = TypeVar("T")
Document = dict[str, Any]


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


@dataclass(frozen=True)
class StateFile(Generic[T]):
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
