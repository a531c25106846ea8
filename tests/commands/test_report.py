"""report.html, in a real browser."""

import os
import shutil
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote, urlparse

import polars as pl
import pytest
from ordeq import Input, node
from playwright.sync_api import sync_playwright

from ordeq_integrity import ForeignKey, IntegrityError, run
from support.pipelines import Shop, csv

MARKUP = '<img src=x onerror="document.title=1"></svg>&amp;{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "the report's tests need Chromium, which is not installed"
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def open_report(project, browser):
    def open_report(**options):
        assert project.cli("report").returncode == 0
        page, requests = browser.new_page(offline=True, **options), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("integrity-results/report.html").absolute().as_uri())
        assert requests == [address]
        return page

    return open_report


def test_a_failing_check_is_explained(open_report):
    for keys in ([1], [1, 9], [1, 9, 9, 8]):
        with suppress(IntegrityError):
            Shop(keys, max_orphan_count=2).run()
    page = open_report()
    assert page.inner_text("h1") == "✕ 1 check: 1 failed"
    assert "Every k in orders must exist as k in products" in page.inner_text(".check")
    assert "it may be stale" in page.inner_text(".check")
    limit = page.locator(".trend line").bounding_box()["y"]
    assert [bar.bounding_box()["y"] < limit for bar in page.locator(".trend rect").all()] == [False, False, True]
    assert page.locator(".rows tbody tr").count() == 3
    link = page.locator(".check a").evaluate("link => link.href")
    assert pl.read_csv(unquote(urlparse(link).path)).height == 3


def test_users_text_stays_text_even_without_a_history(open_report):
    child, parent = Input(pl.DataFrame({MARKUP: [MARKUP]})), Input(pl.DataFrame({MARKUP: ["a"]}))
    key = ForeignKey(child, parent, on=MARKUP, name=MARKUP, description=MARKUP, on_orphans="warn")
    run(node(lambda rows: None, inputs=child), checks=key, history=False)
    page = open_report()
    assert (page.locator("img, script").count(), page.inner_text(".rows td")) == (0, MARKUP)
    assert Path(unquote(urlparse(page.locator(".check a").evaluate("link => link.href")).path)).is_file()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_hundred_checks_stay_readable(open_report, scheme):
    tables = [
        csv(f"table_{n}", **{f"k{column}": [9 if (n, column) == (7, 0) else 1] for column in range(5)})
        for n in range(25)
    ]
    keys = [
        ForeignKey(tables[n], tables[(n + c + 1) % 25], on=f"k{c}", parent_on="k4") for n in range(25) for c in range(4)
    ]
    with suppress(IntegrityError):
        run(*(node(lambda rows: None, inputs=table) for table in tables), checks=keys)
    page = open_report(color_scheme=scheme, viewport={"width": 800, "height": 600})
    assert page.locator(".verdicts tbody tr:visible").all_inner_texts()[0].split()[:3] == [
        "✕",
        "FAIL",
        "table_7_k0_table_8",
    ]
    assert (page.locator(".check[open]").count(), page.locator(".diagram .key:visible").count()) == (1, 1)
    page.get_by_text("All 100 keys").click()
    assert page.locator(".diagram .key:visible").count() == 101
    assert page.evaluate("document.documentElement.scrollWidth") == 800
    boxes = page.locator(".diagram rect").evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    apart = lambda a, b: a["right"] <= b["left"] or a["bottom"] <= b["top"]  # noqa: E731
    assert all(apart(a, b) or apart(b, a) for a, b in combinations(boxes, 2))
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(background[4:].split(",")[0]) < 50) == (scheme == "dark")
    page.locator(".diagram .key.pass text").first.click()
    assert page.locator(".check[open]").count() == 2
