"""What the command line asks of every run in the program that it launched, and what it learns from them."""

from dataclasses import dataclass, field
from pathlib import Path

from ordeq_integrity.record.folder import ResultsFolder
from ordeq_integrity.result import Result


@dataclass
class Launch:
    checks: list[str] = field(default_factory=list)
    output_dir: Path | None = None
    history: bool = True
    # Fixed now, as the program may change the current folder.
    default_dir: Path = field(default_factory=lambda: ResultsFolder().path)

    guarded_runs: int = 0
    results: list[Result] = field(default_factory=list)
    # Kept here because the program may catch them.
    errors: list[Exception] = field(default_factory=list)
    failed_check_nodes: dict[str, Exception] = field(default_factory=dict)


current: Launch | None = None
