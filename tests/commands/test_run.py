"""`ordeq-integrity run`: programs in which nothing was edited."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.pipelines import latest_run, written
from support.projects import SHOP

GOOD = {"orders.csv": "order_id,product_id\n1,P1\n"}
PROGRAMS = {
    "ordeq.run": "import ordeq\nordeq.run('shop.nodes')",
    "ordeq.pipeline": """
        import ordeq, shop_catalog as catalog
        from shop import nodes
        sell = ordeq.pipeline(nodes, inputs=[catalog.orders], outputs=[catalog.sales])
        sell(catalog.orders.load()).write_csv("sales.csv")
    """,
    "Ordeq's command line": "import sys, ordeq_cli_runner as cli\nsys.argv += ['run', 'shop.nodes']\ncli.main()",
    "a plan": "import ordeq, ordeq_integrity\nordeq.run(*ordeq_integrity.plan('shop.nodes'))",
    "our run": "import ordeq_integrity\nordeq_integrity.run('shop.nodes')",
    "a spawned process": """
        import multiprocessing, ordeq
        def work():
            try:
                ordeq.run("shop.nodes")
            except Exception:
                pass
        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=work)
            process.start()
            process.join()
    """,
    "another program": "import subprocess, sys\nsubprocess.run([sys.executable, '-m', 'shop'], capture_output=True)",
    "a swallowed error": "import ordeq\ntry:\n    ordeq.run('shop.nodes')\nexcept Exception:\n    pass",
}


def test_a_module(project):
    failed = project.write(SHOP).cli("run", "-m", "shop")
    assert (failed.returncode, written("sales")) == (1, [])
    assert f"rows saved to integrity-results/runs/{latest_run().id}/orphans/orders_product.csv" in failed.stdout
    assert (project.write(GOOD).cli("run", "-m", "shop").returncode, written("sales")) == (0, ["sales"])


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_way_to_start_a_graph_is_guarded(project, program):
    done = project.write(SHOP | {"main.py": PROGRAMS[program]}).cli("run", "main.py", "--out", "elsewhere")
    assert (done.returncode, "FAIL orders_product" in done.stdout) == (1, True)
    assert written("sales", "elsewhere/orphans/orders_product") == ["elsewhere/orphans/orders_product"]


def test_ordeqs_own_command(project):
    done = project.write(SHOP).cli("run", "-m", "ordeq_cli_runner", "--", "run", "shop.nodes")
    assert done.returncode == 1
    assert written("sales") == []


def test_some_run_of_the_program_must_be_checked_unless_that_is_waived(project):
    unchecked = "import ordeq\nordeq.run(ordeq.node(lambda: 1))\n"
    project.write(SHOP | GOOD | {"both.py": f"{unchecked}ordeq.run('shop.nodes')", "one.py": unchecked})
    assert project.cli("run", "both.py").returncode == 0
    assert "--allow-unchecked" in project.cli("run", "one.py").stderr
    assert latest_run().ending == "refused"
    assert project.cli("run", "one.py", "--allow-unchecked").returncode == 0


def test_a_single_script_whose_checks_import_it(project):
    script = """
        import sys
        from ordeq import node, run
        from ordeq_polars import PolarsEagerCSV
        orders, products = PolarsEagerCSV(path="orders.csv"), PolarsEagerCSV(path="products.csv")
        @node(inputs=orders)
        def show(orders):
            print("ran with", sys.argv[1:])
        run(show)
    """
    checks = SHOP["shop/checks.py"].replace("shop_catalog", "job")
    done = project.write(SHOP | GOOD | {"jobs/job.py": script, "jobs/checks.py": checks}).cli(
        "run", "jobs/job.py", "--json", "--", "--day", "1"
    )
    assert (done.returncode, done.stdout[0], done.stderr) == (0, "[", "ran with ['--day', '1']\n")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("print('hello')", "ran no Ordeq graph"),
        ("import ordeq\nordeq.run(ordeq.node(lambda: 1))", "no checks found"),
        (
            "import contextlib, ordeq\nwith contextlib.suppress(Exception):\n"
            "    ordeq.run('shop.nodes', ordeq.node(lambda: 1 / 0))",
            "the run crashed in <lambda> (ZeroDivisionError",
        ),
        ("import ordeq\nordeq.run('shop.nodes')\n1 / 0", "main.py, line 3: ZeroDivisionError"),
        ("from ordeq_integrity import ForeignKey\nForeignKey(1, 2, on='k')", "main.py, line 2: the foreign key on 'k'"),
    ],
)
def test_errors(project, program, message):
    done = project.write(SHOP | GOOD | {"main.py": program}).cli("run", "main.py")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("arguments", [["absent.py"], ["-m", "absent"], ["-m", "absent.inner"], []])
def test_no_such_program(project, arguments):
    assert project.cli("run", *arguments).returncode == 2


def test_the_programs_own_exit_status_is_kept(project):
    project.write(SHOP | GOOD | {"main.py": "import ordeq\nordeq.run('shop.nodes')\nraise SystemExit(7)"})
    assert project.cli("run", "main.py").returncode == 7


def test_named_checks_a_failing_check_node_and_junit(project):
    more = """
        from ordeq import node
        import shop_catalog as catalog
        from shop.checks import orders_product
        @node(inputs=catalog.orders, checks=catalog.orders)
        def enough_rows(orders):
            assert orders.height > 5, "too few <rows> \\x1b[2J"
    """
    done = project.write(SHOP | GOOD | {"more.py": more}).cli(
        "run", "-m", "shop", "--checks", "more", "--junit", "j.xml"
    )
    assert (done.returncode, written("sales")) == (1, [])
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert (
        suite.find("testcase[@name='enough_rows']/failure").get("message") == r"AssertionError: too few <rows> \x1b[2J"
    )


def test_declared_checks_run_without_the_pipeline(project):
    (result,) = project.write(SHOP | GOOD).json("check", "--checks", "shop.checks")
    assert (result["name"], result["status"], written("sales")) == ("orders_product", "pass", [])


def test_an_error_outside_any_check_is_in_the_junit_file(project):
    project.write(SHOP).cli("run", "-m", "shop", "--checks", "mistyped", "--junit", "j.xml")
    assert ElementTree.parse("j.xml").find("testsuite").get("errors") == "1"


def test_a_program_that_changes_folder_starts_processes_and_runs_twice(project):
    program = """
        import os, ordeq, shop.checks, shop.nodes
        os.chdir("day")
        os.system("echo noise")
        for keys in ("P9", "P1"):
            open("orders.csv", "w").write("product_id\\n" + keys)
            try:
                ordeq.run("shop.nodes")
            except Exception:
                pass
    """
    project.write(SHOP | {"main.py": program, "day/products.csv": SHOP["products.csv"]})
    first, second = project.json("run", "main.py")
    assert "P9" in Path(first["orphans_path"]).read_text()
    assert Path(second["orphans_path"]).is_relative_to(project.folder / "integrity-results")


def test_a_program_does_not_take_our_command_for_its_own(project):
    project.write({"main.py": "import click\nassert click.get_current_context(silent=True) is None"})
    assert project.python("-m", "ordeq_integrity", "run", "main.py", "--allow-unchecked").returncode == 0


def test_ctrl_c_does_not_look_like_a_failed_check(project):
    project.write({"main.py": "raise KeyboardInterrupt"})
    assert project.python("-m", "ordeq_integrity", "run", "main.py").returncode == 130
