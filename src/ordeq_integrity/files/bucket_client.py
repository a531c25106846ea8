"""Reads from an object store with obstore and Polars, with the same settings, and keeps credentials out of errors."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import polars as pl
from obstore.exceptions import BaseError, UnknownConfigurationKeyError
from obstore.store import from_url
from polars.exceptions import PolarsError

from ordeq_integrity.errors import StoreError
from ordeq_integrity.files.content import GIB, require_at_most
from ordeq_integrity.files.stores import NEVER_SETTLED, Store, Version
from ordeq_integrity.files.streaming import one_after_another

_SETTINGS = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_", "abfss": "AZURE_"}
_FROM_THE_STORE = re.compile(r"(?i)status code|HTTP error|https?://|Generic \w+ error|token|credential|signature")
# Options that Polars takes among the store's own.
_NOT_CONFIG = re.compile(r"(?i)allow_http|retr(y|ies)|timeout|file_cache")
_REFUSED = "the store refused"
# After a 429, a 5xx or a failed connection, a request is retried for this long, with backoff. That is enough for
# throttling, such as Google's limit of one write per second to an object, and it ends well before a lease expires.
RETRY_SECONDS = 30.0
_MOST_RETRIES, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _PAUSE_FACTOR = 200, 0.2, 4, 3


def connect(url: str, *, timeout_seconds: int, retries: int = _MOST_RETRIES, options: Mapping[str, Any] = {}) -> Any:
    """Return a client for the whole bucket. obstore takes from the environment what `options` do not say."""
    root = "/".join(url.split("/")[:3])
    config: Any = {name.lower(): value for name, value in options.items() if _is_config(root, name, value)}
    return from_url(
        root,
        config=config or None,
        client_options={
            "allow_http": _is_plain_http(_settings(url) | config),
            "read_timeout": timedelta(seconds=timeout_seconds),
            "timeout": timedelta(minutes=30),
        },
        retry_config={
            "max_retries": retries,
            "retry_timeout": timedelta(seconds=RETRY_SECONDS),
            "backoff": {
                "init_backoff": timedelta(seconds=_FIRST_PAUSE_SECONDS),
                "max_backoff": timedelta(seconds=_LONGEST_PAUSE_SECONDS),
                "base": _PAUSE_FACTOR,
            },
        },
    )


def _is_config(root: str, name: str, value: Any) -> bool:
    """Polars ignores an option that the store does not know, such as one for delta-rs. obstore refuses it."""
    if _NOT_CONFIG.search(name):
        return False
    config: Any = {name.lower(): value}
    try:
        from_url(root, config=config)
    except BaseError as error:
        # Any other error is for want of the other options.
        return not isinstance(error, UnknownConfigurationKeyError)
    return True


def storage_options(url: str) -> dict[str, str]:
    options = _settings(url)
    if url.startswith("s3:"):
        # Use obstore's default. Other libraries would look for the region in other places.
        options.setdefault("aws_region", options.get("aws_default_region", "us-east-1"))
    return options | {"allow_http": str(_is_plain_http(options)).lower()}


def polars_options(url: str) -> dict[str, Any]:
    """Return the settings as options. Polars caches its client by options, so it would miss a changed environment."""
    options: dict[str, Any] = storage_options(url)
    options |= {
        "max_retries": _MOST_RETRIES,
        "retry_timeout_ms": int(RETRY_SECONDS * 1000),
        "retry_init_backoff_ms": int(_FIRST_PAUSE_SECONDS * 1000),
        "retry_max_backoff_ms": _LONGEST_PAUSE_SECONDS * 1000,
        "retry_base_multiplier": _PAUSE_FACTOR,
    }
    return {"storage_options": options, "credential_provider": None}


def _settings(url: str) -> dict[str, str]:
    prefix = _SETTINGS[url.partition(":")[0]]
    return {name.lower(): value for name, value in os.environ.items() if name.startswith(prefix)}


def _is_plain_http(settings: Mapping[str, Any]) -> bool:
    return any("endpoint" in name and str(value).startswith("http://") for name, value in settings.items())


@contextmanager
def safe_errors(url: str, action: str, kind: type[OSError] = StoreError) -> Iterator[None]:
    """Replace the store's errors by our own, because its text may quote a key, a session token or a signed URL."""
    try:
        yield
    except StoreError:
        raise
    except BaseException as error:
        # obstore panics if the endpoint is not a URL, or if a token has a line break.
        is_panic = type(error).__name__ == "PanicException"
        if not (is_panic or isinstance(error, BaseError | PolarsError | OSError | ValueError)):
            raise
        reason = _reason(str(error), url)
        if kind is OSError and reason.startswith(_REFUSED):
            kind = PermissionError
        raise kind(f"{url} could not be {action}: {reason}") from None


def _reason(message: str, url: str) -> str:
    settings = f"{_SETTINGS[url.partition(':')[0]]}* settings"
    status, code = re.search(r"status code: (\d{3})", message), re.search(r"<Code>([A-Za-z]{1,40})</Code>", message)
    answer = " ".join(found[1] for found in (status, code) if found)
    if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
        return "there is no such bucket; create it, or correct the URL"
    if re.search(r"/latest/api/token|/computeMetadata/|/oauth2/|[Tt]oken request", message):
        return f"no credentials were found or accepted; check the {settings}"
    if "redirect" in message.lower():
        return f"the bucket is in another region; check the {settings}"
    if status and status[1] in ("401", "403"):
        return f"{_REFUSED} ({answer}); check the credentials in the {settings}, and their permissions"
    if answer:
        return f"the store answered {answer}; try again later, or check the {settings}"
    if "HTTP error" in message:
        return f"the store did not answer; check the network, and the endpoint in the {settings}"
    return f"the request could not be made or its answer read; check the URL and the {settings}"


def hide_credentials(scan: pl.LazyFrame, url: str) -> pl.LazyFrame:
    """Wrap the scan. The rows are still streamed, and only the requested columns are read."""
    # A `StoreError` would end the run. But a retry may help: another run may just have replayed and deleted the file.
    errors = partial(safe_errors, url, "scanned", OSError)
    with errors():
        return one_after_another(lambda: [scan], scan.collect_schema(), errors)


class BucketStore(Store):
    """Tables in one bucket. A folder is listed once, with all that is below it."""

    is_remote = True

    def __init__(self, url: str, client: Any = None) -> None:
        super().__init__()
        self.root = "/".join(url.split("/")[:3])
        with safe_errors(self.root, "opened", OSError):
            self._client = client or connect(url, timeout_seconds=30)
        self._versions: dict[str, Version] = {}
        self._listed: set[str] = set()

    def anew(self) -> "BucketStore":
        return BucketStore(self.root, self._client)

    def folders_above(self, path: str) -> list[str]:
        return [folder for folder in super().folders_above(path) if folder.startswith(self.root)]

    def _key(self, path: str) -> str:
        return path[len(self.root) + 1 :]

    def _is_listed(self, path: str) -> bool:
        return not self._listed.isdisjoint([path, *self.folders_above(path)])

    def names_in(self, folder: str) -> Mapping[str, bool]:
        if not self._is_listed(folder):
            with safe_errors(folder, "listed", OSError):
                objects = self._client.list(self._key(folder) or None).collect()
            self._listed.add(folder)
            for each in objects:
                self._add(folder, each)
        return self._names.get(folder, {})

    def _add(self, folder: str, listed: Mapping[str, Any]) -> None:
        self._versions[path := f"{self.root}/{listed['path']}"] = _version(listed)
        # Some tools store an empty object for each folder, so a name may be both a file and a folder.
        is_folder = False
        while path != folder:
            path, _, name = path.rpartition("/")
            names = self._names.setdefault(path, {})
            names[name], is_folder = is_folder or names.get(name, False), True

    def is_folder(self, path: str) -> bool:
        if self._is_listed(path):
            return path in self._names
        with safe_errors(path, "listed", OSError):
            first = next(iter(self._client.list(self._key(path) or None, chunk_size=2)), ())
        return path == self.root or any(each["path"] != self._key(path) for each in first)

    def version_of(self, path: str) -> Version | None:
        if path == self.root or self._is_listed(path):
            return None if path in self._names else self._versions.get(path)
        with safe_errors(path, "read", OSError):
            try:
                version = _version(self._client.head(self._key(path)))
            except FileNotFoundError:
                return None
        return version if version.size or not self.is_folder(path) else None

    def versions_of(self, paths: Collection[str]) -> dict[str, Version | None]:
        if len(paths) > 1:
            self.names_in(self.root + posixpath.commonpath([path[len(self.root) :] for path in paths]).rstrip("/"))
        return super().versions_of(paths)

    def content(self, path: str) -> bytes:
        with safe_errors(path, "read", OSError):
            response = self._client.get(self._key(path))
            require_at_most(response.meta["size"], 4 * GIB, "an object that is not Parquet")
            return bytes(response.bytes())

    def head(self, path: str, length: int) -> bytes:
        with safe_errors(path, "read", OSError):
            return bytes(self._client.get_range(self._key(path), start=0, length=length))

    @property
    def storage_options(self) -> dict[str, str]:
        return storage_options(self.root)

    @property
    def scan_options(self) -> dict[str, Any]:
        return polars_options(self.root)

    def guarded(self, scan: pl.LazyFrame) -> pl.LazyFrame:
        return hide_credentials(scan, self.root)

    def cause_of(self, error: BaseException) -> str:
        # A library may quote the store's answer, and that may quote the request.
        if _FROM_THE_STORE.search(message := str(error)):
            return _reason(message, self.root)
        return super().cause_of(error)


def _version(listed: Mapping[str, Any]) -> Version:
    if not listed["e_tag"]:
        return NEVER_SETTLED
    # Azure quotes the ETag in a header, but not in a listing.
    return Version(listed["size"], listed["e_tag"].strip('"'))
