"""A quick test for the commonest CSV: UTF-8, no quotes, and one full row on each line.

Comparing bytes as a Polars series is several times as fast as a regular expression.
"""

import io
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from ordeq_integrity.files.content import BLOCK, Content, stream
from ordeq_integrity.files.streaming import a_few_at_once

_LINE_FEED, _CARRIAGE_RETURN, _SPACE, _COMMA = b"\n\r ,"


def count_even_lines(content: Content, separator: str, width: int, *, may_be_blank: bool = False) -> int | None:
    """Count the lines if each has `width` cells and no quote, and does not start blank. Otherwise return None."""

    def count(bounds: tuple[int, int]) -> int | None:
        return _count_in(read_block(content, bounds), ord(separator), width, may_be_blank)

    total = 0
    for lines in a_few_at_once(count, list(pairwise(line_offsets(content, 0)))):
        if lines is None:
            return None
        total += lines
    return total


def line_offsets(content: Content, offset: int) -> Iterator[int]:
    """Yield the offsets that cut the text into blocks of whole lines, the first and the last included."""
    with stream(content) as file:
        size = file.seek(0, io.SEEK_END)
        while offset < size:
            yield offset
            offset = file.seek(offset + 4 * BLOCK) + len(file.readline())
        yield size


def read_block(content: Content, bounds: tuple[int, int]) -> bytes:
    with stream(content) as file:
        file.seek(bounds[0])
        block = file.read(bounds[1] - bounds[0])
    return block if block.endswith(b"\n") else block + b"\n"


def _count_in(block: bytes, separator: int, width: int, may_be_blank: bool) -> int | None:
    if b'"' in block or not _is_utf8(block):
        return None
    text: pl.Series = pl.Series([block]).cast(pl.List(pl.UInt8))[0]
    # One comparison covers the blanks, the line ends, the tab and the comma. The few signs between them are rare.
    is_sign = text <= _COMMA if separator <= _COMMA else (text <= _SPACE) | (text == separator)
    # Only where two signs meet can a line start blank.
    has_signs_in_a_row = not may_be_blank and (is_sign[:-1] & is_sign[1:]).any()
    if not may_be_blank and (is_sign[0] or (has_signs_in_a_row and ((text[:-1] == _LINE_FEED) & is_sign[1:]).any())):
        return None
    if b"\r" in block and ((text[:-1] == _CARRIAGE_RETURN) & (text[1:] != _LINE_FEED)).any():
        return None
    signs = text.filter(is_sign)
    ends_line = signs == _LINE_FEED
    # One flag for each cell. Only the last cell of the first row may end a line, and every row must be like that one.
    is_last = ends_line.filter(ends_line | (signs == separator))
    is_even = is_last[:width].to_list() == [*[False] * (width - 1), True] and is_last[width:].equals(is_last[:-width])
    return len(is_last) // width if is_even else None


def _is_utf8(block: bytes) -> bool:
    return block.isascii() or len(block.decode(errors="ignore").encode()) == len(block)
