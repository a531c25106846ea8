"""Proposes single-column foreign keys among a set of tables, with the evidence for each."""

from ordeq_integrity.discover.proposals import find_keys
from ordeq_integrity.discover.tables import tables_in_catalog, tables_in_folder

__all__ = ["find_keys", "tables_in_catalog", "tables_in_folder"]
