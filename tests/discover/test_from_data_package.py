import json

import pytest

URL = "http://127.0.0.1:9/schemas/orders-schema.json"
ORDERS = {
    "fields": [{"name": "customer_id"}],
    "missingValues": ["", "NA"],
    "foreignKeys": [{"fields": "customer_id", "reference": {"resource": "people", "fields": "id"}}],
}
FROM_PACKAGE = ("data", "--from", "data/datapackage.json")


def with_package(shop, **schemas):
    resources = [{"name": name, "path": f"{name}.csv", "schema": schema} for name, schema in schemas.items()]
    package = {"resources": [{"name": "people", "path": "customers.csv"}, *resources]}
    return shop.write({"data/datapackage.json": json.dumps(package)})


@pytest.mark.parametrize("schema", [ORDERS, "../orders-schema.json", URL], ids=["inline", "file", "copy of a URL"])
def test_where_a_schema_may_be(shop, discovered, schema):
    with_package(shop, orders=schema).write({"orders-schema.json": json.dumps(ORDERS)})
    assert discovered(*FROM_PACKAGE) == {"orders.customer_id -> customers.id": {"nulls": "allow"}}


def test_a_schema_that_is_not_on_disk_is_listed(shop):
    assert f"save {URL} beside" in with_package(shop, orders=URL).cli("discover", *FROM_PACKAGE).stderr


def test_missing_values_are_null(shop, statuses):
    with_package(shop, orders=ORDERS).write({"data/orders.csv": "id,customer_id\n1,NA\n2,1\n"})
    assert statuses(*FROM_PACKAGE) == {"orders_customer_id": "pass"}


def test_required_composite_and_own_keys(shop, discovered):
    line = ["order_id", "line"]
    returns = {
        "fields": [{"name": name, "constraints": {"required": True}} for name in line],
        "foreignKeys": [{"fields": line, "reference": {"resource": "order_lines", "fields": line}}],
    }
    lines = {"foreignKeys": [{"fields": "order_id", "reference": {"resource": "", "fields": "line"}}]}
    with_package(shop, returns=returns, order_lines=lines)
    assert discovered(*FROM_PACKAGE) == {
        "returns.order_id+line -> order_lines.order_id+line": {"nulls": "fail"},
        "order_lines.order_id -> order_lines.line": {"nulls": "allow", "duplicate_parents": "warn"},
    }


@pytest.mark.parametrize(("text", "message"), [("{", "is not JSON"), ("{}", "it lacks 'resources'")])
def test_another_document_is_an_error(shop, text, message):
    done = shop.write({"data/datapackage.json": text}).cli("discover", *FROM_PACKAGE)
    assert done.returncode == 2
    assert message in done.stderr
