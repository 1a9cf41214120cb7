"""Timing side by side, and the files to time on."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import make_large

FOLDER = Path(os.environ.get("STREAMREG_BENCH_DIR", Path(tempfile.gettempdir(), "streamreg-bench")))
SAMPLE = Path(__file__).parents[2] / "data" / "flights.parquet"
COMMAND = [sys.executable, "-m", "streamreg"]


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """A file or folder that is made once, and kept between runs."""
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        make(partial := FOLDER / f"new-{name}")
        partial.rename(path)
    return path


def simulated(rows: int, features: int, suffix: str = ".parquet", **options: object) -> Path:
    name = "-".join(map(str, [rows, features, *(str(v).replace(";", "semicolon") for v in options.values())]))
    return cached(name + suffix, functools.partial(make_large.write, rows=rows, features=features, **options))


def header() -> None:
    print("| Job | streamreg | Against | Its time | Ratio | Target |\n| --- | --- | --- | --- | --- | --- |")


def race(job: str, rows: int | None, ours: Callable, *peers: tuple, rounds: int = 3) -> None:
    """Run all in turn, `rounds` times after a warm-up of ours, and print each one's best.

    A peer's target is "≥ N" for how many times as fast we must be, or "≤ N" for our share of a limit's time.
    A fourth item, N, says that it does 1/N of the rows.
    """
    ours()
    best = [float("inf")] * (1 + len(peers))
    for _ in range(rounds):
        for k, run in enumerate([ours, *(peer[1] for peer in peers)]):
            if k and 7 < best[k] < float("inf"):  # a slow peer's noise does not matter
                continue
            started = time.perf_counter()
            run()
            best[k] = min(best[k], time.perf_counter() - started)
    best[1:] = [seconds * (*peer, 1)[3] for seconds, peer in zip(best[1:], peers, strict=True)]
    times = [f"{seconds / rows * 1e9:,.0f} ns" if rows else f"{seconds:.2f} s" for seconds in best]
    for k, (name, _, target, *_) in enumerate(peers, 1):
        limit = target.startswith("≤")
        ratio = best[0] / best[k] if limit else best[k] / best[0]
        bound = float(target[1:] or 0)
        verdict = f"{target}x: {'met' if (ratio <= bound if limit else ratio >= bound) else 'missed'}" if bound else ""
        first = f"{job} | {times[0]}" if k == 1 else " | "
        print(f"| {first} | {name} | {times[k]} | {ratio:.2f}x {'its time' if limit else 'as fast'} | {verdict} |")
    if not peers:
        print(f"| {job} | {times[0]} | | | | |")
    sys.stdout.flush()


def quiet(command: list, **options: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)


_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, "
    "stderr=subprocess.DEVNULL); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def peak_megabytes(command: list) -> float:
    """Measured from a small process, since a child's peak starts at its parent's size."""
    found = subprocess.run([sys.executable, "-c", _MEASURE, *map(str, command)], check=True, capture_output=True)
    return int(found.stdout) * (1 if sys.platform == "darwin" else 1024) / 1e6
