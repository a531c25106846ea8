"""SQLite, MariaDB with a user who may only select, and the databases on which nothing is run."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import uuid4

import ibis
import MySQLdb
import polars as pl
import pytest
import sqlglot
from ordeq import IO, Input
from ordeq_ibis import IbisTable

from ordeq_integrity import DeclarationError, ForeignKey, check, run
from support.engines import Engine, load, to_polars
from support.pipelines import passing_on


@pytest.fixture
def on_mariadb(mariadb):
    def make(columns, *rows):
        name = f"t{uuid4().hex}"
        mariadb.execute(f"create table {name} ({columns})")
        mariadb.execute(f"insert into {name} values {', '.join(f'({row})' for row in rows)}")
        return mariadb.connect().table(name)

    return make


@pytest.fixture
def on_sqlite():
    database = ibis.sqlite.connect("shop.db")

    def make(columns, *rows):
        name = f"t{uuid4().hex}"
        database.con.executescript(
            f"create table {name} ({columns}); insert into {name} values {', '.join(f'({row})' for row in rows)}"
        )
        return database.table(name)

    return make


@pytest.fixture(params=["sqlite", "mariadb"])
def table(request):
    return request.getfixturevalue(f"on_{request.param}")


def test_mariadbs_reader_can_make_no_temporary_table(mariadb):
    with pytest.raises(MySQLdb.OperationalError, match="denied"):
        mariadb.connect().raw_sql("create temporary table t (k int)")


def test_sqlite_is_only_read(on_sqlite):
    child, parent = on_sqlite("k int", "1", "9"), on_sqlite("k int", "1")
    child.get_backend().con.execute("pragma query_only = on")
    load(child, parent, "d1", replay=True)
    _, received = load(child.filter(child.k == 1), pl.DataFrame({"k": [1, 9]}), "d2", replay=True)
    assert sorted(received.k.to_list()) == [1, 9]


@pytest.mark.parametrize("where", ["id > 1", "(id between 2 and 5)", "not id in (1)", "id > 1 and k is not null"])
def test_where_in_sql(table, where):
    child = table("id int, k int", "1, 8", "2, 9")
    assert check(child, table("k int", "1"), on="k", where=where).orphan_sample == [{"k": 9}]


def test_a_number_is_no_condition(table):
    with pytest.raises(DeclarationError, match="must be true or false"):
        check(table("k int", "1"), table("k int", "1"), on="k", where="k + 1")


def test_many_checks_share_a_child(table):
    child, parent = Input(table("k int", "1", "9")), Input(table("k int", "1"))
    keys = [
        ForeignKey(child, parent, on="k", name=f"fk{n}", on_orphans="quarantine", max_orphan_percent=100)
        for n in range(16)
    ]
    run(passing_on(child, IO(), received := []), checks=keys)
    assert received[0].k.to_list() == [1]


@pytest.mark.parametrize("kind", ["", "collate utf8mb4_bin", "character set latin1"])
def test_mariadb_compares_text_as_an_ibis_join_does(on_mariadb, kind):
    child = on_mariadb(f"k varchar(9) {kind}", "'AB'", "'ab'", "'Ab'", "'aB'", "'ab '", "'é'")
    parent = on_mariadb(f"k varchar(9) {kind}", "'ab'", "'Ab'", "'é'")
    joined = sorted(child.join(parent.view(), "k").k.to_list())
    for keys in (parent, to_polars(parent)):
        result = check(child, keys, on="k", on_orphans="quarantine", max_orphan_percent=100, max_child_count=1)
        assert sorted(result.repaired_child.k.to_list()) == joined == ["Ab", "ab", "é"]
        assert (result.orphan_key_count, result.duplicate_parent_keys, result.parents_above_max) == (3, 0, 0)


@pytest.mark.parametrize("kinds", [("latin1", "utf8mb4"), ("utf8mb4", "latin1")])
def test_mariadb_refuses_keys_that_a_join_misses_for_their_character_sets(on_mariadb, kinds):
    def tables(key):
        return [on_mariadb(f"k varchar(9) character set {kind}", f"'{key}'") for kind in kinds]

    child, parent = tables("é")
    assert child.join(parent, "k").count().execute() == 0
    with pytest.raises(DeclarationError, match="have the character sets {} and {}".format(*kinds)):
        check(child, parent, on="k").raise_for_status()
    assert check(*tables("e"), on="k").status == "pass"


def test_more_orphans_than_fit_in_a_query_stay_in_mariadb(on_mariadb):
    child = on_mariadb("k int, note mediumtext", *(f"{key}, repeat('x', 1000000)" for key in range(10)))
    result = check(child, on_mariadb("k int", "0"), on="k")
    assert (result.status, result.orphan_count, result.orphans.count().execute()) == ("fail", 9, 9)


def test_replayed_text_keeps_its_columns_collation(on_mariadb):
    def day(key, city):
        return on_mariadb("k int, city varchar(9) character set latin1", f"{key}, '{city}'")

    load(day(9, "ZÜRICH"), pl.DataFrame({"k": [1]}), "d1", replay=True)
    _, received = load(day(1, "Zürich"), pl.DataFrame({"k": [1, 9]}), "d2", replay=True)
    assert sorted(received.city.to_list()) == ["ZÜRICH", "Zürich"]
    assert received.city.nunique().execute() == 1


def test_mariadbs_own_types_come_back_exactly(on_mariadb):
    columns = (
        "k int, u bigint unsigned, f float, b bit(9), t time(6), z timestamp(3), e enum('a'), j json, d decimal(65, 30)"
    )
    cells = f"""{2**64 - 1}, 0.1234567, 257, '01:02:03.000004', '2026-01-01 12:00:00.5', 'a', '{{"a": 1}}', 1 / 4"""
    first, second = (
        on_mariadb(f"{columns}, y year, s set('a', 'b')", f"{key}, {cells}, 2026, 'a,b'") for key in (9, 1)
    )
    result, _ = load(first, pl.DataFrame({"k": [1]}), "d1", replay=True)
    saved = pl.read_csv(result.orphans_path, infer_schema=False).row(0)
    assert (saved[1], saved[3], time.fromisoformat(saved[4])) == (str(2**64 - 1), "257", time(1, 2, 3, 4))
    assert datetime.fromisoformat(saved[5]) == datetime(2026, 1, 1, 12, 0, 0, 500_000, UTC)
    _, received = load(second, pl.DataFrame({"k": [1, 9]}), "d2", replay=True)
    assert (received.count().execute(), received.drop("k").distinct().count().execute()) == (2, 1)
    assert received.d.type() == first.d.type()
    assert load(first, pl.DataFrame({"k": [1, 9]}), "d1", replay=True)[1].count().execute() == 0


@pytest.mark.parametrize(
    ("database", "column", "cell"),
    [
        ("sqlite", "int", "1.5"),
        ("sqlite", "int", "''"),
        ("sqlite", "date", "'soon'"),
        ("mariadb", "date", "'0000-00-00'"),
    ],
)
def test_a_cell_that_is_not_of_its_columns_type_is_named(request, database, column, cell):
    child = request.getfixturevalue(f"on_{database}")(f"k int, odd {column}", f"9, {cell}")
    error = check(child, pl.DataFrame({"k": [1]}), on="k").error
    assert re.search(f'holds "?{cell.strip(chr(39))}"? in a column of type', error)


def test_sqlite_compares_times_however_they_are_spelled(on_sqlite):
    times = [
        "2026-01-02T00:00:00",
        "2026-01-02",
        "2026-01-02 01:00:00+02:00",
        "2026-01-02 11:59:59.9999",
        "2026-01-02T12:00",
    ]
    child = on_sqlite("id int, k int, at timestamp", *(f"{number}, 1, '{at}'" for number, at in enumerate(times)))
    parent = on_sqlite("k int, since date, until timestamp", "1, '2026-01-02', '2026-01-02 12:00:00'")
    result = check(child, parent, on="k", at="at", valid_between=("since", "until"))
    assert sorted(result.orphans.id.to_list()) == [2, 4]


def test_orphans_go_to_a_table_in_another_database(mariadb):
    child = Input(pl.DataFrame({"k": [2**63 - 1, None, 1]}))
    for resource in (mariadb.url("owner"), "sqlite://bad.db"):
        key = ForeignKey(
            child,
            Input(pl.DataFrame({"k": [1]})),
            on="k",
            on_orphans="warn",
            orphans=(output := IbisTable(name="bad", resource=resource)),
        )
        run(passing_on(child, IO()), checks=key)
        assert set(to_polars(output.load())["k"]) == {2**63 - 1, None}


@pytest.mark.parametrize(("name", "said"), [("polars", "Polars back end"), ("mssql", "SQL Server back end")])
def test_back_ends_that_cannot_run_checks_are_refused_by_name(name, said, monkeypatch):
    rows = ibis.polars.connect().create_table("child", pl.DataFrame({"k": [1]}))
    monkeypatch.setattr(rows.get_backend(), "name", name)
    with pytest.raises(DeclarationError, match=f"checks do not run on Ibis's {said}"):
        check(rows, pl.DataFrame({"k": [1]}), on="k")


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery"])
def test_queries_compile_for_a_warehouse_and_make_no_table(dialect, monkeypatch):
    """DuckDB stands in for the warehouse and runs each query, which is also compiled for the warehouse."""
    engine, queries = Engine("ibis-duckdb"), []
    days = [date(2026, 1, day) for day in (1, 2, 3)]
    child = engine(k=[1, 9, None], code=["a", "b", "c"], at=days, amount=[Decimal("1.5")] * 3, rate=[0.5, 1.0, None])
    parent = engine(k=[1, 1, 2], code=["a", "a", "b"], since=days, until=days[1:] + days[:1])
    to_pyarrow = engine.connection.to_pyarrow
    monkeypatch.setattr(
        engine.connection, "to_pyarrow", lambda rows, **options: queries.append(rows) or to_pyarrow(rows, **options)
    )
    monkeypatch.setattr("ordeq_integrity.measure.tables.databases.Database.needs_table", True)
    for options in [
        {"on": ["k", "code"], "measure": "amount", "min_child_count": 1, "where": ibis._.code != "x"},
        {"on": "k", "at": "at", "valid_between": ("since", "until"), "closed": "both", "grace": timedelta(1)},
        {"on": "rate", "parent_on": "k", "nulls": "allow", "duplicate_parents": "warn", "on_orphans": "quarantine"},
    ]:
        result = check(child, parent, max_orphan_percent=100, **options)
        assert result.orphan_count
        queries += [result.orphans, *([result.repaired_child] if "on_orphans" in options else [])]
    assert len(queries) > 20
    for query in queries:
        assert not query.op().find(ibis.expr.operations.InMemoryTable)
        assert isinstance(sqlglot.parse_one(ibis.to_sql(query, dialect=dialect), dialect=dialect), sqlglot.exp.Query)
