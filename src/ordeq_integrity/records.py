"""Two helpers for records, as later versions of Python have them.

Public records are dataclasses. Those that a run uses inside are msgspec structs, because defining a hundred dataclasses
would add 60 ms to the start of every program.
"""

import dataclasses
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    # mypy knows these two, and checks their uses on structs too.
    from dataclasses import replace as replace  # noqa: TID251
    from functools import cached_property as cached_property
else:

    def replace(record, /, **changes):
        """Return a changed copy of a struct or a dataclass, like `copy.replace` in Python 3.13."""
        if isinstance(record, msgspec.Struct):
            return msgspec.structs.replace(record, **changes)
        return dataclasses.replace(record, **changes)  # noqa: TID251

    class cached_property:  # noqa: N801
        """For objects that threads fill side by side. In Python 3.11, all objects of a class wait for one lock."""

        def __init__(self, compute):
            self._compute = compute

        def __get__(self, record, kind=None):
            if record is None:
                return self
            return vars(record).setdefault(self._compute.__name__, self._compute(record))
