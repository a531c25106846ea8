"""`Files` in an object store. Files that simultaneous runs share are changed only by conditional writes.

A lock between machines is an object that its holder keeps rewriting, and that is empty while it is free. The machines'
clocks are never compared: a waiting run measures on its own clock how long the object stays unchanged.
"""

from __future__ import annotations

import io
import os
import random
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import count
from typing import Any

import obstore
from msgspec import Struct
from obstore.exceptions import AlreadyExistsError, BaseError, NotModifiedError, PreconditionError

from ordeq_integrity.errors import StoreError
from ordeq_integrity.files.bucket_client import connect, hide_credentials, polars_options, safe_errors
from ordeq_integrity.store.files import NEW_RESULTS, STATE, Lease, LeaseTakenError, concurrently

# S3 copies no more than this in one request.
_LARGEST_COPY = 5 * 10**9
_WAIT_SECONDS = 120
_SMALL_BYTES = 2**18
# How many objects one request can delete.
_DELETE_BATCH = {"s3": 1000, "az": 256, "abfss": 256, "gs": 1}
# Status 404 is not enough: a missing bucket, or a server that is not an object store, also returns it.
_NO_SUCH_FILE = re.compile("<Code>(NoSuchKey|BlobNotFound)</Code>")

HEARTBEAT_SECONDS = 5.0
DEAD_AFTER_SECONDS = 60.0
# Users may seed the global generator, and then all their jobs would retry at the same moments.
_JITTER = random.SystemRandom()


class ObjectVersion(Struct, frozen=True):
    """An object as it was read or written."""

    content: bytes
    # For conditional writes. S3 and Azure use `e_tag`, and Google uses `version`.
    tags: dict[str, str]

    @classmethod
    def of(cls, content: bytes, response: Any) -> ObjectVersion:
        return cls(content, {tag: response[tag] for tag in ("e_tag", "version") if response[tag]})


class Bucket:
    is_remote = True

    def __init__(self, url: str) -> None:
        self._url, self._scheme, self._supports_conditions = url.rstrip("/"), url.partition(":")[0], False
        # State files as they were last read or written, so that they are not downloaded again.
        self._cache: dict[str, ObjectVersion] = {}
        with safe_errors(self._url, "opened"):
            self._store = connect(self._url, timeout_seconds=10)

    @cached_property
    def _upload_store(self) -> Any:
        """A client with a long timeout, because the response to an upload comes only at its end."""
        return connect(self._url, timeout_seconds=300)

    def locate(self, name: str) -> str:
        return f"{self._url}/{name}".rstrip("/")

    def _key(self, name: str) -> str:
        return "/".join(self.locate(name).split("/")[3:])

    def _get(self, name: str, **options: Any) -> Any:
        try:
            return self._store.get(self._key(name), options=options)
        except FileNotFoundError as error:
            if _NO_SUCH_FILE.search(str(error)):
                return None
            raise

    def exists(self, name: str) -> bool:
        # A HEAD response would not say whether the file or the bucket is missing. The content is not downloaded.
        with safe_errors(self.locate(name), "read"):
            return self._get(name) is not None

    def fetch(self, name: str, known: ObjectVersion | None = None) -> ObjectVersion | None:
        """Download an object, unless it is still the `known` version."""
        with safe_errors(self.locate(name), "read"):
            try:
                found = self._get(name, **{"if_none_match": known.tags["e_tag"]} if known else {})
            except NotModifiedError:
                return known
            if found is None:
                return None
            meta = found.meta
            return ObjectVersion.of(bytes(found.bytes()), meta)

    def _update_cache(self, name: str, snapshot: ObjectVersion | None) -> ObjectVersion | None:
        if snapshot and name.startswith(f"{STATE}/") and not name.startswith(NEW_RESULTS):
            self._cache[name] = snapshot
        else:
            self._cache.pop(name, None)
        return snapshot

    def read(self, name: str) -> bytes | None:
        found = self._update_cache(name, self.fetch(name, self._cache.get(name)))
        return found.content if found else None

    def revision(self, name: str) -> object:
        with safe_errors(self.locate(name), "read"), suppress(FileNotFoundError):
            return self._store.head(self._key(name))["e_tag"]
        return None

    def names_in(self, folder: str) -> list[str]:
        with safe_errors(self.locate(folder), "listed"):
            folders, objects = self._children(self._key(folder))
        # Not every store sorts its listings.
        return sorted({key[len(self._key(folder)) :].strip("/") for key in (*folders, *objects)} - {""})

    def _children(self, key: str) -> tuple[list[str], list[str]]:
        listed = self._store.list_with_delimiter(key)
        return list(listed["common_prefixes"]), [each["path"] for each in listed["objects"]]

    @contextmanager
    def writing(self, name: str) -> Iterator[Any]:
        """Yield a file to write. After an error the writer is not closed, so the object does not appear."""
        errors = partial(safe_errors, self.locate(name), "written")
        with errors():
            writer = obstore.open_writer(self._upload_store, self._key(name), max_concurrency=4)
        yield _Sink(writer, errors)
        with errors():
            writer.close()

    def _put(self, name: str, content: bytes, mode: Any) -> Any:
        store = self._store if len(content) <= _SMALL_BYTES else self._upload_store
        return store.put(self._key(name), content, mode=mode, use_multipart=False)

    def write(self, name: str, content: bytes) -> None:
        with safe_errors(self.locate(name), "written"):
            self._put(name, content, "overwrite")

    def _put_if(self, name: str, before: ObjectVersion | None, content: bytes) -> ObjectVersion | None:
        with safe_errors(self.locate(name), "written"):
            try:
                return ObjectVersion.of(content, self._put(name, content, before.tags if before else "create"))
            except (AlreadyExistsError, PreconditionError):
                return None

    def swap(self, name: str, before: ObjectVersion | None, content: bytes) -> ObjectVersion | None:
        """Write the object if it is still the version `before`. Return None if it has changed."""
        if written := self._put_if(name, before, content):
            return written
        # If the response to a write is lost, the client retries, and the retry conflicts with the first write.
        return now if (now := self.fetch(name)) and now.content == content else None

    def require_conditional_writes(self, name: str, content: bytes) -> None:
        """Test the store by creating an object that already exists with this content. The store must refuse."""
        if not self._supports_conditions and self._put_if(name, None, content):
            raise StoreError(
                f"{self._url} ignores conditional writes, so simultaneous runs would lose rows; use a store that "
                "supports If-Match and If-None-Match"
            )
        self._supports_conditions = True

    def update(self, name: str, change: Callable[[bytes | None], bytes]) -> None:
        if self._update_from_cache(name, change):
            return
        started = time.monotonic()
        for tries in count():
            before = self._update_cache(name, self.fetch(name))
            content = change(before.content if before else None)
            if before and content == before.content:
                return
            if self._update_cache(name, self.swap(name, before, content)):
                # The test costs a request, so it is skipped for state files. Only the backlog could lose rows.
                if not name.startswith(f"{STATE}/"):
                    self.require_conditional_writes(name, content)
                return
            if time.monotonic() - started > _WAIT_SECONDS:
                raise StoreError(f"other runs kept changing {self.locate(name)}; try again later")
            pause(tries)

    def _update_from_cache(self, name: str, change: Callable[[bytes | None], bytes]) -> bool:
        """Try to update without a read. The cache may be stale, so return True only if the store accepts a write."""
        if (cached := self._cache.get(name)) is None:
            return False
        try:
            content = change(cached.content)
        except StoreError:
            raise
        except Exception:
            return False
        return content != cached.content and bool(self._update_cache(name, self.swap(name, cached, content)))

    def lease(self, name: str) -> AbstractContextManager[Lease]:
        return _holding_lease(self, name, wait_seconds=0)

    def polars_options(self) -> dict[str, Any]:
        return polars_options(self._url)

    def hide_credentials(self, scan: Any) -> Any:
        return hide_credentials(scan, self._url)

    def copy(self, name: str, to: str) -> None:
        with safe_errors(self.locate(to), "written"):
            try:
                self._upload_store.copy(self._key(name), self._key(to))
            except BaseError:
                if self._store.head(self._key(name))["size"] <= _LARGEST_COPY:
                    raise
                with self.writing(to) as file:
                    for block in self._upload_store.get(self._key(name)):
                        file.write(bytes(block))

    def delete(self, name: str) -> None:
        # The name does not tell whether it is a file, because Spark writes a backlog file as a folder.
        key = self._key(name)
        with safe_errors(self.locate(name), "deleted"):
            if (found := self._get(name)) is not None and found.meta["size"]:
                self._delete_keys([key])
            elif self._scheme in ("az", "abfss"):
                self._delete_directory(key)
            else:
                within = [each["path"] for page in self._store.list(key) for each in page]
                self._delete_keys(within if found is None else [*within, key])

    def _delete_directory(self, key: str) -> None:
        """Delete the content first. In Azure's hierarchical namespace, only an empty folder can be deleted."""
        folders, objects = self._children(key)
        for folder in folders:
            self._delete_directory(folder)
        self._delete_keys(objects)
        self._delete_keys([key])

    def delete_files(self, names: Sequence[str]) -> None:
        for name in names:
            self._cache.pop(name, None)
        with safe_errors(self._url, "cleared of old files"):
            self._delete_keys([self._key(name) for name in names])

    def _delete_keys(self, keys: list[str]) -> None:
        def delete(batch: list[str]) -> None:
            # Google and Azure report a missing object as an error, and obstore would then skip the other batches.
            with suppress(FileNotFoundError):
                self._store.delete(batch)

        size = _DELETE_BATCH[self._scheme]
        concurrently(self, delete, [keys[start : start + size] for start in range(0, len(keys), size)])

    def delete_partial_files(self, folder: str) -> None:
        """Do nothing. Only a lifecycle rule of the bucket can remove an unfinished upload."""

    @contextmanager
    def database(self, name: str, *, write: bool) -> Iterator[sqlite3.Connection]:
        """Open a copy in memory. Writers take a lease, because their changes cannot be retried after a conflict."""
        with ExitStack() as exits:
            try:
                if write:
                    exits.enter_context(_holding_lease(self, f"{name}.lock", _WAIT_SECONDS))
            except LeaseTakenError:
                raise StoreError(f"other runs kept it locked for {_WAIT_SECONDS} seconds") from None
            before = self.fetch(name)
            database = exits.enter_context(closing(sqlite3.connect(":memory:", isolation_level=None)))
            if before and before.content:
                database.deserialize(before.content)
            yield database
            has_changed = write and (content := database.serialize()) != (before and before.content)
            if has_changed and not self.swap(name, before, content):
                raise StoreError("another run changed it after this run's lock expired; try again")


class _Sink(io.RawIOBase):
    """obstore's writer as a file. It removes credentials from errors before Polars quotes them."""

    def __init__(self, writer: Any, errors: Callable[[], AbstractContextManager[None]]) -> None:
        self._writer, self._errors = writer, errors

    def write(self, content: Any) -> int:
        with self._errors():
            self._writer.write(content)
        return len(content)


@contextmanager
def _holding_lease(bucket: Bucket, name: str, wait_seconds: float) -> Iterator[Lease]:
    """Take the lease, and keep renewing it. Raise `LeaseTakenError` if its holder renews it after `wait_seconds`."""
    started = time.monotonic()
    taken = _take_lease(bucket, name, wait_seconds)
    lease, ended = _BucketLease(bucket, name, taken, started), threading.Event()

    def beat() -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(StoreError):
                lease.rewrite()

    threading.Thread(target=beat, name="ordeq-integrity heartbeat", daemon=True).start()
    try:
        bucket.require_conditional_writes(name, taken.content)
        yield lease
    finally:
        ended.set()
        # A lease that cannot be released expires, and another run then takes it.
        with suppress(StoreError):
            lease.rewrite(release=True)


def pause(tries: int) -> None:
    """Wait before a retry, with exponential backoff and jitter, for at most a second."""
    time.sleep(_JITTER.uniform(0, min(1, 0.05 * 1.5 ** min(tries, 10))))


def _take_lease(bucket: Bucket, name: str, wait_seconds: float) -> ObjectVersion:
    seen, tries = bucket.fetch(name), 0
    started = changed = asked = time.monotonic()
    while True:
        is_free = not (seen and seen.content) or asked - changed >= DEAD_AFTER_SECONDS
        if is_free and (taken := bucket.swap(name, seen, f"{os.urandom(16).hex()} taken".encode())):
            return taken
        pause(tries := tries + 1)
        asked, before, seen = time.monotonic(), seen, bucket.fetch(name)
        if seen != before:
            changed = time.monotonic()
        if (seen != before or is_free) and asked - started >= wait_seconds:
            raise LeaseTakenError


class _BucketLease(Lease):
    def __init__(self, bucket: Bucket, name: str, taken: ObjectVersion, renewed_at: float) -> None:
        self._bucket, self._name, self._holder = bucket, name, taken.content.split()[0]
        self._last: ObjectVersion | None = taken
        self._lock = threading.Lock()
        self._renewed_at = renewed_at

    def confirm(self) -> None:
        # Google allows one write a second to an object, so a lease that was renewed recently is only read.
        is_recent = time.monotonic() - self._renewed_at < 2 * HEARTBEAT_SECONDS
        if is_recent and (now := self._bucket.fetch(self._name)) and now.content.startswith(self._holder):
            return
        if not self.rewrite():
            raise StoreError(
                f"this run did not renew its lock for {DEAD_AFTER_SECONDS:g} seconds, and another took its place "
                f"({self._bucket.locate(self._name)}); run its partition again"
            )

    def rewrite(self, *, release: bool = False) -> bool:
        """Renew or release the lease. Return False if another run has taken it."""
        # Each renewal has new content, because S3's ETag changes only with the content.
        content = b"" if release else b"%b %b" % (self._holder, os.urandom(8).hex().encode())
        with self._lock:
            while self._last and self._last.content.startswith(self._holder):
                started = time.monotonic()
                if written := self._bucket.swap(self._name, self._last, content):
                    self._last, self._renewed_at = written, started
                    return True
                # An earlier heartbeat may have been written although its response was lost.
                before, self._last = self._last, self._bucket.fetch(self._name)
                if self._last == before:
                    raise StoreError(f"the store refused to renew {self._bucket.locate(self._name)}")
            return False
