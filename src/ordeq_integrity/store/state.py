"""State that is kept between runs: JSON files that each hold one dataclass, and that are changed atomically."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ordeq_integrity.store.decoding import decode, encode
from ordeq_integrity.store.folder import ResultsFolder

T = TypeVar("T")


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
