"""The real AnomalyArmor client and schemathesis, against our server on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.effort import cases

ASSET = "store.tables"


@pytest.fixture
def home(tmp_path, monkeypatch, api):
    """The client defaults to a public host, and writes to the home folder."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ARMOR_API_URL", api.url)
    monkeypatch.setenv("ARMOR_API_KEY", api.key)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def client(api, home):
    from anomalyarmor import Client

    with Client(api_key=api.key, api_url=api.url) as client:
        yield client.referential


def tool(name, *arguments):
    command = [str(Path(sys.executable).with_name(name)), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "200"}, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_finding_orphaned_orders_with_all_eight_calls(client):
    from anomalyarmor.exceptions import NotFoundError

    check = client.create(ASSET, "orders", "customer_id", "customers", "customer_id", name="Orders to customers")
    failed = client.execute(ASSET, check.id)
    assert (failed.status, failed.orphan_percent, failed.orphan_sample) == (
        "fail",
        50,
        [{"customer_id": None}, {"customer_id": 99999}],
    )
    assert (failed.referential_check_id, client.summary(ASSET).failing_checks) == (check.internal_id, 1)
    assert client.update(ASSET, check.id, max_orphan_count=2).name == "Orders to customers"
    passed = client.execute(ASSET, check.id)
    assert (client.results(ASSET, check.id), passed.status) == ([passed, failed], "pass")
    assert client.list(ASSET, is_active=True) == [client.get(ASSET, check.id)]
    assert client.get(ASSET, check.id).last_checked_at == passed.checked_at
    client.delete(ASSET, check.id)
    with pytest.raises(NotFoundError):
        client.get(ASSET, check.id)


def test_bounding_line_items_per_order(client):
    check = client.create(ASSET, "items", "order_id", "orders", "order_id", min_child_count=1, max_child_count=2)
    result = client.execute(ASSET, check.id)
    assert (result.status, result.orphan_count, result.parents_below_min, result.parents_above_max) == ("fail", 0, 2, 1)


def test_an_error_is_a_result_that_the_client_accepts(client):
    check = client.create(ASSET, "orders", "customer_id", "customers", "customer_id")
    Path("customers.csv").unlink()
    result = client.execute(ASSET, check.id)
    assert (result.status, result.orphan_count, "customers" in result.error_message) == ("error", 0, True)


def test_the_clients_command_line(api, home):
    check_id = api.new_check(max_orphan_count=2)[1:]
    tool("armor", "auth", "login", "--api-key", api.key, "--api-url", api.url)
    assert check_id in tool("armor", "referential", "list", ASSET)
    assert "pass" in tool("armor", "referential", "execute", ASSET, check_id[:8]).lower()


@pytest.mark.parametrize("known_check", [True, False])
def test_the_openapi_description_is_true(api, known_check):
    check = api.new_check()
    api.on("POST", f"{check}/execute")
    root = api.url.removesuffix("/api/v1")
    Path("openapi.json").write_text(json.dumps(api.get(f"{root}/openapi.json").json()))
    known = f'check_id = "{check[1:]}"' if known_check else ""
    Path("schemathesis.toml").write_text(f'[parameters]\nasset_id = "{ASSET}"\n{known}\n')
    phases = "coverage,fuzzing" if known_check else cases("fuzzing", "coverage,fuzzing")
    report = tool(
        *("schemathesis", "run", "openapi.json", "--url", root, "--header", f"Authorization: Bearer {api.key}"),
        *("--seed", "1", "--max-examples", str(cases(2, 15)), "--phases", phases),
        # A body that fits the schema is still refused when it names an unknown table.
        *("--exclude-checks", "positive_data_acceptance"),
        *(("--exclude-method", "DELETE") if known_check else ()),
    )
    assert "passed" in report
