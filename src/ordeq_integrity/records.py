"""One `replace` for both kinds of record, as Python 3.13 has in `copy`.

Public records are dataclasses. Those that a run uses inside are msgspec structs, because defining a hundred dataclasses
would add 60 ms to the start of every program.
"""

import dataclasses
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    # mypy then checks the names and types of the changes, for structs too.
    from dataclasses import replace as replace  # noqa: TID251
else:

    def replace(record, /, **changes):
        if isinstance(record, msgspec.Struct):
            return msgspec.structs.replace(record, **changes)
        return dataclasses.replace(record, **changes)  # noqa: TID251
