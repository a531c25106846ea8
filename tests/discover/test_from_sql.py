import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

POSTGRES = r"""
\restrict abc
SET standard_conforming_strings = on;
-- It's a comment; ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES c (d);
CREATE FUNCTION public.touch() RETURNS trigger AS $_$ BEGIN RAISE 'it''s'; END; $_$ LANGUAGE plpgsql;
CREATE TABLE public."Customers" (id integer NOT NULL, name text DEFAULT 'a;\', referrer integer);
CREATE TABLE public.orders (id integer NOT NULL, customer_id integer, status public.state);
CREATE TABLE public.order_lines (order_id integer, line integer NOT NULL);
CREATE TABLE public.returns (order_id integer, line integer);
ALTER TABLE public.order_lines ALTER COLUMN order_id SET NOT NULL;
COMMENT ON TABLE public.orders IS 'It references customers';
COPY public."Customers" (id, name, referrer) FROM stdin;
1	O'Hara; ALTER TABLE x ADD FOREIGN KEY (y) REFERENCES z (y);	\N
\.
ALTER TABLE ONLY public."Customers" ADD CONSTRAINT pk PRIMARY KEY (id);
ALTER TABLE ONLY public."Customers" ADD CONSTRAINT a FOREIGN KEY (referrer) REFERENCES public."Customers"(id);
ALTER TABLE ONLY public.orders ADD CONSTRAINT b FOREIGN KEY (customer_id) REFERENCES public."Customers" NOT VALID;
ALTER TABLE ONLY public.order_lines
    ADD CONSTRAINT c FOREIGN KEY (order_id) REFERENCES public.orders(id) ON DELETE CASCADE DEFERRABLE;
ALTER TABLE ONLY public.returns ADD FOREIGN KEY (order_id, line) REFERENCES public.order_lines(order_id, line);
"""
MYSQL = r"""
-- MySQL dump 10.13
/*!40101 SET NAMES utf8mb4 */;
CREATE TABLE `customers` (
  `id` int unsigned NOT NULL AUTO_INCREMENT,
  `referrer` int DEFAULT NULL COMMENT 'who\'s it from',
  PRIMARY KEY (`id`),
  CONSTRAINT `a` FOREIGN KEY (`referrer`) REFERENCES `customers` (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
INSERT INTO `customers` VALUES (1,'O\'Hara;'),(2,'\\');
# Don't stop here
CREATE TABLE `OrderLines` (`OrderId` int NOT NULL, `Line` int NOT NULL, KEY `i` (`OrderId`),
  CONSTRAINT `c` FOREIGN KEY (`OrderId`) REFERENCES `orders` (`id`) ON DELETE CASCADE) ENGINE=InnoDB;
DELIMITER ;;
CREATE TRIGGER t AFTER INSERT ON orders FOR EACH ROW BEGIN SET @a = 1; END ;;
DELIMITER ;
ALTER TABLE `orders` ADD KEY `k` (`customer_id`), ADD FOREIGN KEY (`customer_id`) REFERENCES `customers` (`id`);
ALTER TABLE `returns` ADD FOREIGN KEY (`order_id`, `line`) REFERENCES `OrderLines` (`OrderId`, `Line`);
"""
SQLITE = """
PRAGMA foreign_keys=OFF;
CREATE TABLE customers (id INTEGER PRIMARY KEY AUTOINCREMENT, name, referrer REFERENCES customers);
INSERT INTO customers VALUES(1,'a\\',NULL);
CREATE TABLE IF NOT EXISTS "orders" ([id] INTEGER PRIMARY KEY, [customer_id] INT REFERENCES [customers]([id]));
CREATE TABLE order_lines (
  order_id UNSIGNED BIG INT NOT NULL ON CONFLICT FAIL REFERENCES orders, line,
  PRIMARY KEY (order_id, line) ON CONFLICT REPLACE
) WITHOUT ROWID;
CREATE TABLE `returns` (order_id, line, FOREIGN KEY (order_id, line) REFERENCES order_lines);
"""
SQL_SERVER = """
CREATE TABLE [dbo].[Customers]([Id] [int] IDENTITY(1,1) NOT NULL, [Owner's name] [nvarchar](max), [Referrer] int NULL
  FOREIGN KEY REFERENCES [dbo].[Customers], CONSTRAINT [pk] PRIMARY KEY CLUSTERED ([Id] ASC) WITH (PAD_INDEX = OFF))
GO
INSERT [dbo].[Customers] VALUES (1, N'Ann', NULL)
go
CREATE TABLE dbo.OrderLines (OrderId int NULL, Line int)
ALTER TABLE dbo.OrderLines ALTER COLUMN OrderId int NOT NULL
ALTER TABLE dbo.OrderLines WITH NOCHECK ADD CONSTRAINT c FOREIGN KEY(OrderId) REFERENCES shop..Orders (Id)
GO
IF NOT EXISTS (SELECT * FROM sys.foreign_keys WHERE name = 'b')
ALTER TABLE [Orders] WITH CHECK ADD CONSTRAINT [b] FOREIGN KEY([CustomerId])
REFERENCES [dbo].[Customers] ([Id])
GO
ALTER TABLE [Orders] CHECK CONSTRAINT [b]
GO
ALTER TABLE [Returns] ADD FOREIGN KEY (OrderId, Line) REFERENCES dbo.OrderLines (OrderId, Line)
GO"""
SNOWFLAKE = """
create or replace TRANSIENT TABLE DB.PUBLIC.CUSTOMERS (ID NUMBER(38,0), REFERRER NUMBER references CUSTOMERS(ID));
create or replace TRANSIENT TABLE DB.PUBLIC.ORDER_LINES (ORDER_ID NUMBER(38,0) NOT NULL, V VARIANT,
  foreign key (ORDER_ID) references DB.PUBLIC.ORDERS(ID) rely);
alter table ORDERS add (constraint b foreign key (CUSTOMER_ID) references CUSTOMERS(ID));
alter table RETURNS add foreign key (ORDER_ID, LINE) references DB.PUBLIC.ORDER_LINES(ORDER_ID, LINE);
"""
BIGQUERY = """
CREATE TABLE `my-project.shop.customers` (id INT64, referrer INT64 OPTIONS(description="Who \\"sent\\" them"),
  PRIMARY KEY (id) NOT ENFORCED, FOREIGN KEY (referrer) REFERENCES `my-project.shop.customers`(id) NOT ENFORCED);
CREATE TABLE `my-project`.shop.order_lines (order_id INT64 NOT NULL REFERENCES my-project.shop.orders(id) NOT ENFORCED);
ALTER TABLE `my-project.shop.orders` ADD FOREIGN KEY (customer_id) REFERENCES shop.customers(id) NOT ENFORCED;
ALTER TABLE shop.returns ADD FOREIGN KEY (order_id, line) REFERENCES `shop.order_lines`(order_id, line) NOT ENFORCED;
"""
POSTGRES_18 = """
CREATE TABLE customers (id int PRIMARY KEY, referrer int CHECK (id > 0 OR referrer IS NOT NULL) REFERENCES customers);
CREATE TABLE orders (customer_id int NOT NULL REFERENCES customers, note text DEFAULT 'references x (y), not null');
ALTER TABLE IF EXISTS ONLY orders ALTER customer_id DROP NOT NULL;
CREATE TABLE order_lines (order_id int REFERENCES orders (id), CONSTRAINT required NOT NULL order_id);
CREATE TABLE returns (order_id int, line int, NOT NULL order_id,
  FOREIGN KEY (order_id, line) REFERENCES order_lines (order_id, line) ON DELETE SET NULL (line));
GRANT SELECT, REFERENCES ON TABLE orders TO reader;
"""
DIALECTS = {
    "postgres": POSTGRES,
    "postgres 18": POSTGRES_18,
    "mysql": MYSQL,
    "sqlite": SQLITE,
    "sql server": SQL_SERVER,
    "snowflake": SNOWFLAKE,
    "bigquery": BIGQUERY,
}
KEYS = {
    "customers.referrer -> customers.id": {"nulls": "allow"},
    "orders.customer_id -> customers.id": {"nulls": "allow"},
    "order_lines.order_id -> orders.id": {"nulls": "fail"},
    "returns.order_id+line -> order_lines.order_id+line": {"nulls": "allow"},
}
ORDERS_KEY = "ALTER TABLE orders ADD CONSTRAINT k FOREIGN KEY (customer_id) REFERENCES customers (id);"


@pytest.mark.parametrize("dump", DIALECTS.values(), ids=DIALECTS)
def test_a_dump_gives_its_keys_and_leaves_none_out(shop, discovered, dump):
    shop.write({"dump.sql": dump})
    assert discovered("data", "--from", "dump.sql") == KEYS
    assert shop.cli("discover", "data", "--from", "dump.sql").stderr == ""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.sql", POSTGRES.replace("\n", "\r\n").encode("utf-8-sig")),
        ("mac.sql", POSTGRES.replace("\n", "\r").encode()),
        ("powershell.sql", MYSQL.encode("utf-16")),
        ("dump.sql.gz", gzip.compress(SQLITE.encode())),
    ],
    ids=["bom", "cr", "utf-16", "gzip"],
)
def test_a_dump_as_people_save_it(shop, discovered, name, content):
    Path(name).write_bytes(content)
    assert discovered("data", "--from", name) == KEYS


def test_a_database_as_tables_and_as_source(project, discovered, statuses):
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript(SQLITE)
    assert discovered("shop.db", "--from", "shop.db") == KEYS
    assert not {"fail", "error"} & set(statuses("shop.db", "--from", "shop.db").values())


def test_the_module_passes_on_good_data(shop, statuses):
    shop.write({"dump.sql": POSTGRES})
    assert list(statuses("data", "--from", "dump.sql").values()) == ["pass"] * 4


@pytest.mark.parametrize(("columns", "nulls"), [("order_id int, line int", "full"), ("line int not null", "fail")])
def test_match_full(shop, discovered, columns, nulls):
    key = "FOREIGN KEY (order_id, line) REFERENCES order_lines (order_id, line) MATCH FULL"
    shop.write({"dump.sql": f"CREATE TABLE returns ({columns}, {key})"})
    assert list(discovered("data", "--from", "dump.sql").values()) == [{"nulls": nulls}]


def test_null_keys_fail_where_the_source_forbids_them(shop, statuses):
    shop.write({"dump.sql": "CREATE TABLE orders (customer_id int NOT NULL REFERENCES customers (id));"})
    assert statuses("data", "--from", "dump.sql") == {"orders_customer_id": "fail"}


def test_a_dropped_key_is_no_longer_stated(shop):
    shop.write({"dump.sql": f"{ORDERS_KEY} ALTER TABLE orders DROP CONSTRAINT k;"})
    assert "states no foreign key" in shop.cli("discover", "data", "--from", "dump.sql").stderr


@pytest.mark.parametrize(
    ("statement", "note"),
    [
        ("CREATE TABLE orders (shop_id int REFERENCES shops (id));", "no table is named shops"),
        ("CREATE TABLE orders (buyer int REFERENCES customers (id));", 'orders has no column "buyer"'),
        ("CREATE TABLE returns (order_id int REFERENCES orders);", "does not give a column of the parent"),
        ("CREATE TABLE old.orders (id int REFERENCES customers (id));", "orders may be orders, rather than old.orders"),
        (f"DO $$ BEGIN {ORDERS_KEY} END $$;", "line 2: a key in this statement cannot be read"),
        (f"INSERT INTO a VALUES (1)\n{ORDERS_KEY}", "line 2: a key in this statement cannot be read"),
    ],
)
def test_a_key_without_a_place_is_listed(shop, statement, note):
    done = shop.write({"dump.sql": f"{ORDERS_KEY}\n{statement}"}).cli("discover", "data", "--from", "dump.sql")
    assert note in done.stderr
    assert "# Left out" in done.stdout
    assert done.stdout.count("ForeignKey(") == 1


def test_schemas_tell_a_catalogs_tables_apart(shop, discovered):
    io = "from ordeq_polars import PolarsLazyCSV\n{} = PolarsLazyCSV(path='data/{}.csv')\n"
    catalog = {"tables/sales.py": io.format("orders", "orders"), "tables/old.py": io.format("orders", "returns")}
    catalog["tables/__init__.py"] = io.format("people", "customers")
    shop.write(catalog | {"dump.sql": ORDERS_KEY.replace("orders", "sales.orders"), "plain.sql": ORDERS_KEY})
    assert (
        "ForeignKey(tables.sales.orders, tables.people," in shop.cli("discover", "tables", "--from", "dump.sql").stdout
    )
    assert discovered("tables", "--from", "plain.sql") == {}


def test_a_table_that_is_not_made_yet_keeps_its_key(shop):
    ios = "orders, customers = PolarsLazyCSV(path='later.csv'), PolarsLazyCSV(path='data/customers.csv')"
    shop.write({"tables.py": f"from ordeq_polars import PolarsLazyCSV\n{ios}", "dump.sql": ORDERS_KEY})
    (key,) = shop.json("discover", "tables", "--from", "dump.sql")
    assert key["evidence"][0] == "not tried on the data, as orders cannot be loaded"


def test_names_stay_text(shop, statuses):
    name = "x'\")\nopen('ran', 'w') #"
    quoted = '"' + name.replace('"', '""') + '"'
    Path("data/notes.csv").write_text(f"{quoted},other\n1,a\n")
    Path("dump.sql").write_text(f"CREATE TABLE notes ({quoted} int REFERENCES orders (id), b int REFERENCES {quoted});")
    assert list(statuses("data", "--from", "dump.sql").values()) == ["pass"]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "states no foreign key"),
        (b"CREATE TABLE orders (id int);", "states no foreign key"),
        (b"Table orders { customer_id int [ref: > customers.id] }", "was not understood"),
        (b"\nSELECT 'a;", "line 2: a quote"),
        (b"SELECT 1 " + b"/* " * 200_000, "is never closed"),
        (b"SELECT " + b" ".join(b"$a%d$" % number for number in range(200_000)), "is never closed"),
        (b"PGDMP\x01", "pg_restore"),
    ],
    ids=["empty", "no key", "not SQL", "open quote", "open comments", "open dollar quotes", "archive"],
)
def test_an_unusable_source_is_an_error(shop, content, message):
    Path("dump.sql").write_bytes(content)
    done = shop.cli("discover", "data", "--from", "dump.sql")
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize("options", [[], ["--no-header"]], ids=str)
def test_files_with_no_header_get_their_columns_from_the_dump(project, options):
    dump = """CREATE TABLE customers (name text, id int, PRIMARY KEY (id));
        CREATE TABLE orders (id int, note text, customer_id int NOT NULL REFERENCES customers);"""
    project.write({"data/customers.csv": "Ann,1\nBo,2\n", "data/orders.csv": "7,a,2\n8,b,1\n", "dump.sql": dump})
    code = project.cli("discover", "data", "--from", "dump.sql", *options).stdout
    assert ('on="3", parent_on="2"' in code, code.count("header=False")) == (True, 2)
