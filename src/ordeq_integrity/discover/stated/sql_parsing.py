"""Parses the statements that define tables, even where a part of one is more than sqlglot knows."""

import logging
import re
from collections.abc import Iterator

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from ordeq_integrity.discover.stated.sql_dump import Statement

_DEFINES_TABLE = re.compile(r"(CREATE|ALTER)\s+(?:(?:OR\s+REPLACE|UNLOGGED|FOREIGN)\s+)?TABLE\b", re.IGNORECASE)
_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}


def parse_definition(statement: Statement) -> exp.Create | exp.Alter | None:
    """A CREATE TABLE or ALTER TABLE, less any column or constraint that cannot be parsed. None for the rest."""
    if not (kind := _DEFINES_TABLE.match(statement.text)):
        return None
    if (whole := _parsed(statement.text, statement)) or kind[1].upper() == "ALTER":
        return whole
    head, *parts = list(_head_and_parts(statement)) or [[]]
    table = _parsed(f"{_text(head, statement)} (placeholder int)", statement)
    if table:
        parsed = (_parsed_part(part, statement) for part in parts if part)
        table.this.set("expressions", [part for part in parsed if part])
    return table


def count_references(statement: Statement) -> int:
    """How many keys a statement seems to state, so that none is lost without a word."""
    if not _DEFINES_TABLE.match(statement.text):
        # Such as a DO block, where the keys are inside a string.
        return len(re.findall(r"(?is)\b(?:CREATE|ALTER)\s+TABLE\b[^;]*?\bREFERENCES\b", statement.text))
    if tokens := _tokens(statement):
        return sum(token.token_type == TokenType.REFERENCES for token in tokens)
    return statement.text.upper().count("REFERENCES")


def _parsed(text: str, statement: Statement) -> exp.Create | exp.Alter | None:
    # sqlglot logs a warning for each statement that it takes for an opaque command.
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    for dialect in ("mysql",) if statement.is_mysql else ("postgres", "sqlite", "mysql"):
        try:
            tree = sqlglot.parse_one(text, read=dialect)
        except (SqlglotError, RecursionError):
            continue
        if isinstance(tree, exp.Create | exp.Alter):
            return tree
    return None


def _parsed_part(part: list[Token], statement: Statement) -> exp.Expr | None:
    """One column or constraint: as written, or else cut down to what bears on keys."""
    words = " ".join(token.text.upper() for token in part if token.token_type != TokenType.STRING)
    references = next((place for place, token in enumerate(part) if token.token_type == TokenType.REFERENCES), None)
    name = _text(part[:1], statement)
    if name.upper() in ("CONSTRAINT", "PRIMARY KEY", "FOREIGN KEY", "UNIQUE", "CHECK"):
        # Without the options after its last bracket.
        last = max((place for place, token in enumerate(part) if token.token_type == TokenType.R_PAREN), default=0)
        plain = _text(part[: last + 1], statement)
    else:
        flags = re.findall(r"(?<!\bIS )\bNOT NULL\b|\bPRIMARY KEY\b", words)
        plain = " ".join([name, "int", *flags, _text(part[references:], statement) if references else ""])
    for text in (_text(part, statement), plain):
        if table := _parsed(f"CREATE TABLE t ({text})", statement):
            return next(iter(table.this.expressions), None)
    return None


def _head_and_parts(statement: Statement) -> Iterator[list[Token]]:
    """The tokens before a CREATE TABLE's brackets, then those of each part between its commas."""
    depth = 0
    part: list[Token] = []
    for token in _tokens(statement):
        step = _DEPTH.get(token.token_type, 0)
        depth += step
        if (depth, step) in ((1, 1), (0, -1)) or (depth == 1 and token.token_type == TokenType.COMMA):
            yield part
            part = []
            if depth == 0:
                return
        else:
            part.append(token)


def _tokens(statement: Statement) -> list[Token]:
    try:
        return sqlglot.tokenize(statement.text, read="mysql" if statement.is_mysql else "sqlite")
    except SqlglotError:
        return []


def _text(tokens: list[Token], statement: Statement) -> str:
    return statement.text[tokens[0].start : tokens[-1].end + 1] if tokens else ""
