"""Quick work on CSV that has one row on each line: a test for its commonest form, and picking rows without a parser.

Comparing bytes as a Polars series is several times as fast as a regular expression.
"""

from typing import cast

import polars as pl

from ordeq_integrity.files.content import Content, line_blocks, read_block
from ordeq_integrity.files.streaming import a_few_at_once

_LINE_FEED, _CARRIAGE_RETURN, _QUOTE, _COMMA, _LAST_ASCII = b'\n\r",\x7f'


def count_even_lines(content: Content, separator: str, width: int, *, may_be_blank: bool = False) -> int | None:
    """Count the lines if each has `width` cells and no quote, and does not start blank. Otherwise return None."""

    def count(bounds: tuple[int, int]) -> int | None:
        return _count_in(read_block(content, bounds), ord(separator), width, may_be_blank)

    total = 0
    for lines in a_few_at_once(count, line_blocks(content)):
        if lines is None:
            return None
        total += lines
    return total


def pick_lines(content: Content, places: pl.Series) -> bytes:
    """Return the lines at these places, which count from 0 and ascend."""
    blocks = line_blocks(content)
    # Filtering these is twice as fast as `arg_true`. A block may have gained a last line feed.
    offsets = pl.int_range(max((end - start for start, end in blocks), default=0) + 1, dtype=pl.UInt32, eager=True)

    def with_line_ends(bounds: tuple[int, int]) -> tuple[bytes, pl.Series]:
        block = read_block(content, bounds)
        return block, offsets[: len(block)].filter(_as_series(block) == _LINE_FEED)

    lines: list[bytes] = []
    first = 0
    for block, ends in a_few_at_once(with_line_ends, blocks):
        own = places.filter((places >= first) & (places < first + len(ends))) - first
        lines += (block[block.rfind(b"\n", 0, end) + 1 : end + 1] for end in ends.gather(own))
        if (first := first + len(ends)) > places[-1]:
            break
    return b"".join(lines)


def _as_series(block: bytes) -> pl.Series:
    series: pl.Series = pl.Series([block]).cast(pl.List(pl.UInt8))[0]
    return series


def _count_in(block: bytes, separator: int, width: int, may_be_blank: bool) -> int | None:
    """Polars does each test, because the methods of `bytes` would keep other threads waiting."""
    text = _as_series(block)
    if cast(int, text.max()) > _LAST_ASCII and len(block.decode(errors="ignore").encode()) < len(block):
        return None
    # One comparison covers the blanks, the line ends, the quote and the comma. The few signs between them are rare.
    is_sign = text <= _COMMA if separator <= _COMMA else (text <= _QUOTE) | (text == separator)
    signs = text.filter(is_sign)
    if (signs == _QUOTE).any():
        return None
    # Only where two signs meet can a line start blank.
    has_signs_in_a_row = not may_be_blank and (is_sign[:-1] & is_sign[1:]).any()
    if not may_be_blank and (is_sign[0] or (has_signs_in_a_row and ((text[:-1] == _LINE_FEED) & is_sign[1:]).any())):
        return None
    if (signs == _CARRIAGE_RETURN).any() and ((text[:-1] == _CARRIAGE_RETURN) & (text[1:] != _LINE_FEED)).any():
        return None
    ends_line = signs == _LINE_FEED
    # One flag for each cell. Only the last cell of the first row may end a line, and every row must be like that one.
    is_last = ends_line.filter(ends_line | (signs == separator))
    is_even = is_last[:width].to_list() == [*[False] * (width - 1), True] and is_last[width:].equals(is_last[:-width])
    return len(is_last) // width if is_even else None
