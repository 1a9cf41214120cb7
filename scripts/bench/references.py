"""The logistic reference on simulated rows that mislead a single pass."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr
from bench.harness import cached

_ROWS, _FEED_ROWS = 300_000, 10_000


def _classes(intercept: float | np.ndarray, slope: float | np.ndarray, rows: int = _ROWS) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, rows))
    return pd.DataFrame({"x": x, "z": z, "y": rng.logistic(size=rows) < intercept + slope * x - z / 2})


def _wild(value: float) -> pd.DataFrame:
    frame = _classes(-1, 2)
    frame.loc[100, ["x", "y"]] = value, True
    return frame


def _rare(positives: int, rows: int) -> pd.DataFrame:
    """The intercept is just low enough to leave that many."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, rows))
    latent = 1.17 * x - z / 2 + rng.logistic(size=rows)
    return pd.DataFrame({"x": x, "z": z, "y": latent >= np.sort(latent)[-positives]})


_CASES: dict[str, Callable[[], pd.DataFrame]] = {
    "No drift": lambda: _classes(-1, 2),
    "Base rate from logit −6 to 0": lambda: _classes(np.linspace(-6, 0, _ROWS), 1),
    "One x of 1e6": lambda: _wild(1e6),
    "One x of 1e9": lambda: _wild(1e9),
    "18 positives in 2 million": lambda: _rare(18, 2_000_000),
    "Sorted by class": lambda: _classes(-1, 2).sort_values("y", kind="stable"),
    "A slope that flips": lambda: _classes(0, np.repeat([3, -2], _ROWS // 2)),
}


def _write(frame: pd.DataFrame, path: Path) -> None:
    frame.to_parquet(path, index=False)


def _loss(run: sr.Run, frame: pd.DataFrame, weights: str | None = None) -> float:
    p = np.asarray(run.predict(frame, weights=weights))
    return float(-np.log(np.clip(np.where(frame["y"], p, 1 - p), 1e-15, 1)).mean())


def references() -> None:
    """Logistic `fit` against `solve`, under drift, rare classes and wild values."""
    print(
        "| Case | File: `predict` / `solve` | Further passes | Reported / real loss "
        "| One pass: `predict` / `solve` | Its weights | Reference / `solve` | Reported / real loss |"
    )
    print("| --- " * 8 + "|")
    for number, (name, make) in enumerate(_CASES.items()):
        frame = make()
        path = cached(f"reference-{number}.parquet", partial(_write, frame))
        optimum = _loss(sr.solve(path, "y"), frame)
        file = sr.fit(path, "y")
        feed = sr.fit((frame[start : start + _FEED_ROWS] for start in range(0, len(frame), _FEED_ROWS)), "y")
        took_passes = any("further passes" in note for note in file.summary()["notes"])
        predicted, reference = _loss(feed, frame), _loss(feed, frame, "reference")
        cells = [
            name,
            f"{_loss(file, frame) / optimum:.4f}",
            "yes" if took_passes else "no",
            f"{file.reference.loss / _loss(file, frame, 'reference'):.4f}",
            f"{predicted / optimum:.4f}",
            "reference" if predicted == reference else "online",
            f"{reference / optimum:.4f}",
            f"{feed.reference.loss / reference:.4f}",
        ]
        print("| " + " | ".join(cells) + " |", flush=True)
