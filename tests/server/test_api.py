import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

STORED_CHECKS = Path("integrity-results/state/stored-checks.json")


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["code"], error["details"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_with_no_key_there_is_no_access_until_one_is_made(serve_command, project):
    with serve_command(key="") as api:
        assert "ordeq-integrity keys create" in api.greeting
        for header in ("Bearer", f"Bearer {api.key}", "Basic x", b"Bearer \xff"):
            assert refusal(api.on("POST", headers={"Authorization": header}, content="{"))[:2] == (401, "UNAUTHORIZED")
        made = project.json("keys", "create", "--scope", "read-only")
        api.headers["Authorization"] = f"Bearer {made['key']}"
        assert api.on("GET").status_code == 200
        assert refusal(api.create()) == (
            403,
            "FORBIDDEN",
            {"current_scope": "read-only", "required_scope": "read-write"},
        )
        assert made["key"].encode() not in STORED_CHECKS.with_name("api-keys.json").read_bytes()
        project.cli("keys", "revoke", made["id"])
        assert (api.on("GET").status_code, bool(project.json("keys", "list")[0]["revoked_at"])) == (401, True)


def test_bad_input_gets_the_error_envelope(api):
    for field, value in [
        ("child_table_path", "orders.csv"),
        ("parent_table_path", "os.path"),
        ("child_column_name", "absent"),
        ("parent_column_name", ""),
        ("capture_interval", "monthly"),
        ("max_orphan_count", -1),
        ("max_orphan_count", 10**30),
        ("max_orphan_percent", 101),
        ("max_orphans", 1),
    ]:
        assert refusal(api.create(**{field: value})) == (400, "VALIDATION_ERROR", {"field": field})
    check = api.new_check(max_child_count=1)
    assert refusal(api.on("PATCH", check, json={"min_child_count": 2}))[2] == {"field": "min_child_count"}
    for body in ("{", "[]", '{"name": "\\ud800"}', '{"max_orphan_percent": NaN}', "[" * 20_000, b"\xff"):
        response = api.on("PATCH", check, content=body, headers={"Content-Type": "application/json"})
        assert refusal(response)[:2] == (400, "VALIDATION_ERROR")
    assert refusal(api.on("POST", content=iter([b" " * 70_000])))[:2] == (413, "PAYLOAD_TOO_LARGE")
    assert refusal(api.on("GET", params={"limit": 101}))[2] == {"field": "limit"}
    assert refusal(api.on("GET", "/r_ffffff")) == (404, "CHECK_NOT_FOUND", {"check_id": "r_ffffff"})
    assert refusal(api.get("/sdk/referential/os"))[:2] == (404, "ASSET_NOT_FOUND")
    api.on("PATCH", check, json={"is_active": False})
    assert refusal(api.on("POST", f"{check}/execute"))[:2] == (400, "VALIDATION_ERROR")


def test_pages_and_clearing_a_limit(api):
    checks = [api.new_check(max_orphan_count=1) for _ in range(3)]
    assert (
        api.on("PATCH", checks[0], json={"is_active": False, "max_orphan_count": None}).json()["data"][
            "max_orphan_count"
        ]
        is None
    )
    page = api.on("GET", params={"is_active": True, "limit": 1}).json()
    assert [f"/{item['id']}" for item in page["data"]["items"]] == [checks[1]]
    assert page["pagination"] == {"total": 2, "limit": 1, "offset": 0, "has_more": True}


def test_a_long_execution_blocks_nothing_and_shares_no_frame(api):
    execute = f"{api.new_check(child_table_path='slow')}/execute"
    Path("hold").touch()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(api.on, "POST", execute)
        wait_until(Path("holding").exists)
        Path("orders.csv").write_text("customer_id\n1\n")
        fresh = api.on("POST", execute).json()["data"]
        Path("holding").unlink()
    assert (fresh["status"], held.result().json()["data"]["status"]) == ("pass", "fail")


def test_a_stored_check_guards_a_pipeline_that_has_no_checks_in_code(api, project):
    check = api.new_check()
    done = project.cli("run", "job.py")
    assert (done.returncode, done.stdout.startswith(f"FAIL {check[1:]} (stored check)")) == (1, True)
    assert api.on("GET", f"{check}/results").json()["pagination"]["total"] == 1
    api.on("PATCH", check, json={"is_active": False})
    assert "no checks found" in project.cli("run", "job.py").stderr


def test_stored_checks_that_cannot_be_read_stop_a_run(api, project):
    api.new_check()
    STORED_CHECKS.write_bytes(b"damaged" * 1000)
    assert refusal(api.on("GET"))[:2] == (503, "HISTORY_UNAVAILABLE")
    for _ in ("damaged", "missing"):
        done = project.cli("run", "job.py")
        assert (done.returncode, "stored checks cannot be applied" in done.stderr) == (2, True)
        STORED_CHECKS.unlink(missing_ok=True)


def test_checks_in_code_appear_read_only_and_warn_is_pass(api, project):
    checks = """
        from ordeq_integrity import ForeignKey
        from store.tables import customers, orders
        in_code = ForeignKey(orders, customers, on="customer_id", on_orphans="warn")
    """
    project.write({"checks.py": checks}).cli("run", "job.py")
    (check,) = api.on("GET").json()["data"]["items"]
    assert (check["name"], check["source"], check["child_table_path"]) == ("in_code", "code", "orders")
    assert api.on("GET", f"/{check['id']}/results").json()["data"]["items"][0]["status"] == "pass"
    assert refusal(api.on("DELETE", f"/{check['id']}"))[:2] == (400, "VALIDATION_ERROR")


def test_a_due_check_runs_once_across_restarts_and_servers(serving, serve_command):
    def counts(api):
        return [api.on("GET", f"{check}/results").json()["pagination"]["total"] for check in checks]

    def make_old(*names):
        stored = json.loads(STORED_CHECKS.read_text())
        for check in stored["checks"]:
            if f"/r_{check['number']:06x}" in names:
                check["created_at"] = (datetime.now(UTC) - timedelta(hours=5)).isoformat()
        STORED_CHECKS.write_text(json.dumps(stored))

    with serving() as api:
        checks = [api.new_check(capture_interval=interval) for interval in ("hourly", "daily", "hourly", "hourly")]
        api.on("PATCH", checks[2], json={"is_active": False})
    make_old(*checks[:3])
    with serve_command() as api, serving():
        wait_until(lambda: counts(api)[0])
    make_old(checks[3])
    with serving() as api:
        wait_until(lambda: counts(api)[3])
        assert counts(api) == [1, 0, 0, 1]


def test_a_new_check_is_as_strict_as_one_in_python(api):
    made = api.create().json()["data"]
    assert (made["nulls"], made["duplicate_parents"]) == ("fail", "fail")
