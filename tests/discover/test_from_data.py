from pathlib import Path

import polars as pl
import pytest


@pytest.fixture
def library(project):
    Path("data").mkdir()
    tables = {
        "authors": {
            "id": range(1, 41),
            "name": [f"Author {n}" for n in range(40)],
            "age": [20 + n % 9 for n in range(40)],
        },
        "branches": {"code": ["AMS", "BER", "CPH"], "floors": [1, 2, 3]},
        "books": {
            "id": range(1, 61),
            "author_id": [n % 43 + 1 for n in range(60)],
            "copies": [n % 5 + 1 for n in range(60)],
        },
        "class": {"id": range(1, 31), "BookId": range(2, 62, 2), 'picked "up"\nat': ["AMS", "BER", "CPH"] * 10},
    }
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(f"data/{name}.csv")
    Path("data/broken.parquet").write_text("not a table")
    return project


EXPECTED = {("books", "author_id", "authors"), ("class_", "BookId", "books"), ("class_", 'picked "up"\nat', "branches")}


def keys_in(results):
    return {(result["child"], *result["on"], *result["parents"]) for result in results}


def test_finds_keys_with_orphans_and_pairs_no_small_integers(library):
    proposals = library.json("discover", "data")
    assert keys_in(proposals) == EXPECTED
    assert proposals[0]["evidence"][0] == "95% of 60 rows match, with 3 orphans"


def test_the_printed_module_runs_as_it_is(library):
    done = library.cli("discover", "data")
    assert "broken.parquet" in done.stderr
    Path("checks.py").write_text(done.stdout)
    assert keys_in(library.json("check", "--checks", "checks")) == EXPECTED


def test_a_catalog_package(library):
    ios = "from ordeq_polars import PolarsLazyCSV\n{0} = PolarsLazyCSV(path='data/{0}.csv')\n"
    library.write({"tables/__init__.py": ios.format("books"), "tables/people.py": ios.format("authors")})
    Path("checks.py").write_text(library.cli("discover", "tables").stdout)
    assert keys_in(library.json("check", "--checks", "checks")) == {("books", "author_id", "authors")}


def test_counts_are_no_keys_but_odd_plurals_and_a_duplicate_hide_none(project):
    Path("data").mkdir()
    some = [n % 9 + 1 for n in range(30)]
    pl.DataFrame({"id": [*range(1, 10), 9]}).write_csv("data/buses.csv")
    pl.DataFrame({"id": range(1, 31), "bus_id": some, "number_of_buses": some, "parent_age": some}).write_csv(
        "data/pupils.csv"
    )
    assert keys_in(project.json("discover", "data")) == {("pupils", "bus_id", "buses")}
