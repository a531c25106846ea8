"""Keys to the HTTP API. Only their hashes are stored."""

import hashlib
import secrets
from typing import Any, Literal

from msgspec import Struct, structs

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.records import replace
from ordeq_integrity.store.folder import API_KEYS, ResultsFolder, StateFile, timestamp
from ordeq_integrity.store.legacy.upgrade import read_state
from ordeq_integrity.store.run_index import upgrade

KeyScope = Literal["read-only", "read-write", "admin"]

ADMIN_KEY_SETTING = "ORDEQ_INTEGRITY_API_KEY"
# AnomalyArmor's client accepts no other prefix.
_PREFIX = "aa_live_"


class _ApiKey(Struct, frozen=True, kw_only=True):
    id: str
    hash: str
    name: str
    scope: KeyScope
    created_at: str
    revoked_at: str | None


class _ApiKeys(Struct, frozen=True):
    # By id, oldest first.
    keys: dict[str, _ApiKey]


def hash_of(key: bytes) -> str:
    """Hash a key. Keys are long and random, so a fast hash is safe."""
    return hashlib.sha256(key).hexdigest()


def create_key(folder: ResultsFolder, name: str, scope: KeyScope) -> tuple[str, str]:
    """Return the new key's id, and the key itself, which cannot be shown again."""
    key_id, key = f"k_{secrets.token_hex(4)}", _PREFIX + secrets.token_hex(32)
    _save(
        folder,
        _ApiKey(id=key_id, hash=hash_of(key.encode()), name=name, scope=scope, created_at=timestamp(), revoked_at=None),
    )
    return key_id, key


def list_keys(folder: ResultsFolder) -> list[dict[str, Any]]:
    return [
        {name: value for name, value in structs.asdict(key).items() if name != "hash"} for key in _read(folder).values()
    ]


def revoke_key(folder: ResultsFolder, key_id: str) -> None:
    if (key := _read(folder).get(key_id)) is None:
        raise DeclarationError(f"no key has the id {key_id}; `ordeq-integrity keys list` shows the ids")
    _save(folder, replace(key, revoked_at=key.revoked_at or timestamp()))


def scope_of(folder: ResultsFolder, key_hash: str) -> KeyScope | None:
    return next((key.scope for key in _read(folder).values() if key.hash == key_hash and not key.revoked_at), None)


def _file(folder: ResultsFolder) -> StateFile[_ApiKeys]:
    return StateFile(folder, API_KEYS, _ApiKeys, lambda: _ApiKeys({}))


def _read(folder: ResultsFolder) -> dict[str, _ApiKey]:
    return read_state(_file(folder)).keys


def _save(folder: ResultsFolder, key: _ApiKey) -> None:
    upgrade(folder)
    _file(folder).update(lambda before: _ApiKeys(before.keys | {key.id: key}))
