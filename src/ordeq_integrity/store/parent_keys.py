"""The record of the parent keys against which a check found rows clean.

The cache of clean files and the check of stored rows both rely on such a record: rows stay clean while the rule is the
same and the parents have lost no key. The file holds a CRC-32 of the rest, one line of JSON, and each parent's keys as
an Arrow IPC stream. If it is damaged, or was written for another rule, it counts as missing.
"""

import io
import json
import zlib
from collections.abc import Mapping
from concurrent.futures import Executor
from decimal import Decimal
from typing import Literal

import msgspec
import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.files.shapes import KnownFile, Shape
from ordeq_integrity.files.stores import Version
from ordeq_integrity.measure.clean_files import CleanFile, CleanRows, keys_not_in
from ordeq_integrity.store.folder import CLEAN_FILES, PARENT_KEYS, ResultsFolder, digest

# Raise this when the format changes, or what counts as an orphan. Older files then count as missing.
_VERSION = 2
_CHECKSUM_BYTES = 4


class StoredCleanFiles:
    """Reads the file while the parents are loaded, and writes it while the results are saved, in `background`.

    It needs no lock: it is correct whichever of two simultaneous runs writes last.
    """

    def __init__(self, folder: ResultsFolder, check: str, background: Executor) -> None:
        self._files, self._name, self._background = folder.files, f"{CLEAN_FILES}/{digest(check)}", background
        self._stored = background.submit(lambda: _decode(self._files.read(self._name)))

    def read(self, signature: str) -> CleanRows | None:
        with ignoring_errors():
            return self._stored.result().get(digest(signature))
        return None

    def write(self, signature: str, clean: CleanRows) -> None:
        # An error is ignored, as a missing file costs only time.
        self._background.submit(lambda: self._files.write(self._name, _encode(signature, clean)))


class ParentKeys(Struct, frozen=True):
    """All parent keys that the stored rows of an output may refer to. The file is changed atomically."""

    folder: ResultsFolder
    # Identifies the file.
    name: str
    # Describes what else the keys depend on, such as the rule.
    signature: str

    def compare(self, keys: pl.DataFrame) -> pl.DataFrame | None:
        """Return the keys that the parents have lost, or None if the earlier keys are not known.

        New keys are stored immediately, because rows may refer to them from now on. Lost keys stay in the file.
        """
        lost = None

        def change(content: bytes | None) -> bytes:
            nonlocal lost
            if (remembered := self._keys_in(content)) is None or content is None:
                lost = None
                return b""
            lost, new = keys_not_in(remembered, keys), keys_not_in(keys, remembered)
            return self._with_keys(remembered, new) if new.height else content

        self.folder.files.update(self._file, change)
        return lost

    def confirm(self, keys: pl.DataFrame, lost: pl.DataFrame | None) -> None:
        """Record that all rows have passed against `keys`, and remove the `lost` keys that `compare` returned."""

        def change(content: bytes | None) -> bytes:
            if (remembered := self._keys_in(content)) is None:
                return self._with_keys(keys)
            # A simultaneous run may have added keys.
            others = keys_not_in(remembered, keys if lost is None else pl.concat([keys, lost], how="diagonal"))
            return self._with_keys(keys, others) if others.height else self._with_keys(keys)

        self.folder.files.update(self._file, change)

    def forget(self) -> None:
        self.folder.files.delete_files([self._file])

    @property
    def _file(self) -> str:
        return f"{PARENT_KEYS}/{digest(self.name)}"

    def _with_keys(self, *keys: pl.DataFrame) -> bytes:
        return _encode(self.signature, CleanRows({}, [pl.concat(keys, how="diagonal")]), compression="zstd")

    def _keys_in(self, content: bytes | None) -> pl.DataFrame | None:
        clean = _decode(content).get(digest(self.signature))
        return clean.parent_keys[0] if clean else None


class _Shapes(msgspec.Struct):
    signature: str
    shapes: list[Shape]
    # By path: the file's version, and the place of its shape in `shapes`.
    files: dict[str, tuple[Version, int]]


class StoredShapes:
    """The shapes of one table's files. `signature` describes how the table is loaded. An error costs only time."""

    def __init__(self, folder: ResultsFolder, table: str, signature: str) -> None:
        self._files, self._name = folder.files, f"{CLEAN_FILES}/{digest(table)}.shapes"
        self._signature = digest(f"{_VERSION} {signature}")

    def read(self) -> dict[str, KnownFile]:
        with ignoring_errors():
            content = self._files.read(self._name) or b""
            if content[:_CHECKSUM_BYTES] == _checksum(content[_CHECKSUM_BYTES:]):
                stored = msgspec.msgpack.decode(content[_CHECKSUM_BYTES:], type=_Shapes)
                if stored.signature == self._signature:
                    return {path: KnownFile(version, stored.shapes[at]) for path, (version, at) in stored.files.items()}
        return {}

    def write(self, known: Mapping[str, KnownFile]) -> None:
        places: dict[Shape, int] = {}
        files = {path: (version, places.setdefault(shape, len(places))) for path, (version, shape) in known.items()}
        with ignoring_errors():
            content = msgspec.msgpack.encode(_Shapes(self._signature, list(places), files))
            self._files.write(self._name, _checksum(content) + content)


def _decode(content: bytes | None) -> dict[str, CleanRows]:
    """Return the record by the hash of its signature, or nothing if the file cannot be used."""
    if not content or content[:_CHECKSUM_BYTES] != _checksum(memoryview(content)[_CHECKSUM_BYTES:]):
        return {}
    stream = io.BytesIO(content)
    stream.seek(_CHECKSUM_BYTES)
    with ignoring_errors():
        header = json.loads(stream.readline())
        if header["version"] == _VERSION:
            files = {
                path: CleanFile(Version(*version), size, rows, nulls, Decimal(total) if type(total) is str else total)
                for path, (version, size, rows, nulls, total) in header["files"].items()
            }
            keys = [pl.read_ipc_stream(stream.read(size)) for size in header["key_bytes"]]
            return {header["signature"]: CleanRows(files, keys)}
    return {}


def _encode(signature: str, clean: CleanRows, compression: Literal["uncompressed", "zstd"] = "uncompressed") -> bytes:
    keys = [each.write_ipc_stream(None, compression=compression).getbuffer() for each in clean.parent_keys]
    header = {
        "version": _VERSION,
        "signature": digest(signature),
        "files": clean.files,
        "key_bytes": list(map(len, keys)),
    }
    parts: list[bytes | memoryview] = [json.dumps(header, default=str).encode(), b"\n", *keys]
    return b"".join([_checksum(*parts), *parts])


def _checksum(*parts: bytes | memoryview) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES)
