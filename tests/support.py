"""What several test files share."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "streamreg"]


def outside(folder, index):
    """Parameters for each entry of an index of outside data, or one that skips."""
    path = SHARED / folder / index
    if not path.exists():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=f"../shared/data/{folder} is absent"))]
    return [pytest.param(name, entry, id=name) for name, entry in json.loads(path.read_text()).items()]


def table(rows=600, seed=0, gaps=True, classes=False):
    """Mixed columns: numbers in odd units, a boolean, levels of which one comes late, and missing values."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    kind = random.choice(["p", "q", "r"], rows).astype(object)
    kind[rows * 3 // 4 :: 5] = "late"
    flag = random.random(rows) < 0.3
    y = 2 * a - b + flag + (kind == "q") - 2.0 * (kind == "late") + random.normal(size=rows)
    frame = pd.DataFrame({"a": (100 * a + 5000).round(4), "b": (b / 50).round(8), "flag": flag, "kind": kind})
    frame["y"] = np.where(y > 0, "up", "down") if classes else y.round(6)
    for name in ["a", "kind", "y"] if gaps else []:
        frame.loc[random.random(rows) < 0.05, name] = None
    return frame


def regression(rows=300, features=5, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    X[:, 1:] += 0.6 * X[:, :-1]
    return X, X @ random.normal(size=features) + 1.5 + random.normal(size=rows)


def frame_of(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def answer(run):
    """The numbers that make up a run's result, by name."""
    summary = run if isinstance(run, dict) else run.summary()
    found = {"used": summary["rows"]["used"]}
    for part in filter(summary.get, ("online", "reference")):
        figures = summary[part]
        found |= {f"{part} {key}": figures.get(key) for key in ("intercept", "loss", "progressive", "rolling")}
        found |= {f"{part} {name}": value for name, value in figures["coef"].items()}
    return {name: value for name, value in found.items() if value is not None}


def assert_same(one, two, tolerance=1e-9):
    assert answer(one) == pytest.approx(answer(two), rel=tolerance, abs=tolerance / 100)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@contextmanager
def started(*arguments, command=COMMAND, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *map(str, arguments)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def stop(process):
    """End a `--json` run with SIGTERM, and give its summary."""
    process.terminate()
    out = process.stdout.read()
    assert process.wait(60) == 0, process.stderr.read()
    return json.loads(out)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
