"""Splits names into words and guesses plurals, so that `category_id` can be matched to the table `categories`."""

import re
from functools import cache

# A plural's ending, and the singular's. The endings "e" and "en" are for German and Dutch.
_ENDINGS = (
    *((ending, "") for ending in ("s", "es", "e", "en")),
    *(("ies", "y"), ("es", "is"), ("ves", "f"), ("men", "man"), ("people", "person"), ("children", "child")),
)


def split_words(name: str) -> list[str]:
    """Split a name in snake case or camel case into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[A-Z0-9])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


@cache
def singulars(word: str) -> frozenset[str]:
    """Return a lower-case word and every word that it may be the plural of. Some of those are not real words."""
    return frozenset({word, *(word.removesuffix(many) + one for many, one in _ENDINGS if word.endswith(many))})


def is_plural(word: str) -> bool:
    """Return True if a lower-case word looks like a regular English plural."""
    return word.endswith("s") and not word.endswith(("ss", "us", "is"))
