"""A file's bytes: left on disk where possible, else unpacked or decoded in memory."""

import gzip
import io
import logging
from pathlib import Path
from typing import BinaryIO

Source = Path | bytes

GIB = 1 << 30
MEMORY_LIMIT = 4 * GIB

# A few accents cannot tell code pages apart: with more candidates, "cafè" is read as "cafč".
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_logger = logging.getLogger(__name__)


class UnreadableError(Exception):
    """What is wrong with a file, and where in it. `Table` adds the file's name."""

    def __init__(self, cause: str, where: str | None = None) -> None:
        super().__init__(cause)
        self.where = where


def stream(source: Source) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def size(source: Source) -> int:
    return source.stat().st_size if isinstance(source, Path) else len(source)


def head(source: Source, length: int) -> bytes:
    with stream(source) as file:
        return file.read(length)


def require_at_most(length: int, limit: int, what: str) -> None:
    if length > limit:
        raise UnreadableError(
            f"{what} is read into memory, up to {limit / GIB:g} GiB, and this is larger; "
            "save it as Parquet or as plain UTF-8 CSV"
        )


def unpacked(path: Path) -> Source:
    # A pipe can be read only once.
    source = path.absolute() if path.is_file() else path.read_bytes()
    if head(source, 2) != b"\x1f\x8b":
        return source
    content = io.BytesIO()
    with stream(source) as packed, gzip.open(packed) as file:
        while block := file.read(1 << 24):
            content.write(block)
            require_at_most(content.tell(), MEMORY_LIMIT, "the content of a gzip file")
    return content.getvalue()


def as_utf8(source: Source, encoding: str | None, path: Path) -> bytes:
    require_at_most(size(source), MEMORY_LIMIT, "text that is not UTF-8")
    content = source.read_bytes() if isinstance(source, Path) else source
    chosen = encoding
    if chosen is None:
        import chardet

        chosen = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)["encoding"]
    if chosen is None:
        raise UnreadableError("this is a binary file, not delimited text, Parquet, JSON Lines or Excel")
    try:
        text = content.decode(chosen)
    except LookupError:
        raise UnreadableError(f"unknown encoding {chosen!r}; try utf-8, utf-16 or cp1252") from None
    except UnicodeDecodeError as error:
        before = content[: error.start].decode(chosen, "replace")
        line = 1 + before.count("\n") + before.count("\r") - before.count("\r\n")
        cause = f"byte 0x{content[error.start]:02X} is not {chosen}; name the encoding with --encoding (encoding=)"
        raise UnreadableError(cause, f"line {line}") from None
    if encoding is None and not chosen.lower().startswith("utf"):
        _logger.warning("%s is not UTF-8 and was read as %s; --encoding (encoding=) names another", path, chosen)
    return text.encode()
