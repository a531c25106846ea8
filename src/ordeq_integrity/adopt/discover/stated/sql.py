"""The keys that SQL states in CREATE TABLE and ALTER TABLE.

Only the clauses about keys are read. They are similar in every dialect, but types and options are not.
The patterns here match `Statement.words`.

A SQL parser cannot cut a dump into statements: it also holds COPY data and commands, and is mostly rows.
"""

import gzip
import json
import mmap
import re
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from ordeq_integrity.adopt.discover.keys import LeftOut
from ordeq_integrity.adopt.discover.stated.model import StatedKey, StatedTable, nulls_option
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.containers import MAGIC_BYTES, kind_of, sqlite_database
from ordeq_integrity.files.stores import Store
from ordeq_integrity.records import replace

_TABLE_NAME = r"\S+(?: (?:\. )+\S+)*"
_TABLE = re.compile(rf"(?i) (CREATE|ALTER) (?:\w+ ){{0,4}}?TABLE (?:ONLY )?({_TABLE_NAME})")
# In ALTER TABLE, these come before a column or a constraint.
_ACTION_WORDS = {"WITH", "CHECK", "NOCHECK", "ADD", "MODIFY", "ALTER", "CHANGE", "COLUMN"}
_COLUMNS = r"(?: \( ([^()]*) \))?"
_FOREIGN_KEY = re.compile(
    rf"(?i)(?: CONSTRAINT (\S+))?(?: FOREIGN KEY(?: [^ (]+)??{_COLUMNS})? REFERENCES ({_TABLE_NAME}){_COLUMNS}"
)
_PRIMARY_KEY = re.compile(rf"(?i) PRIMARY KEY(?: \w*CLUSTERED)?{_COLUMNS}")
# PostgreSQL 18 may name the column last.
_NOT_NULL = re.compile(r"(?i) (?:CONSTRAINT \S+ )?NOT NULL (\S+)| (\S+) .*?(?<!\bIS )(?<!\bDROP )\bNOT NULL ")
_NULLABLE = re.compile(r"(?i) (\S+) (?:DROP NOT|\S+(?: \( [^()]* \))?) NULL ")
_DROP = re.compile(r"(?i) DROP (?:CONSTRAINT|FOREIGN KEY) (\S+)")
_NOT_A_COLUMN = re.compile(r"(?i) (?:CONSTRAINT|PRIMARY|FOREIGN|UNIQUE|CHECK|KEY|INDEX|FULLTEXT|SPATIAL|EXCLUDE|LIKE) ")
_MOVES_COLUMNS = re.compile(r"(?i) (?:DROP COLUMN|FIRST|AFTER) ")
_RUNS_LATER_OR_IS_DATA = re.compile(r"(?i) (?:CREATE (?:OR \w+ )?(?:PROC|PROCEDURE|FUNCTION|TRIGGER)|INSERT) ")

Content = bytes | mmap.mmap

_MYSQL_SIGNS = re.compile(
    rb"^(?:-- (?:MySQL dump|MariaDB dump|phpMyAdmin)|/\*M?!\d{5}|DELIMITER |USE `|\) *ENGINE *=|INSERT INTO `)"
    rb"|\bAUTO_INCREMENT\b|\bTABLE `[\w-]+\.",
    re.IGNORECASE | re.MULTILINE,
)
_SQLITE_SIGN = re.compile(rb"^(?:PRAGMA |BEGIN TRANSACTION;)", re.IGNORECASE | re.MULTILINE)
_COMMENT = rb"--[^\r\n]*+|/\*.*?\*/"
_STANDARD_QUOTED = (
    rb"(?<=\W[Ee])'(?:[^'\\]++|\\.|'')*+'|(?:'[^']*+')++|(?:\"[^\"]*+\")++|(?:`[^`]*+`)++"
    rb"|(?<!\w)(?=\$\w*+\$)(?P<tag>\$\w*\$).*?(?P=tag)|(?<![\w\]])\[[^\]\r\n]{1,128}+\]"
)
_MYSQL_QUOTED = rb"'(?:[^'\\]++|\\.)*+'|\"(?:[^\"\\]++|\\.)*+\"|(?:`[^`]*+`)++|\$"
# Before a statement: a byte order mark, comments, and the commands of psql, which end with their line.
_PREAMBLE = rb"(?:\xef\xbb\xbf|\s++|[\\#][^\r\n]*+|%s)*+" % _COMMENT
# SQL Server ends a batch with GO on a line of its own.
_GO = rb"[\r\n][ \t]*+(?i:GO)[ \t]*+(?=[\r\n]|--|\Z)"
# An opening `/*` or `$tag$` that is never closed matches nothing, so the statement has no end.
_PLAIN = rb"[^;'\"`$#/[\r\n-]++|[#[-]|/(?!\*)|(?<=\w)\$|\$(?!\w*+\$)|(?!%s)[\r\n]" % _GO
_STATEMENT = rb"%s(?P<text>(?:%%s|%%s|%s)*+)(?P<end>;|%s|\Z)?" % (_PREAMBLE, _PLAIN, _GO)
_WORD = rb"%s|(?P<quoted>%s)|(?P<plain>(?:[\w$@#\x80-\xff]|-(?!-))++|\S)"
_COPY = re.compile(rb"COPY\b.*\bFROM\s+stdin\b", re.IGNORECASE | re.DOTALL)
_END_OF_COPY = re.compile(rb"[\r\n]\\\.(?![^\r\n])|\Z")
_INSERT = re.compile(rb"(?:INSERT|REPLACE)\b", re.IGNORECASE)
# Inside an INSERT, this means that a quote was misread or a semicolon is missing. That statement is not skipped.
_DEFINITION = re.compile(rb"[\r\n][ \t]*(?:CREATE|ALTER) TABLE\b", re.IGNORECASE)
_QUOTED_KEY = re.compile(r"(?i)(?=.*(?:CREATE|ALTER)(?:%..)++TABLE).*REFERENCES")


@dataclass
class _TableSchema:
    """What the statements so far say about one table."""

    columns: tuple[str, ...] = ()
    primary_key: tuple[str, ...] = ()
    # In lower case.
    not_null: set[str] = field(default_factory=set)
    # Each with its constraint's name, and whether it is MATCH FULL.
    keys: list[tuple[str, bool, StatedKey]] = field(default_factory=list)

    def apply(self, table: StatedTable, clause: str) -> int:
        """Apply one column definition, constraint or ALTER action. Return the number of foreign keys in it."""
        column = _names(clause.split()[0])
        keys = _FOREIGN_KEY.findall(clause)
        for name, on, parent, parent_on in keys:
            key = StatedKey(table, _table(parent), _names(on) or column, _names(parent_on), {})
            self.keys.append((_name(name).lower(), " MATCH FULL " in clause.upper(), key))
        if found := _PRIMARY_KEY.search(clause):
            self.primary_key = _names(found[1] or "") or column
        if found := _DROP.match(clause):
            self.keys = [key for key in self.keys if key[0] != _name(found[1]).lower()]
        elif found := _NOT_NULL.match(clause):
            self.not_null.add(_name(found[1] or found[2]).lower())
        elif found := _NULLABLE.match(clause):
            self.not_null.discard(_name(found[1]).lower())
        return len(keys)

    def requires(self, column: str) -> bool:
        return column.lower() in self.not_null | {name.lower() for name in self.primary_key}


def keys_in(path: Path) -> Iterator[StatedKey | LeftOut]:
    definitions: dict[StatedTable, _TableSchema] = defaultdict(_TableSchema)
    statements = list(_statements_in(path))
    for statement in statements:
        unread = statement.count_keys()
        words = re.sub(r"(?i) IF (?:NOT )?EXISTS(?= )", "", statement.words)
        parts = [] if _RUNS_LATER_OR_IS_DATA.match(words) else _TABLE.split(words)
        for verb, name, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            is_new = verb.upper() == "CREATE"
            table = _table(name) if is_new else _defined(_table(name), definitions)
            if body.startswith(" ( ") or not is_new:
                clauses = list(_clauses(body, is_new))
                unread -= sum(definitions[table].apply(table, clause) for clause in clauses)
                if is_new:
                    columns = (clause for clause in clauses if not _NOT_A_COLUMN.match(clause))
                    definitions[table].columns = tuple(_name(clause.split()[0]) for clause in columns)
                elif _MOVES_COLUMNS.search(body):
                    definitions[table].columns = ()
        if unread > 0:
            start = " ".join(statement.text[:400].split())[:100]
            yield LeftOut(f"{path}, line {statement.line}", f"a key in this statement cannot be read: {start}")
    if statements and not definitions and not any(statement.count_keys() for statement in statements):
        raise DeclarationError(f"{path} was not understood: it was read as SQL, but has no CREATE or ALTER TABLE")
    for child, definition in definitions.items():
        for _, is_full, key in definition.keys:
            parent = _defined(key.parent, definitions, child.schema)
            parent_on = key.parent_on or definitions.get(parent, _TableSchema()).primary_key
            nulls = nulls_option([definition.requires(name) for name in key.on], match_full=is_full)
            parent = replace(parent, columns=definitions.get(parent, _TableSchema()).columns)
            yield StatedKey(replace(child, columns=definition.columns), parent, key.on, parent_on, {"nulls": nulls})


def _clauses(body: str, is_new: bool) -> Iterator[str]:
    """Split what follows a table's name at its commas, and drop words such as ADD COLUMN from each part."""
    clause: list[str] = []
    depth = 0
    for word in [*body.split(), ")"]:
        if not clause and (word == "(" or (word.upper() in _ACTION_WORDS and not is_new)):
            continue
        depth += (word == "(") - (word == ")")
        if depth > 0 or (depth == 0 and word != ","):
            clause.append(word)
        elif clause:
            yield f" {' '.join(clause)} "
            clause, depth = [], 0


def _defined(table: StatedTable, definitions: dict[StatedTable, _TableSchema], schema: str = "") -> StatedTable:
    """Return the table that a name means. The name may be in another case, or lack its schema."""
    if table in definitions:
        return table
    alike = [each for each in definitions if each.name.lower() == table.name.lower()]
    in_schema = [each for each in alike if each.schema.lower() == (table.schema or schema).lower()]
    found = in_schema or [each for each in alike if not (each.schema and table.schema)]
    return found[0] if len(found) == 1 else table


def _table(words: str) -> StatedTable:
    # BigQuery has the dots inside the backticks.
    dotted = re.sub(r"`\S+`", lambda name: name[0].replace(".", "` . `"), words)
    *_, schema, name = ["", *dotted.split(" . ")]
    return StatedTable(_name(name.removeprefix(". ")), _name(schema))


def _names(words: str) -> tuple[str, ...]:
    return tuple(_name(column.split()[0]) for column in words.split(" , ") if column.strip())


def _name(word: str) -> str:
    """Return a name without its quotes."""
    quote = word[-1:]
    return unquote(word[1:-1]).replace(quote * 2, quote) if quote in "\"'`]" else word


@dataclass(frozen=True)
class Statement:
    text: str
    line: int
    # One space around each word or sign, and no comments. Quoted text is percent-encoded, so that it is one word.
    words: str

    def count_keys(self) -> int:
        """Return how many foreign keys it seems to state, so that none is lost without a message."""
        # Quoted SQL may be run as well, as in a DO block.
        quoted = sum(bool(_QUOTED_KEY.match(word)) for word in self.words.split() if "%" in word)
        return quoted + len(re.findall(r"(?i)(?<! GRANT)(?<! REVOKE)(?<! ,) REFERENCES(?= )", self.words))


def _statements_in(path: Path) -> Iterator[Statement]:
    """Yield every statement of a dump that does not insert rows."""
    content = _content(path)
    start_of_file = content[: 1 << 20]
    is_mysql = bool(_MYSQL_SIGNS.search(start_of_file)) and not _SQLITE_SIGN.search(start_of_file)
    dialect = (_COMMENT + rb"|\#[^\r\n]*+", _MYSQL_QUOTED) if is_mysql else (_COMMENT, _STANDARD_QUOTED)
    pattern, word = re.compile(_STATEMENT % dialect, re.DOTALL), re.compile(_WORD % dialect, re.DOTALL)
    position, counted_to, line = 0, 0, 1
    while position < len(content) and (found := pattern.match(content, position)):
        start, end = found.span("text")
        line += _line_ends(content, counted_to, start)
        position, counted_to = found.end(), start
        if found["end"] is None:
            raise DeclarationError(f"{path}, line {line}: a quote or a comment in this statement is never closed")
        if _COPY.match(content, start, end) and (last_row := _END_OF_COPY.search(content, position)):
            position = last_row.end()
        elif start < end and (not _INSERT.match(content, start) or _DEFINITION.search(content, start, end)):
            words = " ".join(_as_word(each) for each in word.finditer(found["text"]) if each.lastgroup)
            yield Statement(found["text"].decode(errors="replace"), line, f" {words} ")


def _as_word(found: re.Match[bytes]) -> str:
    return quote(found[0], safe="\"'`[]") if found["quoted"] else found[0].decode(errors="replace")


def _line_ends(content: Content, start: int, end: int) -> int:
    block = 1 << 20
    return sum(content[place : min(place + block, end)].count(b"\n") for place in range(start, end, block))


def _content(path: Path) -> Content:
    """Return a dump as UTF-8. For a SQLite database, return a PRAGMA that marks the dialect, then its tables' SQL."""
    try:
        if kind_of("", Store().head(str(path), MAGIC_BYTES)) == "sqlite":
            with sqlite_database(path) as database:
                tables = database.execute("select sql from sqlite_master where type = 'table'")
                return "\n;\n".join(["PRAGMA foreign_keys", *(sql for (sql,) in tables)]).encode()
        with path.open("rb") as file:
            content: Content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (OSError, EOFError, zlib.error, sqlite3.Error) as error:
        raise DeclarationError(f"{path} cannot be read: {error}") from error
    if content[:5] == b"PGDMP":
        raise DeclarationError(f"{path} is an archive; `pg_restore --schema-only -f schema.sql` turns it into SQL")
    # PowerShell's `>` writes UTF-16.
    encoding = json.detect_encoding(content[:4])
    return content if encoding.startswith("utf-8") else content[:].decode(encoding, "replace").encode()
