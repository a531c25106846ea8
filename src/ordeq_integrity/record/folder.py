"""The results folder: where each file goes, and writing one whole or not at all."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.result import Result

DEFAULT_FOLDER = "integrity-results"
FORMAT_VERSION = 1
_KINDS = ("orphans", "duplicates", "cardinality")
_OUR_FILES = (".gitignore", ".*.partial", "results.json", "report.html", "history.db*", "has-stored-checks", *_KINDS)
_LONGEST_FILE_NAME = 200


class ResultsFolder:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(DEFAULT_FOLDER if path is None else path).absolute()
        self.latest = self.path / "results.json"
        self.history = self.path / "history.db"
        self.report = self.path / "report.html"
        # Exists while the history holds checks, so that a run notices when it cannot read them.
        self.stored_checks_marker = self.path / "has-stored-checks"

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # Our files by name, not `*`: the folder may be one that the user keeps other files in.
        if not (ignore := self.path / ".gitignore").exists():
            with replacing(ignore) as partial:
                partial.write_text("".join(f"/{name}\n" for name in _OUR_FILES))

    def rows_file(self, kind: str, name: str, parent: int = 0) -> Path:
        return self.path / kind / f"{file_name(name)}{f'~{parent + 1}' if parent else ''}.csv"

    def forget(self, name: str) -> None:
        """Remove a check's saved rows, so that an older run's are never taken for this one's."""
        for kind in _KINDS:
            parent = 0
            with suppress(OSError):
                while True:
                    self.rows_file(kind, name, parent).unlink()
                    parent += 1

    def write_latest(self, results: Sequence[Result]) -> None:
        self.create()
        document = {"version": FORMAT_VERSION, "results": [result.to_dict() for result in results]}
        with replacing(self.latest) as partial:
            partial.write_text(json.dumps(document, indent=2) + "\n")

    def read_latest(self) -> list[Result]:
        try:
            document = json.loads(self.latest.read_bytes())
            if document["version"] > FORMAT_VERSION:
                raise DeclarationError(f"{self.latest} is from a newer ordeq-integrity; upgrade to read it")
            return [Result.from_dict(result) for result in document["results"]]
        except FileNotFoundError:
            raise DeclarationError(
                f"no results in {self.path}; run a check first, or name the folder with --out"
            ) from None
        except (ValueError, KeyError, TypeError) as error:
            raise DeclarationError(f"{self.latest} is damaged ({error!r}); run the checks again") from error


def file_name(name: str) -> str:
    """A check's name as one harmless part of a path. Different names stay different."""
    escaped = re.sub(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|%~]', lambda found: f"%{ord(found[0]):02X}", name)
    if len(escaped.encode()) <= _LONGEST_FILE_NAME:
        return escaped
    from hashlib import sha256

    return f"{escaped[:40]}%{sha256(name.encode()).hexdigest()[:16]}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
