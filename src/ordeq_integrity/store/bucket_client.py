"""Connects obstore and Polars to an object store with the same settings, and keeps credentials out of their errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import polars as pl
from obstore.exceptions import BaseError
from obstore.store import from_url
from polars.exceptions import PolarsError
from polars.io.plugins import register_io_source

from ordeq_integrity.store.files import StoreError

_SETTINGS = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_", "abfss": "AZURE_"}
# After a 429, a 5xx or a failed connection, a request is retried for this long, with backoff. That is enough for
# throttling, such as Google's limit of one write per second to an object, and it ends well before a lease expires.
RETRY_SECONDS = 30.0
_MOST_RETRIES, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _PAUSE_FACTOR = 200, 0.2, 4, 3


def connect(url: str, *, timeout_seconds: int) -> Any:
    """Return a client for the whole bucket. obstore reads the credentials from the environment."""
    return from_url(
        "/".join(url.split("/")[:3]),
        client_options={
            "allow_http": _is_plain_http(url),
            "read_timeout": timedelta(seconds=timeout_seconds),
            "timeout": timedelta(minutes=30),
        },
        retry_config={
            "max_retries": _MOST_RETRIES,
            "retry_timeout": timedelta(seconds=RETRY_SECONDS),
            "backoff": {
                "init_backoff": timedelta(seconds=_FIRST_PAUSE_SECONDS),
                "max_backoff": timedelta(seconds=_LONGEST_PAUSE_SECONDS),
                "base": _PAUSE_FACTOR,
            },
        },
    )


def polars_options(url: str) -> dict[str, Any]:
    """Return the settings as options. Polars caches its client by options, so it would miss a changed environment."""
    options: dict[str, Any] = _settings(url)
    if url.startswith("s3:"):
        # Use obstore's default. Polars would look for the region in other places.
        options.setdefault("aws_region", options.get("aws_default_region", "us-east-1"))
    options |= {"allow_http": str(_is_plain_http(url)).lower()}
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


def _is_plain_http(url: str) -> bool:
    return any("endpoint" in name and value.startswith("http://") for name, value in _settings(url).items())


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
        settings = f"{_SETTINGS[url.partition(':')[0]]}* settings"
        raise kind(f"{url} could not be {action}: {_reason(str(error), settings)}") from None


def _reason(message: str, settings: str) -> str:
    status, code = re.search(r"status code: (\d{3})", message), re.search(r"<Code>([A-Za-z]{1,40})</Code>", message)
    answer = " ".join(found[1] for found in (status, code) if found)
    if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
        return "there is no such bucket; create it, or correct the URL"
    if re.search(r"/latest/api/token|/computeMetadata/|/oauth2/|[Tt]oken request", message):
        return f"no credentials were found or accepted; check the {settings}"
    if "redirect" in message.lower():
        return f"the bucket is in another region; check the {settings}"
    if status and status[1] in ("401", "403"):
        return f"the store refused ({answer}); check the credentials in the {settings}, and their permissions"
    if answer:
        return f"the store answered {answer}; try again later, or check the {settings}"
    if "HTTP error" in message:
        return f"the store did not answer; check the network, and the endpoint in the {settings}"
    return f"the request could not be made or its answer read; check the URL and the {settings}"


def hide_credentials(scan: pl.LazyFrame, url: str) -> pl.LazyFrame:
    """Wrap the scan. The rows are still streamed, and only the requested columns are read."""
    # A `StoreError` would end the run. But a retry may help: another run may just have replayed and deleted the file.
    with safe_errors(url, "scanned", OSError):
        schema = scan.collect_schema()

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        rows = scan if limit is None else scan.head(limit)
        rows = rows if predicate is None else rows.filter(predicate)
        rows = rows if columns is None else rows.select(pl.nth(schema.names().index(name)) for name in columns)
        with safe_errors(url, "scanned", OSError):
            yield from rows.collect_batches()

    return register_io_source(batches, schema=schema)
