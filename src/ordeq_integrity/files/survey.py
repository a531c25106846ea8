"""One quick pass that proves Polars will split delimited text rightly, whichever columns it is asked for.

Polars does not look past the last column that a query needs, so it misses over-long rows, and a stray quote makes it
merge rows. Parsing every cell to find out costs more than the check itself. This pass parses none: it works on bit
masks of the separators, quotes and line ends, 64 bytes to a word.
"""

import mmap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ordeq_integrity.files.source import Source, size, stream

Bits = NDArray[np.uint64]

_BLOCK = 1 << 22
_LONGEST_ROW = 1 << 26
_QUOTE, _LF, _CR, _SPACE = b'"\n\r '


class IrregularError(Exception):
    """The text has quotes or line ends that Polars would misread."""


@dataclass(frozen=True)
class Survey:
    rows: int
    widest_row: int
    blank_rows: list[int]
    separators: int = 0
    has_quotes: bool = False


def survey(source: Source, start: int, separator: str) -> Survey:
    """Survey the rows from byte `start` on. Raises `IrregularError`, or `UnicodeDecodeError` if not UTF-8."""
    end = size(source)
    threads = min(pl.thread_pool_size(), 4, 1 + (end - start) // (2 * _BLOCK))
    # Once it has freed an array this large, glibc keeps the blocks' memory instead of faulting it in afresh.
    np.empty(6 * _BLOCK, np.uint8)
    cuts = [start]
    with stream(source) as file:
        for part in range(1, threads):
            file.seek(start + (end - start) * part // threads)
            cuts.append(file.tell() + len(file.readline(_LONGEST_ROW)))
    try:
        with ThreadPoolExecutor(threads) as pool:
            parts = [pool.submit(list, _blocks(source, *span, ord(separator))) for span in pairwise([*cuts, end])]
            blocks: list[Survey] = [block for part in parts for block in part.result()]
    except IrregularError:
        if threads == 1:
            raise
        blocks = list(_blocks(source, start, end, ord(separator)))  # A cut may have fallen inside a quoted cell.
    rows, blank_rows = 0, list[int]()
    for block in blocks:
        blank_rows += [rows + row for row in block.blank_rows]
        rows += block.rows
    widest_row = max((block.widest_row for block in blocks), default=0)
    separators = sum(block.separators for block in blocks)
    return Survey(rows, widest_row, blank_rows, separators, any(block.has_quotes for block in blocks))


def _blocks(source: Source, start: int, end: int, separator: int) -> Iterator[Survey]:
    length = _BLOCK
    while start < end:
        is_last = length >= end - start
        block, offset = _window(source, start, min(length, end - start))
        if is_last and block[-1] != _LF:
            block, offset = block[offset:] + b"\n", 0
        used, found = _survey_block(block, offset, separator)
        if used:
            yield found
        elif is_last or length >= _LONGEST_ROW:
            raise IrregularError
        start, length = start + used, _BLOCK if used else length * 4


def _window(source: Source, start: int, length: int) -> tuple[bytes | mmap.mmap, int]:
    """A buffer that ends with the wanted bytes, and where in it they start."""
    if isinstance(source, bytes):
        return source[start : start + length], 0
    # Mapped a block at a time: nothing is copied, and memory does not grow with the file.
    offset = start % mmap.ALLOCATIONGRANULARITY
    with source.open("rb") as file:
        return mmap.mmap(file.fileno(), offset + length, access=mmap.ACCESS_READ, offset=start - offset), offset


def _survey_block(block: bytes | mmap.mmap, offset: int, separator: int) -> tuple[int, Survey]:
    """Survey the whole rows at the start of a block, and say how many bytes they take."""
    text = np.frombuffer(block, np.uint8, offset=offset)
    is_ascii = text.max() < 0x80
    scratch = np.empty(len(text) + -len(text) % 64, np.bool_)
    scratch[len(text) :] = False

    def find(byte: int, compare: np.ufunc = np.equal) -> Bits:
        compare(text, byte, out=scratch[: len(text)])
        return np.packbits(scratch, bitorder="little").view("<u8")

    ends, separators, content = find(_LF), find(separator), find(_SPACE, np.greater)
    returns = find(_CR) if block.find(b"\r", offset) >= 0 else None
    first_bytes = _after(ends, first=1)
    misread = []
    if has_quotes := block.find(b'"', offset) >= 0:
        quotes = find(_QUOTE)
        outside = ~_inside(quotes)
        opening, after_closing = quotes & ~outside, _after(quotes & outside)
        edges = separators | ends | quotes
        misread.append(opening & ~_after(edges, first=1))
        misread.append(after_closing & ~(edges if returns is None else edges | returns))
        ends, separators = ends & outside, separators & outside
        returns = None if returns is None else returns & outside
        content = content & ~quotes | opening & after_closing  # The second of an escaped pair is content.
        first_bytes = first_bytes & ~quotes | _after(first_bytes & quotes)
    if returns is not None:
        misread.append(_after(returns) & ~ends)
    words = np.flatnonzero(ends != 0)
    if not len(words):
        return 0, Survey(0, 0, [])
    used = 64 * int(words[-1]) + int(ends[words[-1]]).bit_length()
    if any(_any_before(marks, used) for marks in misread):
        raise IrregularError
    if not is_ascii:
        str(text[:used].data, "utf-8")
    content &= ~separators
    blank_rows = []
    if _any_before(first_bytes & ~content, used):  # Rows that open with content need no count.
        counts = _count_per_row(content, ends, words)
        exists = np.arange(len(counts)) < np.bitwise_count(ends[words])[:, None]
        blank_rows = np.flatnonzero(counts.T[exists] == 0).tolist()
    per_row = _count_per_row(separators, ends, words)
    return used, Survey(
        int(np.bitwise_count(ends).sum()), int(per_row.max()) + 1, blank_rows, int(per_row.sum()), has_quotes
    )


def _any_before(bits: Bits, position: int) -> bool:
    word, bit = divmod(position - 1, 64)
    return bool(bits[:word].any() or int(bits[word]) % (2 << bit))


def _after(bits: Bits, first: int = 0) -> Bits:
    """The bytes that follow the marked ones."""
    moved: Bits = np.left_shift(bits, 1)
    moved[1:] |= bits[:-1] >> 63
    moved[:1] |= first
    return moved


def _inside(quotes: Bits) -> Bits:
    """The bytes from each opening quote up to its closing one: a running parity."""
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    return inside


def _count_per_row(bits: Bits, ends: Bits, words: NDArray[np.intp]) -> NDArray[np.int32]:
    """At [i, j], the marked bytes of the i-th row that ends in `words[j]`; 0 where there is no such row."""
    through_word = np.bitwise_count(bits).cumsum(dtype=np.int32).take(words)
    bits, ends = bits.take(words), ends.take(words)
    left = [np.bitwise_count(bits)]
    while ends.any():
        below = ends - np.minimum(ends, 1)
        bits &= ~(ends ^ below)
        ends &= below
        left.append(np.bitwise_count(bits))
    counts = np.subtract(left[:-1], left[1:], dtype=np.int32)
    # A word's first row began in an earlier word, after the last row end there.
    counts[0] += through_word - left[0]
    counts[0, 1:] -= (through_word - left[-1])[:-1]
    return counts
