"""The function that replaces `ordeq.run` under `ordeq-integrity run`."""

import sys
from typing import Any

import ordeq

from ordeq_integrity.declare.foreign_key import module_name
from ordeq_integrity.identity.ordeq_private import plain_run
from ordeq_integrity.pipeline.nodes import MODULE
from ordeq_integrity.pipeline.runner import run


def guarded_run(*runnables: Any, **options: Any) -> None:
    if any(isinstance(each, ordeq.Node) and each.module == MODULE for each in runnables):
        plain_run(*runnables, **options)
    else:
        _make_program_importable()
        run(*runnables, **options)


def _make_program_importable() -> None:
    """Register the main module under its own name, so that a checks module can import it without running it again."""
    main = sys.modules["__main__"]
    if not (name := module_name(vars(main))).endswith("__main__"):
        sys.modules.setdefault(name, main)
