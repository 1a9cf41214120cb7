"""Real streams, for the parts that measure losses.

STREAMREG_STREAMS names a folder of files and an `index.json` that gives, for each stream, its `file`, `task`
("regression" or "binary"), `target`, `numeric` and `categorical` columns. Without it, the sample is used.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from bench.harness import SAMPLE

_FOLDER = Path(os.environ.get("STREAMREG_STREAMS", SAMPLE.parents[2] / "shared" / "data" / "streams"))
_COLUMNS = {"file": SAMPLE, "numeric": ["dep_delay", "distance", "hour"], "categorical": ["carrier", "origin", "month"]}
_OWN = {
    "delay": {"task": "regression", "target": "arr_delay", **_COLUMNS},
    "late": {"task": "binary", "target": "late", **_COLUMNS},
}


class Stream(NamedTuple):
    name: str
    entry: dict  # of the index
    frame: pd.DataFrame  # the rows that have a target

    @property
    def is_binary(self) -> bool:
        return self.entry["task"] == "binary"

    @property
    def targets(self) -> np.ndarray:
        return self.frame[self.entry["target"]].to_numpy(float)

    @property
    def options(self) -> dict:
        """For `fit` and `solve`."""
        return {
            "target": self.entry["target"],
            "features": self.entry["numeric"],
            "categorical": self.entry["categorical"],
            "model": "logistic" if self.is_binary else None,
        }

    def loss(self, predictions, rows: slice = slice(None)) -> float:
        """The mean loss of predictions for these rows."""
        y, p = self.targets[rows], np.asarray(predictions)
        with np.errstate(all="ignore"):
            losses = -np.log(np.clip(np.where(y, p, 1 - p), 1e-15, 1)) if self.is_binary else (y - p) ** 2
        return float(losses.mean()) if np.isfinite(losses.mean()) else np.inf


def streams() -> Iterator[Stream]:
    index = _FOLDER / "index.json"
    for name, entry in (json.loads(index.read_text()) if index.exists() else _OWN).items():
        path = _FOLDER / entry["file"]
        frame = (pd.read_parquet if path.suffix == ".parquet" else pd.read_csv)(path)
        yield Stream(name, entry, frame.dropna(subset=entry["target"]).reset_index(drop=True))


def print_spread(label: str, ratios, target: str) -> None:
    mean = np.exp(np.log(ratios).mean())
    print(f"- {label}: geometric mean {mean:.3f}, worst {max(ratios):.3f} (target {target})")
