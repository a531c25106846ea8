"""The caches: the parent keys against which a check found rows clean, the clean files, and the shapes of files.

The cache of clean files and the check of stored rows both rely on the keys: rows stay clean while the rule is the same
and the parents have lost no key. Each file starts with a seal: the format's version, a hash of what the content depends
on, and a CRC-32 of the rest. If the seal does not fit, the file counts as missing.
"""

import io
import json
import zlib
from collections.abc import Mapping
from concurrent.futures import Executor
from decimal import Decimal
from typing import Any, Literal

import msgspec
import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.files.shapes import KnownFile, Shape
from ordeq_integrity.files.stores import Version
from ordeq_integrity.measure.clean_files import CleanFile, CleanFiles, keys_not_in
from ordeq_integrity.store.folder import CLEAN_FILES, PARENT_KEYS, ResultsFolder, digest

# Raise this when the format changes, or what counts as an orphan. Older files then count as missing.
_VERSION = 3


class StoredCleanFiles:
    """Reads while the parents are loaded, and writes while the results are saved, in `background`.

    The keys are in a second file, which is left alone while they stay the same. No lock is needed: if two simultaneous
    runs each write one of the files last, the `keys_id` does not match, and the keys count as missing.
    """

    def __init__(self, folder: ResultsFolder, check: str, parents_version: str | None, background: Executor) -> None:
        self._files, self._name, self._background = folder.files, f"{CLEAN_FILES}/{digest(check)}", background
        self._keys: dict[str, list[pl.DataFrame] | None] = {}
        self._stored = background.submit(self._read_ahead, parents_version)

    def _read_ahead(self, parents_version: str | None) -> dict[str, CleanFiles]:
        """Return the files by the hash of their signature. Also read the keys, if they will be compared."""
        if (body := _unsealed(self._files.read(self._name), "clean files")) is None:
            return {}
        stored = json.loads(body.readline())
        files = {path: _clean_file(*values) for path, values in stored["files"].items()}
        clean = CleanFiles(files, stored["keys_id"], _read_frames(body), stored["parents_version"])
        if parents_version is None or parents_version != clean.parents_version:
            self.read_keys(clean.keys_id)
        return {stored["signature"]: clean}

    def read(self, signature: str) -> CleanFiles | None:
        with ignoring_errors():
            return self._stored.result().get(digest(signature))
        return None

    def read_keys(self, keys_id: str) -> list[pl.DataFrame] | None:
        if keys_id not in self._keys:
            with ignoring_errors():
                self._keys[keys_id] = _decode_keys(self._files.read(f"{self._name}.keys"), keys_id)
        return self._keys.get(keys_id)

    def write(self, signature: str, clean: CleanFiles, keys: list[pl.DataFrame] | None) -> None:
        def write_both() -> None:
            if keys is not None:
                self._files.write(f"{self._name}.keys", _sealed(clean.keys_id, *_frames(keys)))
            facts = {"signature": digest(signature), "keys_id": clean.keys_id, "parents_version": clean.parents_version}
            line = json.dumps(facts | {"files": clean.files}, default=str) + "\n"
            self._files.write(self._name, _sealed("clean files", line.encode(), *_frames(clean.added_keys)))

        # An error is ignored, as a missing file costs only time.
        self._background.submit(write_both)


def _clean_file(version: list[Any], all_rows: int, rows: int, nulls: int, total: float | str) -> CleanFile:
    return CleanFile(Version(*version), all_rows, rows, nulls, Decimal(total) if isinstance(total, str) else total)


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
        return _sealed(self.signature, *_frames([pl.concat(keys, how="diagonal")], compression="zstd"))

    def _keys_in(self, content: bytes | None) -> pl.DataFrame | None:
        keys = _decode_keys(content, self.signature)
        return keys[0] if keys else None


class _Shapes(msgspec.Struct):
    shapes: list[Shape]
    # By path: the file's version, and the place of its shape in `shapes`.
    files: dict[str, tuple[Version, int]]


class StoredShapes:
    """The shapes of one table's files. `signature` describes how the table is loaded. An error costs only time."""

    def __init__(self, folder: ResultsFolder, table: str, signature: str) -> None:
        self._files, self._name, self._signature = folder.files, f"{CLEAN_FILES}/{digest(table)}.shapes", signature

    def read(self) -> dict[str, KnownFile]:
        with ignoring_errors():
            if body := _unsealed(self._files.read(self._name), self._signature):
                stored = msgspec.msgpack.decode(body.read(), type=_Shapes)
                return {path: KnownFile(version, stored.shapes[at]) for path, (version, at) in stored.files.items()}
        return {}

    def write(self, known: Mapping[str, KnownFile]) -> None:
        places: dict[Shape, int] = {}
        files = {path: (version, places.setdefault(shape, len(places))) for path, (version, shape) in known.items()}
        with ignoring_errors():
            content = msgspec.msgpack.encode(_Shapes(list(places), files))
            self._files.write(self._name, _sealed(self._signature, content))


def _frames(
    frames: list[pl.DataFrame], compression: Literal["uncompressed", "zstd"] = "uncompressed"
) -> list[bytes | memoryview]:
    """Return one line with the size of each frame, and then each as an Arrow IPC stream."""
    streams = [each.write_ipc_stream(None, compression=compression).getbuffer() for each in frames]
    return [f"{json.dumps(list(map(len, streams)))}\n".encode(), *streams]


def _read_frames(body: io.BytesIO) -> list[pl.DataFrame]:
    return [pl.read_ipc_stream(body.read(size)) for size in json.loads(body.readline())]


def _decode_keys(content: bytes | None, signature: str) -> list[pl.DataFrame] | None:
    with ignoring_errors():
        if body := _unsealed(content, signature):
            return _read_frames(body)
    return None


def _sealed(signature: str, *parts: bytes | memoryview) -> bytes:
    return b"".join([_seal(signature, *parts), *parts])


def _unsealed(content: bytes | None, signature: str) -> io.BytesIO | None:
    """Return a stream of what follows the seal, or None if the file cannot be used."""
    stream = io.BytesIO(content or b"")
    seal = stream.readline()
    return stream if content and seal == _seal(signature, memoryview(content)[len(seal) :]) else None


def _seal(signature: str, *parts: bytes | memoryview) -> bytes:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return f"{_VERSION} {digest(signature)} {checksum}\n".encode()
