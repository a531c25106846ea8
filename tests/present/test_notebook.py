"""A result as a notebook, a prompt and a script meet it."""

from xml.etree import ElementTree

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, IntegrityError, check
from support.pipelines import Shop

MARKUP = "<img src=x onerror=alert(1)>&amp;"


def checked(*keys, **options):
    return check(pl.DataFrame({"k": keys}), pl.DataFrame({"k": ["a"]}), on="k", **{"name": "fk"} | options)


def test_repr_is_one_line():
    assert repr(checked("a", "b")) == "<Result fail fk: 1 orphan in 2 rows>"


def test_the_card_says_what_the_terminal_does():
    text = "".join(ElementTree.fromstring(checked("a", "b")._repr_html_()).itertext())
    assert text.startswith("✕ FAIL fk child.k -> parent.k")
    assert "1 of 2 rows (50%) has no parent" in text


def test_users_text_stays_text_in_the_card():
    card = ElementTree.fromstring(checked(MARKUP, name=MARKUP, description=MARKUP)._repr_html_())
    assert {element.tag for element in card.iter()} == {"div", "b", "span"}
    assert card.find("div").text == MARKUP


@pytest.mark.parametrize("options", [{"max_orphan_count": 1}, {"on_orphans": "warn"}])
def test_raise_for_status_gives_back_a_result_that_lets_a_run_go_on(options):
    result = checked("a", "b", **options)
    assert result.raise_for_status() is result


def test_raise_for_status_raises_a_failure():
    result = checked("a", "b")
    with pytest.raises(IntegrityError, match="1 of 2 rows") as raised:
        result.raise_for_status()
    assert raised.value.results == [result]


def test_raise_for_status_raises_an_error():
    with pytest.raises(DeclarationError) as stopped:
        Shop([1], where="missing = 1").run()
    with pytest.raises(DeclarationError, match="missing"):
        stopped.value.results[0].raise_for_status()
