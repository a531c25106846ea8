"""Reading tables from files as people save them."""

from ordeq_integrity.files.paths import is_table_file, table_name, tables_in

__all__ = ["is_table_file", "table_name", "tables_in"]
