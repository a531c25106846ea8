"""Gives access to a file's bytes, and to its text as UTF-8. The bytes stay on disk, unless they must be converted."""

import codecs
import gzip
import io
import logging
import mmap
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

# A file on disk, or its bytes in memory.
Content = Path | bytes

GIB = 1 << 30
BLOCK = 1 << 20

# A few accents cannot tell code pages apart: with more candidates, "cafè" is read as "cafč".
_ENCODINGS = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BINARY = "this is a binary file, or text in another encoding; see --encoding (encoding=)"
_logger = logging.getLogger(__name__)


class UnreadableError(Exception):
    """What is wrong with a file, and where in it. `Table` adds the file's name."""

    def __init__(self, cause: str, where: str | None = None) -> None:
        super().__init__(cause)
        self.where = where


def stream(content: Content) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def head(content: Content, length: int) -> bytes:
    with stream(content) as file:
        return file.read(length)


def line_blocks(content: Content, offset: int = 0) -> list[tuple[int, int]]:
    """Cut the text into blocks of whole lines, from this offset. Return the start and the end of each."""
    blocks = []
    with stream(content) as file:
        size = file.seek(0, io.SEEK_END)
        while offset < size:
            end = min(file.seek(offset + 4 * BLOCK) + len(file.readline()), size)
            blocks.append((offset, end))
            offset = end
    return blocks


def read_block(content: Content, bounds: tuple[int, int]) -> bytes:
    """Return a block of lines. The last line always has its line feed."""
    start, end = bounds
    if isinstance(content, Path):
        # Copying from a memory map is up to five times as fast as `read`. Some mounted drives allow only a private map.
        offset = start - start % mmap.ALLOCATIONGRANULARITY
        with (
            content.open("rb") as file,
            mmap.mmap(file.fileno(), end - offset, access=mmap.ACCESS_COPY, offset=offset) as mapped,
        ):
            block = mapped[start - offset :]
    else:
        block = content[start:end]
    return block if block.endswith(b"\n") else block + b"\n"


def require_at_most(length: int, limit: int, what: str) -> None:
    if length > limit:
        cause = f"{what} is read into memory, up to {limit / GIB:g} GiB, and this is larger"
        raise UnreadableError(f"{cause}; save it as Parquet or as plain UTF-8 CSV")


def in_memory(blocks: Iterable[bytes], what: str) -> bytes:
    copy = io.BytesIO()
    for block in blocks:
        copy.write(block)
        require_at_most(copy.tell(), 4 * GIB, what)
    return copy.getvalue()


def unpacked(content: Content) -> Content:
    """Decompress the content if it is gzip."""
    if head(content, 2) != b"\x1f\x8b":
        return content
    with stream(content) as packed, gzip.open(packed) as file:
        return in_memory(iter(lambda: file.read(BLOCK), b""), "the content of a gzip file")


def open_text(content: Content, encoding: str = "utf-8-sig", errors: str = "strict") -> io.TextIOWrapper:
    return io.TextIOWrapper(stream(content), encoding=encoding, errors=errors, newline="")


def as_utf8(content: Content, encoding: str | None, name: str) -> Content:
    """Return the content itself if all of it is UTF-8, and else a converted copy."""
    if encoding is None and _is_plain_ascii(content):
        return content
    chosen = encoding or _detected(content)
    is_assumed = chosen == "cp1252" and not encoding
    if is_assumed:
        _refuse_mixed_encodings(content)
    content = _decoded(content, chosen)
    if head(content, 4096).count(0) * 10 > len(head(content, 4096)):
        raise UnreadableError(_BINARY)
    if is_assumed:
        _logger.warning("%s is not UTF-8 and was read as Windows-1252; --encoding (encoding=) names another", name)
    return content


def _refuse_mixed_encodings(content: Content) -> None:
    """If the text has any UTF-8 character, all of it must be UTF-8. Otherwise "Zürich" would become "ZÃ¼rich"."""
    if not all(block.decode("utf-8", "ignore").isascii() for block in _blocks(content)):
        _decoded(content, "utf-8")


def _decoded(content: Content, encoding: str) -> Content:
    try:
        text = codecs.iterdecode(_blocks(content), encoding)
        if not codecs.lookup(encoding).name.startswith("utf-8"):
            return in_memory(map(str.encode, text), "text that is not UTF-8")
        deque(text, maxlen=0)  # Decoded only to find damage.
    except LookupError:
        raise UnreadableError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252") from None
    except UnicodeDecodeError as error:
        if b"\0" in head(content, 4096) and encoding == "utf-8":
            raise UnreadableError(_BINARY) from None
        byte = error.object[error.start]
        with open_text(content, encoding, "backslashreplace") as lines:
            line = next(number for number, line in enumerate(lines, 1) if f"\\x{byte:02x}" in line)
        cause = f"byte 0x{byte:02X} is not {encoding}; fix it, or name the encoding with --encoding (encoding=)"
        raise UnreadableError(cause, f"line {line}") from None
    return content


def _is_plain_ascii(content: Content) -> bool:
    blocks = (read_block(content, bounds) for bounds in line_blocks(content))
    return all(block.isascii() and b"\0" not in block for block in blocks)


def _detected(content: Content) -> str:
    import chardet  # Most files never need it, and it slows the start of a command.

    sample = next((block for block in _blocks(content) if b"\0" in block or not block.isascii()), b"")
    found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def _blocks(content: Content) -> Iterator[bytes]:
    with stream(content) as file:
        while block := file.read(BLOCK) + file.readline():
            yield block
