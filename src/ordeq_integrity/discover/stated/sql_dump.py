"""Cuts a dump into statements, and skips its rows.

A SQL parser cannot do this: a dump also holds COPY data and commands for the client, and is mostly rows.
"""

import gzip
import json
import mmap
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ordeq_integrity.errors import DeclarationError

Content = bytes | mmap.mmap

_MYSQL_SIGNS = re.compile(
    rb"^(?:-- (?:MySQL dump|MariaDB dump|phpMyAdmin)|/\*M?!\d{5}|DELIMITER |USE `|\) *ENGINE *=|INSERT INTO `)",
    re.IGNORECASE | re.MULTILINE,
)
_SQLITE_SIGN = re.compile(rb"^(?:PRAGMA |BEGIN TRANSACTION;)", re.IGNORECASE | re.MULTILINE)
_COMMENT = rb"--[^\r\n]*+|/\*.*?\*/"
_STANDARD_TEXT = rb"(?<=\W[Ee])'(?:[^'\\]++|\\.|'')*+'|'[^']*+'|\"[^\"]*+\"|(?<!\w)(?P<tag>\$\w*\$).*?(?P=tag)"
_MYSQL_TEXT = rb"'(?:[^'\\]++|\\.)*+'|\"(?:[^\"\\]++|\\.)*+\"|\#[^\r\n]*+"
# Before a statement: a byte order mark, comments, and the commands of psql, which end with their line.
_PREAMBLE = rb"(?:\xef\xbb\xbf|\s++|[\\#][^\r\n]*+|%s)*+" % _COMMENT
_STATEMENT = rb"%s(?P<text>(?:[^;'\"`$#/-]++|`[^`]*+`|%s|%s|[$#/-])*+)(?P<end>;|\Z)?"
_STANDARD_STATEMENT = re.compile(_STATEMENT % (_PREAMBLE, _COMMENT, _STANDARD_TEXT), re.DOTALL)
_MYSQL_STATEMENT = re.compile(_STATEMENT % (_PREAMBLE, _COMMENT, _MYSQL_TEXT), re.DOTALL)
_COPY = re.compile(rb"COPY\b.*\bFROM\s+stdin\b", re.IGNORECASE | re.DOTALL)
_END_OF_COPY = re.compile(rb"[\r\n]\\\.(?![^\r\n])|\Z")
_INSERT = re.compile(rb"(?:INSERT|REPLACE)\b", re.IGNORECASE)
# Among rows, it shows that a quote was misread or a semicolon is missing, so the statement is not to be skipped.
_DEFINITION = re.compile(rb"[\r\n][ \t]*(?:CREATE|ALTER) TABLE\b", re.IGNORECASE)


@dataclass(frozen=True)
class Statement:
    text: str
    line: int
    is_mysql: bool


def statements_in(path: Path) -> Iterator[Statement]:
    """Every statement of a dump that does not insert rows."""
    content = _content(path)
    start_of_file = content[: 1 << 20]
    is_mysql = bool(_MYSQL_SIGNS.search(start_of_file)) and not _SQLITE_SIGN.search(start_of_file)
    pattern = _MYSQL_STATEMENT if is_mysql else _STANDARD_STATEMENT
    position, counted_to, line = 0, 0, 1
    while position < len(content) and (found := pattern.match(content, position)):
        start, end = found.span("text")
        line += _line_ends(content, counted_to, start)
        position, counted_to = found.end(), start
        if found["end"] is None:
            raise DeclarationError(f"{path}, line {line}: a quote in this statement is never closed")
        if _COPY.match(content, start, end) and (last_row := _END_OF_COPY.search(content, position)):
            position = last_row.end()
        elif not _INSERT.match(content, start) or _DEFINITION.search(content, start, end):
            yield Statement(found["text"].decode(errors="replace"), line, is_mysql)


def _line_ends(content: Content, start: int, end: int) -> int:
    block = 1 << 20
    return sum(content[place : min(place + block, end)].count(b"\n") for place in range(start, end, block))


def _content(path: Path) -> Content:
    with path.open("rb") as file:
        content: Content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    if path.suffix.lower() == ".gz":
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise DeclarationError(f"{path} cannot be unpacked: {error}") from error
    if content[:5] == b"PGDMP":
        raise DeclarationError(f"{path} is an archive; `pg_restore --schema-only -f schema.sql` turns it into SQL")
    # PowerShell's `>` writes UTF-16.
    encoding = json.detect_encoding(content[:4])
    return content if encoding.startswith("utf-8") else content[:].decode(encoding, "replace").encode()
