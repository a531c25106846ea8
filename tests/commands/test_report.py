"""report.html, in a real browser."""

import os
import shlex
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path
from urllib.parse import unquote, urlparse

import polars as pl
import pytest
from ordeq import Input, node
from playwright.sync_api import sync_playwright

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run
from ordeq_integrity.present.report import write_report
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.run_files import find_run
from support.pipelines import Shop, csv, latest_run

MARKUP = '<img src=x onerror="document.title=1"></svg>&amp;{{7*7}}'
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}
SCREENS = pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])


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
    """Writes the latest run's page, or the one that the `report` command's `arguments` ask for."""

    def open_report(*arguments, out="integrity-results", **options):
        if arguments:
            assert project.cli("report", *arguments).returncode == 0
        else:
            write_report(folder := ResultsFolder(out), find_run(folder))
        page, requests = browser.new_page(offline=True, **options), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path(out, "report.html").absolute().as_uri())
        assert requests == [address]
        return page

    yield open_report
    for context in browser.contexts:
        context.close()


def stopping():
    return suppress(IntegrityError, DeclarationError)


def run_shop(keys, partition=None, **options):
    with stopping():
        Shop(keys, **options).run(partition=partition)


def run_frames(child, parent, **options):
    child, parent = Input(pl.DataFrame(child)), Input(pl.DataFrame(parent))
    with stopping():
        run(
            node(lambda rows: None, inputs=child),
            checks=ForeignKey(child, parent, **{"on": "k", "name": "fk"} | options),
        )


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents()]


def cells(page, table):
    return [texts(row, "td") for row in page.locator(f"{table} tbody tr").all()]


def linked_file(page):
    return Path(unquote(urlparse(page.locator(".file a").evaluate("link => link.href")).path))


def follow(project, command):
    program, *arguments = shlex.split(command)
    assert program == "ordeq-integrity"
    return project.cli(*arguments)


@SCREENS
@pytest.mark.parametrize("count", [3, 100])
def test_the_first_screen_tells_the_story(open_report, screen, count):
    run_many(count)
    page = open_report(viewport=screen)
    assert page.inner_text("h1") == "✕ The run was stopped by table_0_k0_table_1"
    assert page.inner_text(".tally") == f"{count} checks: 1 failed, {count - 1} passed."
    for fact in ("The pipeline did not go on", "Partition 2026-12-03", latest_run().id):
        assert fact in page.inner_text("header")
    assert page.inner_text(".stake") == "1 orphan in 1 row"
    command = page.locator(".step pre").bounding_box()
    assert command["y"] + command["height"] < screen["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


def run_many(count):
    tables = [csv(f"table_{n}", **{f"k{c}": [1 if n or c else 9] for c in range(5)}) for n in range(25)]
    keys = [
        ForeignKey(tables[n], tables[(n + c + 1) % 25], on=f"k{c}", parent_on="k4") for n in range(25) for c in range(4)
    ]
    with stopping():
        run(*(node(lambda rows: None, inputs=table) for table in tables), checks=keys[:count], partition="2026-12-03")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_hundred_checks_show_the_failing_one_first(open_report, scheme):
    run_many(100)
    page = open_report(color_scheme=scheme)
    assert page.locator(".check:visible").count() == 1
    assert page.locator(".diagram .key:visible").count() == 1
    page.get_by_text("All 100 keys").click()
    boxes = page.locator(".diagram rect").evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    apart = lambda a, b: a["right"] <= b["left"] or a["bottom"] <= b["top"]  # noqa: E731
    assert all(apart(a, b) or apart(b, a) for a, b in combinations(boxes, 2))
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(background[4:].split(",")[0]) < 50) == (scheme == "dark")
    page.locator(".diagram .key.pass text").first.click()
    assert page.locator(".check[open]:visible").count() == 2


@pytest.mark.parametrize("name", ["fk", "it's $(a) key", "-x"])
def test_the_command_to_copy_shows_this_runs_rows(project, open_report, name):
    for keys in ([1, 987], [1, 2]):
        with stopping():
            Shop(keys, name=name).run(output_dir="my results", partition=keys[1])
    page = open_report("--out", "my results", "--partition", "987", out="my results")
    assert "987" in follow(project, page.inner_text(".step pre")).stdout.partition("By key")[2]


def test_a_check_of_other_runs_is_apart_and_dated(open_report):
    run_shop([9], name="deleted")
    when = latest_run().results[0].checked_at
    run_shop([1])
    page = open_report()
    assert page.inner_text("h1") == "✓ The run ended well"
    assert page.inner_text(".tally") == "1 check: 1 passed."
    assert texts(page, ".check summary b") == ["fk"]
    assert page.text_content(".elsewhere li").startswith(f"{when:%Y-%m-%d %H:%M} UTC: deleted")


def test_a_skipped_check_is_no_older_pass(open_report):
    run_shop([1])
    shop = Shop([1])
    run(node(lambda rows: None, inputs=shop.products), checks=shop.key, allow_unchecked=True)
    page = open_report()
    assert page.inner_text("h1") == "· The run ended well, but nothing was checked"
    assert page.inner_text(".tally") == "1 check: 1 skipped."


def broken(rows):
    raise ValueError("too few rows")


def test_a_check_node_that_stops_the_run_is_listed(open_report):
    shop = Shop([1])
    with pytest.raises(ValueError, match="too few"):
        shop.run(node(broken, inputs=shop.orders, checks=shop.orders))
    page = open_report()
    assert page.inner_text("h1") == "✕ The run was stopped by broken"
    assert page.inner_text(".tally") == "2 checks: 1 failed, 1 passed."
    assert page.inner_text(".stake") == "ValueError: too few rows"


def test_a_crash_does_not_look_like_a_good_run(open_report):
    shop = Shop([1])
    with pytest.raises(ValueError, match="too few"):
        shop.run(node(broken, inputs=shop.total))
    page = open_report()
    assert page.inner_text("h1") == "? The run crashed in broken"
    assert page.inner_text("header pre") == "ValueError: too few rows"


def test_a_refused_run_and_an_unfinished_one_say_so(open_report):
    shop, pages = Shop([1]), []
    shop.run(node(lambda rows: pages.append(open_report()), inputs=shop.total))
    assert pages[0].inner_text("h1") == "? The run is unfinished"
    with stopping():
        shop.run(checks=[])
    assert open_report().inner_text("h1") == "? The run was refused"


def test_the_trend_has_dates_values_gaps_and_the_limit_that_bound(open_report):
    run_shop([1] * 96 + [9] * 4, max_orphan_count=10)
    run_shop([1], where="missing = 1")
    run_shop([1] * 95 + [9] * 5, max_orphan_count=50, max_orphan_percent=2)
    page = open_report()
    assert texts(page, ".point b") == ["✕ 5", "?", "✓ 4"]
    assert texts(page, ".point span") == ["≤ 2", "", "≤ 10"]
    assert texts(page, ".point time")[0].startswith(f"{latest_run().results[0].checked_at:%b %d}")
    bars, limits = ([each.bounding_box()["y"] for each in page.locator(kind).all()] for kind in (".bar", ".limit"))
    assert [bar < limit for bar, limit in zip(bars, limits, strict=True)] == [True, False]


def test_each_key_has_its_state(open_report):
    run_frames({"k": [1, 7, 8, 9]}, {"k": [1]})
    run_frames({"k": [1, 7, 8, *range(11, 19)]}, {"k": [1, 8]})
    states = {key: state for key, _, state in cells(open_report(), ".keys")}
    assert states == {"7": "open", "8": "resolved", "9": "gone"} | {str(key): "new" for key in range(11, 19)}


@pytest.mark.parametrize(
    ("child", "parent", "options", "cause", "rows"),
    [
        ([1], [1, 1], {}, "1 duplicate parent key", 2),
        ([1, 1], [1], {"max_child_count": 1}, "1 parent with too many children", 1),
        ([1], [1, 2], {"min_child_count": 1}, "1 parent with too few children", 1),
        ([1, None, 9], [1], {}, "2 orphans", 2),
    ],
)
def test_every_kind_of_failure_has_its_cause_and_rows(open_report, child, parent, options, cause, rows):
    run_frames({"k": child}, {"k": parent}, **options)
    page = open_report()
    assert page.inner_text(".stake").startswith(cause)
    assert len(cells(page, ".rows")) == rows
    assert pl.read_csv(linked_file(page)).height == rows


def test_an_older_runs_page_keeps_to_that_run(open_report):
    run_shop([1])
    run_shop([1, 9])
    older = latest_run()
    run_shop([1, 8, 8])
    page = open_report("--run", older.id)
    assert texts(page, ".point b") == ["✕ 1", "✓ 0"]
    assert cells(page, ".rows")[0][0] == "9"
    assert pl.read_csv(linked_file(page))["k"].to_list() == [9]
    assert page.inner_text(".file code") == str(older.results[0].orphans_path)


def test_a_users_own_output_is_sampled_until_another_run_replaces_it(open_report):
    run_shop([1, 9], orphans=csv("mine"))
    older = latest_run()
    assert cells(open_report(), ".rows")[0][0] == "9"
    run_shop([1, 8], orphans=csv("mine"))
    assert cells(open_report("--run", older.id), ".rows") == []


@pytest.mark.parametrize("content", [b"k;_row;_reason\r\n9;2;no such key\r\n", b"k,_row,_reason\n\xfc,2,x\n", b""])
def test_a_file_saved_again_from_excel_only_loses_its_sample(open_report, content):
    run_shop([1, 9])
    latest_run().results[0].orphans_path.write_bytes(content)
    page = open_report()
    assert "No sample" in page.inner_text(".file")
    assert cells(page, ".keys")[0][0] == "9"


@SCREENS
@pytest.mark.parametrize("stem", ["x" * 300, "注文商品" * 20], ids=["long", "CJK"])
def test_long_names_and_keys_stay_readable(open_report, screen, stem):
    keys, column = [f"{stem}1", f"{stem}2"], f"{stem}_id"
    run_frames({column: keys}, {column: ["a"]}, on=column, name=stem)
    page = open_report(viewport=screen)
    assert texts(page, ".keys code") == [f'"{key}"' for key in keys]
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
    count = page.locator(".keys td.number").first.bounding_box()
    assert count["x"] + count["width"] < screen["width"]
    box, label = (page.locator(f".diagram .key {part}").bounding_box() for part in ("rect", "text"))
    assert label["width"] < box["width"]


def test_long_table_names_stay_apart_in_the_diagram(open_report):
    tables = [csv(f"{'x' * 50}{middle}{'x' * 50}", k=[1]) for middle in "ab"]
    run(node(lambda rows: None, inputs=tables[0]), checks=ForeignKey(*tables, on="k"))
    assert len(set(texts(open_report(), ".diagram g text"))) == 2


def test_a_description_is_shown_as_typed(open_report):
    run_shop([9], description="Ask\xa0Sales.\nThen rerun.\u202e")
    assert open_report().inner_text(".description") == "Ask\xa0Sales.\nThen rerun.\\u202e"


def test_users_text_stays_text_even_without_a_history(open_report):
    child, parent = Input(pl.DataFrame({MARKUP: [MARKUP]})), Input(pl.DataFrame({MARKUP: ["a"]}))
    key = ForeignKey(child, parent, on=MARKUP, name=MARKUP, description=MARKUP)
    with stopping():
        run(node(lambda rows: None, inputs=child), checks=key, history=False, partition=MARKUP)
    page = open_report()
    assert page.locator("img, script").count() == 0
    assert page.inner_text(".rows td") == MARKUP
    assert MARKUP in page.title()
    assert linked_file(page).is_file()


def test_what_is_at_stake(open_report):
    run_frames({"k": [1, 9], "amount": [314.3, 4.2]}, {"k": [1]}, measure="amount")
    assert open_report().inner_text(".stake") == "1 orphan in 2 rows, amount 4.20 of 318.50"


def test_a_stale_parent_shows_its_file_and_age(open_report):
    shop, changed = Shop([1, 9]), time.time() - 3.5 * 86_400
    os.utime("products.csv", (changed, changed))
    with stopping():
        shop.run()
    page = open_report()
    assert "products last changed 3 days before this run" in page.inner_text(".step")
    assert (
        f"products.csv, last changed {datetime.fromtimestamp(changed, UTC):%Y-%m-%d %H:%M}" in texts(page, ".origin")[1]
    )


def test_known_rows_do_not_hide_the_new_ones(project, open_report):
    run_shop([1, *[9] * 20], known="known.csv")
    assert follow(project, texts(open_report(), ".step pre")[1]).returncode == 0
    run_shop([1, *[9] * 20, 8], known="known.csv")
    page = open_report()
    assert page.inner_text(".stake") == "1 orphan in 22 rows; 20 rows with known keys"
    assert [row[0] for row in cells(page, ".rows")[:2]] == ["8", "9"]


def test_the_backlog_and_the_partitions_to_run_again(project, open_report):
    run_shop([1, 2, 9], "monday", on_orphans="quarantine")
    shop = Shop([1, 2], on_orphans="quarantine")
    csv("products", k=[1, 2, 9])
    shop.run(partition="tuesday")
    page = open_report()
    assert page.inner_text("h1") == "! The run ended well, with warnings"
    assert cells(page, ".backlog") == [["monday", "1", "1"]]
    assert follow(project, page.inner_text(".step pre")).stdout == "monday\n"


def test_replayed_rows_leave_the_backlog(open_report):
    run_shop([1, 2, 9], "monday", on_orphans="quarantine", replay=True)
    shop = Shop([1, 2], on_orphans="quarantine", replay=True)
    csv("products", k=[1, 2, 9])
    shop.run(partition="tuesday")
    page = open_report()
    assert page.inner_text(".found").endswith("1 row replayed")
    assert cells(page, ".backlog") == []
