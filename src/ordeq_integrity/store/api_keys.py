"""Keys to the HTTP API. Only their hashes are stored."""

import hashlib
import secrets
import sqlite3
from typing import Any

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.store.database import reading, timestamp, writing
from ordeq_integrity.store.folder import ResultsFolder

ADMIN_KEY_SETTING = "ORDEQ_INTEGRITY_API_KEY"
# The compatible client accepts no other prefix.
_PREFIX = "aa_live_"


def hash_of(key: bytes) -> str:
    """Keys are long and random, so a fast hash protects them."""
    return hashlib.sha256(key).hexdigest()


def create_key(folder: ResultsFolder, name: str, scope: str) -> tuple[str, str]:
    """Its id, and the key itself, which cannot be shown again."""
    key_id, key = f"k_{secrets.token_hex(4)}", _PREFIX + secrets.token_hex(32)
    with writing(folder) as database:
        values = [key_id, hash_of(key.encode()), name, scope, timestamp()]
        database.execute("INSERT INTO api_keys VALUES (?, ?, ?, ?, ?, NULL)", values)
    return key_id, key


def list_keys(folder: ResultsFolder) -> list[dict[str, Any]]:
    with reading(folder) as database:
        query = "SELECT id, name, scope, created_at, revoked_at FROM api_keys ORDER BY created_at"
        return [dict(row) for row in database.execute(query)]


def revoke_key(folder: ResultsFolder, key_id: str) -> None:
    with writing(folder) as database:
        query = "UPDATE api_keys SET revoked_at = coalesce(revoked_at, ?) WHERE id = ?"
        if not database.execute(query, [timestamp(), key_id]).rowcount:
            raise DeclarationError(f"no key has the id {key_id}; `ordeq-integrity keys list` shows the ids")


def scope_of(database: sqlite3.Connection, key_hash: str) -> str | None:
    row = database.execute("SELECT scope FROM api_keys WHERE hash = ? AND revoked_at IS NULL", [key_hash]).fetchone()
    return row["scope"] if row else None
