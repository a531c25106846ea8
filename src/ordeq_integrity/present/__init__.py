"""Presents runs and totals: as text, JUnit XML, an HTML report or alerts."""
