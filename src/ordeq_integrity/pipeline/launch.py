"""Passes the options of `ordeq-integrity run` to every run in the program, and passes their results back.

Options travel in an environment variable and results in a folder, so this also works for the program's subprocesses.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ordeq_integrity.runs import Run
from ordeq_integrity.store.disk import replacing
from ordeq_integrity.store.state import decode, encode

SETTING = "ORDEQ_INTEGRITY_LAUNCH"


@dataclass(frozen=True, kw_only=True)
class Launch:
    checks: list[str]
    output_dir: str | None
    # Fixed at the start, as the program may change the current folder.
    default_dir: str
    history: bool
    partition: str | None
    safe_to_rerun: list[str]
    reports: str

    @classmethod
    def current(cls) -> Self | None:
        return cls(**json.loads(setting)) if (setting := os.environ.get(SETTING)) else None

    def as_setting(self) -> str:
        return json.dumps(asdict(self))

    def report(self, run: Run) -> None:
        with replacing(Path(self.reports, f"{run.id}.json")) as partial:
            partial.write_bytes(encode(run))

    def runs(self) -> list[Run]:
        return [decode(Run, path.read_bytes(), path) for path in sorted(Path(self.reports).glob("*.json"))]
