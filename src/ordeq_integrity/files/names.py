"""What a path or a URL says without being opened: its kind of file, its table, and whether it is in a bucket."""

import os
import re
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.text import needs_extra

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson")
PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".tbl")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
WILDCARD = re.compile(r"[*?]|\[.+?\]")
# Named one by one, as `_2026.csv` is data.
NOT_DATA = re.compile(
    r"(\.|~\$|_started_|_committed_).*|.*\.crc|_SUCCESS|(_common)?_metadata|__MACOSX|Thumbs\.db|desktop\.ini"
)
ICEBERG_METADATA = re.compile(r"[v0-9].*\.metadata\.json(\.gz)?")
# What follows the `//` in each scheme: its description for messages, and its pattern.
_BUCKETS = {
    **dict.fromkeys(("s3", "gs", "az"), ("BUCKET", r"[\w.-]+")),
    "abfss": ("CONTAINER@ACCOUNT.dfs.core.windows.net", r"[\w-]+@\w+\.dfs\.core\.windows\.net"),
}
_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+):[/\\]", re.IGNORECASE)


def is_url(place: str | os.PathLike[str]) -> bool:
    return bool(_URL.match(os.fspath(place)))


def bucket_url(place: str, what: str) -> str | None:
    """Return a URL in its plain form, or None for a path. Messages must not quote it, as it may hold credentials."""
    if not (found := _URL.match(place)):
        return None
    if (scheme := found[1].lower()) not in _BUCKETS:
        raise DeclarationError(f"{what} cannot be at {scheme}://; give a path, or s3://, gs://, az:// or abfss://")
    form, bucket = _BUCKETS[scheme]
    if not (rest := re.fullmatch(rf"(//{bucket}(?:/(?!\.\.?(?:/|$))[^/?#]+)*)/*", place.strip().partition(":")[2])):
        raise DeclarationError(
            f"{what}'s URL must be text (not a Path) of the form {scheme}://{form}/FOLDER, with no "
            "?, # or credentials; put credentials in environment variables"
        )
    if not find_spec("obstore"):
        raise DeclarationError(needs_extra(f"{what} at {scheme}://", "cloud"))
    return f"{scheme}:{rest[1]}"


def suffix_of(path: Path | str) -> str:
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]  # noqa: PTH122


def is_table_file(path: Path | str) -> bool:
    """Whether a file's name is that of a table. Hidden files and Excel's lock files are not tables."""
    known = TEXT_SUFFIXES + JSON_SUFFIXES + PARQUET_SUFFIXES + _WORKBOOK_SUFFIXES
    return suffix_of(path) in known and not NOT_DATA.fullmatch(Path(path).name)


def table_name(path: Path | str) -> str:
    """Name a table. `orders.csv.gz`, `orders_*.csv` and `orders/day=*/part-*.parquet` all give `orders`."""
    parts = PurePosixPath(path).parts[1:] if is_url(path) else Path(path).absolute().parts
    is_iceberg_metadata = bool(parts) and ICEBERG_METADATA.fullmatch(parts[-1]) and parts[-2:-1] == ("metadata",)
    for part in reversed(parts[:-2] if is_iceberg_metadata else parts):
        name = Path(part.removesuffix(".gz").removesuffix(".zip")).stem
        if WILDCARD.search(name) and not Path(path).exists():
            name = re.sub(r"^part\b.*", "", WILDCARD.sub("", name).strip("_-. "))
        if name and "=" not in name:
            return name
    return ""
