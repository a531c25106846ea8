"""Races contenders in turn, checks that they agree, and prints Markdown rows."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from time import perf_counter

DATA = Path(__file__).resolve().parent / "data"
COMMAND = (sys.executable, "-m", "ordeq_integrity")

Contenders = Mapping[str, Callable[[], object]]


def race(contenders: Contenders, rounds: int = 7) -> dict[str, float]:
    """Each one's best seconds, which a busy machine disturbs least. A far slower peer is timed only once."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    answers, first = {}, {}
    for name, contender in contenders.items():
        started = perf_counter()
        answers[name] = contender()
        first[name] = perf_counter() - started
    if any(answer != answers["ours"] for answer in answers.values()):
        raise AssertionError(f"the answers differ: {answers}")
    best_peer = min((seconds for name, seconds in first.items() if name != "ours"), default=0)
    for _ in range(rounds):
        for name, contender in contenders.items():
            if name == "ours" or first[name] < 3 * best_peer or not times[name]:
                started = perf_counter()
                contender()
                times[name].append(perf_counter() - started)
    return {name: min(seconds) for name, seconds in times.items()}


def header(*names: str) -> None:
    print(f"| {' | '.join(names)} |\n|{'---|' * len(names)}", flush=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f}" if seconds >= 0.01 else f"{seconds * 1000:.1f}"


def compare(label: str, contenders: Contenders, rounds: int = 7) -> float:
    """Print each time, and give how many times faster we are than the fastest peer."""
    times = race(contenders, rounds)
    ratio = min(seconds for name, seconds in times.items() if name != "ours") / times["ours"]
    row(label, *map(milliseconds, times.values()), f"{ratio:.2f}x")
    return ratio


def process(*command: object, statuses: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode not in statuses:
        raise RuntimeError(done.stderr)
    return done.stdout


def made(name: str, make: Callable[[Path], object]) -> Path:
    """A file or folder in the data folder, generated on first use."""
    if not (path := DATA / name).exists():
        make(partial := path.with_name(f"partial-{os.getpid()}-{name}"))
        partial.rename(path)
    return path
