import json

import pytest

KEY = "orders.customer_id -> customers.id"
TARGET = {"to": "ref('customers')", "field": "id"}
FROM_DBT = ("data", "--from", "dbt")


def with_column(shop, project_settings="", **column):
    """JSON is YAML too."""
    models = {"models": [{"name": "orders", "columns": [{"name": "customer_id", **column}]}]}
    project = f"name: shop\n{project_settings}"
    return shop.write({"dbt/dbt_project.yml": project, "dbt/models/marts/schema.yml": json.dumps(models)})


def with_config(shop, **config):
    return with_column(shop, data_tests=[{"relationships": {"arguments": TARGET, "config": config}}])


@pytest.mark.parametrize(
    "column",
    [
        {"tests": [{"relationships": TARGET}]},
        {"tests": [{"relationships": None, **TARGET}]},
        {"data_tests": [{"name": "known", "test_name": "relationships", **TARGET}]},
        {"tests": [{"relationships": {"to": "{{ ref('shop', 'customers', v=2) }}", "field": "ID"}}]},
        {"tests": [{"relationships": {"to": "ref('customers', version='2')", "field": "id"}}]},
        {"constraints": [{"type": "foreign_key", "to": "ref('customers')", "to_columns": ["id"]}]},
        {"constraints": [{"type": "foreign_key", "expression": "analytics.customers (id)"}]},
        {"tests": [{"relationships": TARGET}, {"not_null": {"config": {"severity": "warn"}}}]},
    ],
)
def test_the_ways_to_state_a_key(shop, discovered, column):
    with_column(shop, **column)
    assert discovered(*FROM_DBT) == {KEY: {"nulls": "allow"}}


def test_not_null(shop, discovered):
    with_column(shop, tests=["not_null", {"relationships": TARGET}])
    assert discovered(*FROM_DBT) == {KEY: {"nulls": "fail"}}


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({"severity": "WARN"}, {"on_orphans": "warn"}),
        ({"error_if": ">10"}, {"max_orphan_count": 10}),
        ({"error_if": ">= 10"}, {"max_orphan_count": 9}),
        ({"where": "status != 'open'"}, {"where": "status != 'open'"}),
        ({"where": "STATUS = 'paid'"}, {"where": "status = 'paid'"}),
    ],
)
def test_settings_become_options(shop, discovered, config, options):
    with_config(shop, **config)
    assert discovered(*FROM_DBT) == {KEY: {"nulls": "allow", **options}}


def test_the_project_sets_the_severity_of_a_folder(shop, discovered):
    with_column(shop, "data_tests: {shop: {marts: {+severity: warn}}}", tests=[{"relationships": TARGET}])
    assert discovered(*FROM_DBT)[KEY]["on_orphans"] == "warn"


def test_a_condition_on_numbers_runs_on_a_text_file(shop, statuses):
    with_config(shop, where="amount > 10").write({"data/orders.csv": "customer_id,amount\n1,100\n9,5\n"})
    assert statuses(*FROM_DBT) == {"orders_customer_id": "pass"}


def test_a_function_in_a_condition_is_not_run(shop):
    (key,) = with_config(shop, where="lower(status) = 'open'").json("discover", *FROM_DBT)
    assert key["status"] == "skipped"


@pytest.mark.parametrize(
    ("config", "note"),
    [
        ({"enabled": False}, "enabled: False"),
        ({"severity": "{{ var('level') }}"}, "Jinja is not run"),
        ({"error_if": "=3"}, "no plain limit"),
        ({"where": "id > {{ var('first') }}"}, "holds Jinja"),
        ({"where": "id in (select id from read_csv('other.csv'))"}, "not plain SQL"),
        ({"where": "day > 1"}, 'orders has no column "day"'),
    ],
)
def test_a_test_without_an_equivalent_is_listed(shop, config, note):
    done = with_config(shop, **config).cli("discover", *FROM_DBT)
    assert note in done.stderr
    assert "ForeignKey(" not in done.stdout


def test_sources_composite_keys_and_conditions_on_both_tables(shop, discovered):
    sources = """
        sources:
          - name: till
            tables:
              - {name: buyers, identifier: customers}
              - name: orders
                tests:
                  - dbt_utils.relationships_where:
                      column_name: customer_id
                      to: source('till', 'buyers')
                      field: id
                      from_condition: status = 'paid'
                      to_condition: name <> 'Ann'
        models:
          - name: returns
            constraints:
              - {type: primary_key, columns: [order_id, line]}
              - {type: foreign_key, columns: [order_id, line], to: ref('order_lines'), to_columns: [order_id, line]}
    """
    shop.write({"schema.yml": sources})
    assert discovered("data", "--from", "schema.yml") == {
        KEY: {"nulls": "allow", "where": "status = 'paid'", "parent_where": "name <> 'Ann'"},
        "returns.order_id+line -> order_lines.order_id+line": {"nulls": "fail"},
    }


@pytest.mark.parametrize("text", ["models: [", "models: [orders]", "a: !!python/object/apply:print [ran]"])
def test_bad_yaml_is_an_error_that_names_the_file(shop, text):
    done = shop.write({"schema.yml": text}).cli("discover", "data", "--from", "schema.yml")
    assert done.returncode == 2
    assert done.stderr.startswith("error: schema.yml")
