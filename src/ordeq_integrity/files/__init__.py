"""Reading tables from files as people save them."""

from pathlib import Path

__all__ = ["is_table_file", "table_name"]

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".tbl")
_BINARY_SUFFIXES = (".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_table_file(path: Path | str) -> bool:
    """Whether the name is a table's. Hidden files and Excel's lock files are not."""
    name = Path(path).name.lower().removesuffix(".gz")
    return name.endswith(_TEXT_SUFFIXES + JSON_LINES_SUFFIXES + _BINARY_SUFFIXES) and not name.startswith((".", "~$"))


def table_name(path: Path | str) -> str:
    """The file's name without its endings."""
    return Path(Path(path).name.removesuffix(".gz")).stem
