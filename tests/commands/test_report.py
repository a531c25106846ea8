"""report.html, in a real browser."""

import os
import re
import shlex
import shutil
import time
from contextlib import chdir, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from io import BytesIO
from itertools import combinations, pairwise
from pathlib import Path
from urllib.parse import unquote, urlparse
from zipfile import ZipFile

import polars as pl
import pytest
from ordeq import Input, node
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run
from ordeq_integrity.present.report import write_report
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.run_files import find_run
from support import backlog
from support.pipelines import Shop, csv, latest_run
from support.projects import ROOT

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
        offline = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture(scope="module")
def open_page(browser):
    """Open a file in the one tab that all tests share, because a new tab is slow."""
    page, requests = browser.new_page(offline=True), []
    page.on("request", lambda request: requests.append(request.url))

    def open_page(path, viewport=LAPTOP, color_scheme="light"):
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=color_scheme)
        requests.clear()
        page.goto(address := path.absolute().as_uri())
        assert requests == [address]
        return page

    return open_page


@pytest.fixture
def open_report(project, open_page):
    """Write and open the latest run's report, or the one that the `report` command's `arguments` ask for."""

    def open_report(*arguments, out="integrity-results", **options):
        if arguments:
            assert project.cli("report", *arguments).returncode == 0
        else:
            write_report(folder := ResultsFolder(out), find_run(folder))
        return open_page(Path(out, "report.html"), **options)

    return open_report


@pytest.fixture(scope="module")
def report_of_many(tmp_path_factory):
    """Return the report and the id of a run with `count` checks, of which one fails."""

    @cache
    def report_of_many(count):
        with chdir(tmp_path_factory.mktemp("many")):
            run_many(count)
            write_report(folder := ResultsFolder(), latest_run())
            return folder.location / "report.html", latest_run().id

    return report_of_many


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


def cells_of_rows(page, selector):
    return page.locator(selector).evaluate_all(
        "rows => rows.map(row => [...row.cells].map(td => td.textContent.trim()))"
    )


def cells(page, table):
    return cells_of_rows(page, f"{table} tbody tr")


def linked_file(page):
    return Path(unquote(urlparse(page.locator(".file a").evaluate("link => link.href")).path))


def follow(project, command):
    program, *arguments = shlex.split(command)
    assert program == "ordeq-integrity"
    return project.cli(*arguments)


@SCREENS
@pytest.mark.parametrize("count", [3, 100])
def test_the_first_screen_tells_the_story(report_of_many, open_page, screen, count):
    report, run_id = report_of_many(count)
    page = open_page(report, viewport=screen)
    assert page.inner_text("h1") == "✕ The run was stopped by table_0_k0_table_1"
    assert page.inner_text(".tally") == f"{count} checks: 1 failed, {count - 1} passed."
    for fact in ("were not updated", "Partition 2026-12-03", run_id):
        assert fact in page.inner_text("header")
    assert page.inner_text(".stake") == "1 orphan in 1 row"
    command = page.locator(".step pre").first.bounding_box()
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
def test_a_hundred_checks_show_the_failing_one_first(report_of_many, open_page, scheme):
    page = open_page(report_of_many(100)[0], color_scheme=scheme)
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
    assert page.inner_text("h1") == "✓ The run succeeded"
    assert page.inner_text(".tally") == "1 check: 1 passed."
    assert texts(page, ".check summary b") == ["fk"]
    assert page.text_content(".elsewhere li").startswith(f"{when:%Y-%m-%d %H:%M} UTC: deleted")


def test_a_skipped_check_is_no_older_pass(open_report):
    run_shop([1])
    shop = Shop([1])
    run(node(lambda rows: None, inputs=shop.products), checks=shop.key, allow_unchecked=True)
    page = open_report()
    assert page.inner_text("h1") == "· The run succeeded, but nothing was checked"
    assert page.inner_text(".tally") == "1 check: 1 skipped."
    assert page.inner_text(".found") == "not checked: no node of this run loads or saves orders"


def broken(rows):
    raise ValueError("too few rows")


def test_a_check_node_that_stops_the_run_is_listed(open_report):
    shop = Shop([1])
    with pytest.raises(ValueError, match="too few"):
        shop.run(node(broken, inputs=shop.orders, checks=shop.orders))
    page = open_report()
    assert page.inner_text("h1") == "✕ The run was stopped by broken"
    assert page.inner_text(".tally") == "2 checks: 1 failed, 1 passed."
    assert page.inner_text(".stake") == page.inner_text(".check pre") == "ValueError: too few rows"


def test_a_crash_does_not_look_like_a_good_run(open_report):
    shop = Shop([1])
    with pytest.raises(ValueError, match="too few"):
        shop.run(node(broken, inputs=shop.total))
    page = open_report()
    assert page.inner_text("h1") == "? The run crashed in broken"
    assert page.inner_text("header pre") == "ValueError: too few rows"
    assert page.text_content("body").count("too few rows") == 1


def test_a_checks_error_is_in_its_own_section(open_report):
    run_shop([1], where="absent = 1")
    assert open_report().inner_text(".check pre") == latest_run().results[0].error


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
    assert texts(page, ".point > span") == ["≤ 2", "", "≤ 10"]
    assert texts(page, ".point .label")[0].startswith(f"{latest_run().results[0].checked_at:%b %d}")
    bars, limits = ([each.bounding_box()["y"] for each in page.locator(kind).all()] for kind in (".bar", ".limit"))
    assert [bar < limit for bar, limit in zip(bars, limits, strict=True)] == [True, False]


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
    assert texts(page, ".keys code") == keys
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


def test_pending_keys_are_listed_after_the_orphans(open_report):
    now, day = datetime.now(UTC), timedelta(days=1)
    run_frames({"k": [1, 8, 9], "at": [now, now, now - 2 * day]}, {"k": [1]}, at="at", grace=day)
    orphan, pending = cells(open_report(), ".keys")
    assert (orphan[0][0], orphan[1]) == ("9", "1")
    assert pending == ["8 pending: its parent may still arrive in time", ""]


def test_the_page_has_no_other_cell_unless_it_is_asked_for(open_report):
    child = {"id": [71, 72], "k": [1, 9], "email": ["a", "ann@shop.test"], "_reason": ["", "private"], "net": [1, 5]}
    run_frames(child, {"k": [1, 1], "supplier": ["Secret Ltd", "b"]}, measure="net", row_key="id")
    page = open_report()
    assert cells(page, ".rows") == [["72", "9", "5", "2", "no such key"], ["1", "1"], ["1", "2"]]
    assert [word in page.content() for word in ("ann@", "private", "Secret")] == [False] * 3
    assert [word in open_report("--rows").content() for word in ("ann@", "private", "Secret")] == [True] * 3


def test_keys_that_come_and_go_are_shown_as_inspect_shows_them(project, open_report):
    run_frames({"k": [7, 8]}, {"k": [1]})
    run_frames({"k": [8, 9]}, {"k": [1, 7]})
    page = open_report()
    line = "keys since the last run: 1 new (9), 1 still open, 1 resolved (7)"
    assert line in texts(page, ".findings li")
    assert line in project.cli("inspect", "fk").stdout
    assert [row[0].split()[1:2] for row in cells(page, ".keys")] == [[], ["new"]]


def test_accepted_keys_are_listed_with_their_file(open_report):
    Path("known.csv").write_text("k,_rows\n" + "".join(f"{key},\n" for key in range(10, 18)))
    run_frames({"k": [1, 9, *range(10, 18), *[10] * 5]}, {"k": [1]}, known="known.csv")
    page = open_report()
    assert cells(page, ".keys")[1:] == [["10 accepted", "6"], *([f"{key} accepted", "1"] for key in range(11, 18))]
    assert "13 rows with known keys, accepted in known.csv" in texts(page, ".findings li")


def test_the_offered_command_shows_all_the_rows(project, open_report):
    run_frames({"k": range(24)}, {"k": [0]})
    assert "Rows (23 of 23)" in follow(project, open_report().inner_text(".step pre")).stdout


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


@pytest.fixture
def shop():
    Path("integrity-results").mkdir()
    return backlog.Shop(measure="amount", replay=False)


def figures(page):
    return cells_of_rows(page, ".figures, .partitions tfoot tr")


def test_finance_sees_each_day_and_the_owner_every_key(shop, open_report):
    for day in range(10):
        shop.run(f"d{day}", [(day * 10 + n, f"{day}{n}", day + 1) for n in range(6)], history=True)
    page = open_report()
    days = [[f"d{day}", "! incomplete", "6", str(6 * day + 6)] for day in range(10)]
    assert figures(page) == [*days, ["Total", "60", "330"]]
    assert page.inner_text(".verdict") == backlog.command("status").stdout.splitlines()[0]
    heights = page.locator(".picture .bar").evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().height)")
    assert [round(10 * height / heights[-1]) for height in heights] == list(range(1, 11))
    assert texts(page, ".point .label") == [f"d{day}" for day in reversed(range(10))]
    keys = [line.split(",")[0] for line in backlog.command("missing", "orders_product").stdout.splitlines()[1:]]
    assert len(keys) == 60
    assert texts(page, ".missing code") == page.inner_text(".lists pre").split("\n") == keys


@SCREENS
def test_a_good_run_names_the_earlier_days_that_have_no_totals(project, shop, open_report, screen):
    shop.options = {"measure": "amount"}
    with pytest.raises(IntegrityError):
        shop.run("d2", [(1, "A", 10), (2, "B", 5)])
    with pytest.raises(backlog.CrashError):
        shop.run("d3", [(3, "A", 7)], before_save=backlog.crash)
    shop.run("d4", [(4, "A", 1)])
    page = open_report(viewport=screen)
    assert page.inner_text(".without") == "No totals for d2, d3."
    assert figures(page)[:2] == [["d2", "✕ stopped", "2", "15"], ["d3", "? crashed", "1", "7"]]
    assert figures(page)[-1] == ["Total, at least", "3", "22"]
    assert follow(project, page.inner_text(".reruns pre")).stdout == "d2\nd3\n"
    for link in page.locator("nav a").all():
        assert link.bounding_box()["y"] < screen["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


@pytest.mark.parametrize("product", ["A", "B"], ids=["clean", "owing"])
@pytest.mark.parametrize("ending", ["crashed", "stopped"])
def test_no_rerun_is_advised_that_would_repeat_rows(project, shop, open_report, ending, product):
    shop.mode, shop.options = "append", shop.options | {"max_orphan_percent": 50}
    shop.run("d1", [(1, "A", 10), (2, product, 5)])
    shop.products("A" if ending == "crashed" else "Z")
    with pytest.raises((backlog.CrashError, IntegrityError)):
        shop.run("d1", before_save=backlog.crash, safe_to_rerun="sales_all")
    page = open_report()
    assert "again" not in page.text_content("body")
    assert "A rerun is not safe" in page.inner_text(".failure")
    follow(project, page.inner_text(".failure pre"))
    assert backlog.answer("status")[0]["state"] != ending


def test_advice_follows_the_backlog_as_it_is_now(project, shop, open_report):
    shop.run("monday", [(1, "A", 10), (2, "B", 5)])
    monday = latest_run()
    shop.products("AB")
    shop.run("tuesday", [(3, "A", 1)])
    assert follow(project, open_report().inner_text(".reruns pre")).stdout == "monday\n"
    shop.run("monday")
    assert "again" not in open_report("--partition", "tuesday").text_content("body")
    assert "again" not in backlog.command("inspect", "orders_product", "--partition", "tuesday").stdout
    page = open_report("--run", monday.id)
    assert "have since been delivered" in page.inner_text(".step")
    assert page.inner_text(".verdict") == "The totals are complete: 2 partitions."
    assert page.locator(".to-add, .step pre").count() == 0


def test_a_day_without_a_run_is_a_gap_and_a_backfill_is_in_its_place(shop, open_report):
    for day in (4, 1, 2):
        shop.run(f"2026-12-0{day}", [(day, "A", 1)])
    page = open_report()
    assert [row[1] for row in figures(page)[:4]] == ["✓ complete", "✓ complete", "· not run", "✓ complete"]
    assert page.locator(".picture a").nth(2).get_attribute("title") == "2026-12-03: not run"
    assert page.inner_text(".verdict") == backlog.command("status").stdout.splitlines()[0]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_printed_page_has_its_bars_its_errors_and_one_total(shop, open_report, scheme):
    for day in range(1, 32):
        shop.run(f"2026-12-{day:02}", [(day, "B", 5), (100 + day, "A", 1)])
    table = csv("refunds", k=[1])
    keys = [ForeignKey(table, csv(name, k=[1]), on=f"absent_{name}", parent_on="k", name=name) for name in "abcde"]
    with stopping():
        run(node(lambda rows: None, inputs=table), checks=keys, partition="2026-12-31")
    pages = PdfReader(BytesIO(open_report(color_scheme=scheme).pdf())).pages
    text = "".join("".join(each.extract_text().split()) for each in pages)
    assert (len(pages) > 2, text.count("Total,atleast")) == (True, 1)
    # Each is among the next steps, and in its check's own section.
    assert [text.count("".join(each.error.split())) for each in latest_run().results] == [2] * 5
    # The bars are rectangles in the colour of a warning on a light page.
    assert len(re.findall(rb"\.5216 \.3843 0 rg\n[\d ]+ re\nf", pages[0].get_contents().get_data())) >= 30


def test_rows_that_a_command_only_checked_would_be_set_aside(open_report):
    csv("orders", k=[1, 9]), csv("products", k=[1])
    printed = backlog.command("check", "orders.csv", "products.csv", "--on", "k", "--on-orphans", "quarantine").stdout
    assert "1 row would be set aside" in printed
    assert "1 row would be set aside" in open_report().inner_text(".findings")


def test_a_row_whose_parent_was_set_aside_points_to_the_first_missing_key(open_report):
    items, orders, products = csv("items", o=[1, 2]), csv("orders", o=[1, 2], p=[1, 9]), csv("products", p=[1])
    checks = [ForeignKey(orders, products, on="p", on_orphans="quarantine"), ForeignKey(items, orders, on="o")]
    with stopping():
        run(node(lambda *tables: None, inputs=[items, orders]), checks=checks)
    page = open_report()
    assert "Add the missing keys to products, because items waits for rows of orders" in page.inner_text(".step")
    assert texts(page, ".missing code") == ["9"]


def test_keys_stay_as_typed_in_a_mailed_copy(browser, open_report):
    plain = ["007", "crème", 'say "hi"', "a\\b", "東\u3000京", "<r>x</r>", "1e5", "_x0041_", MARKUP]
    special = {"=1+1": "'=1+1", '"=1"': '"""=1"""', "a\t=1": "a\\t=1", "a\n@b": "a\\n@b", "x\u200by": "x\\u200by"}
    run_frames({"k": [*plain, *special]}, {"k": ["a"]})
    open_report()
    page = browser.new_page(offline=True, java_script_enabled=False)
    page.goto(Path(shutil.move("integrity-results/report.html", "mailed.html")).absolute().as_uri())
    assert {*plain, "=1+1", "x\\u200by"} <= set(texts(page, ".missing code"))
    assert sorted(page.locator(".missing mark").all_text_contents()) == ["\\n", "\\t", "\\u200b", "\u3000"]
    assert set(page.text_content(".lists pre").split("\n")) == {*plain, *special.values()}
    assert "14 rows of" in page.inner_text(".file h3")
    assert "a sample of 5" in page.inner_text(".file h3")
    assert "not from a mailed" in page.inner_text(".file")
    with page.expect_download() as download:
        page.click("text=Open in a spreadsheet")
    download.value.save_as(name := download.value.suggested_filename)
    assert name == "Keys missing from Input.xlsx"
    assert pl.read_excel(name).columns == ["k", "Rows of Input", "Missing from Input since"]
    assert set(pl.read_excel(name)["k"]) == {*plain, *special}
    assert b"<f>" not in ZipFile(name).read("xl/worksheets/sheet1.xml")
    page.close()


def test_the_limit_on_keys_is_stated_with_a_command_for_the_rest(project, open_report):
    run_frames({"k": range(10_002)}, {"k": [0]})
    page = open_report()
    assert "only the largest 10,000" in page.inner_text(".to-add")
    assert len(page.inner_text(".lists pre").split()) == 10_000
    assert len(follow(project, page.inner_text(".to-add > pre")).stdout.splitlines()) == 1 + 10_001


def test_a_damaged_backlog_does_not_hide_the_run(shop, open_report):
    shop.run("d1", [(1, "A", 10), (2, "B", 5)])
    Path("integrity-results/backlog/ledger.json").write_text("{")
    page = open_report()
    assert page.inner_text(".verdict") == "The state of the totals cannot be read."
    assert "ledger.json" in page.inner_text(".glance pre")


@pytest.mark.parametrize("released", ["released", "released_0_2/folder"])
def test_the_runs_of_earlier_versions_are_shown(open_report, released):
    shutil.copytree(ROOT / "tests/store" / released, "integrity-results")
    assert texts(open_report(), ".check summary b") == [each.name for each in latest_run().checks]


def test_a_deep_diagram_keeps_its_text_size_on_a_phone(open_report):
    tables = [csv(f"level_{n}", k=[1]) for n in range(5)]
    keys = [ForeignKey(child, parent, on="k") for child, parent in pairwise(tables)]
    run(node(lambda *tables: None, inputs=tables), checks=keys)
    assert open_report(viewport=PHONE).locator(".diagram g text").first.bounding_box()["height"] >= 13
