"""Progressive and rolling scores of predictions that were made before their targets were learned."""

import math
from typing import Any

import numpy as np

from streamreg.core import limits
from streamreg.core.block import address
from streamreg.core.jit import inline, kernel
from streamreg.core.simd import floats_at
from streamreg.core.state import Saved, require, shaped

# A row of the window, and the sums of its first fields. HIT is the absolute error, or 1 for a right class.
WEIGHT, LOSS, MEAN_LOSS, LAST_LOSS, HIT, TARGET, PREDICTION, TIME = range(8)
_SUMMED, _FIELDS = 5, 8
MEAN, SQUARES, LAST, NEWEST = range(_SUMMED, _SUMMED + 4)  # further running values, after the sums
ROWS, HELD, STRIDE, POINTS, BEHIND = range(5)
_MOST_POINTS = 256
CURVE = ("row", "rolling", "progressive", "rolling_mean_baseline", "rolling_last_baseline")


@inline
def _log_loss(y: float, p: float) -> float:
    return -math.log(max(y * p + (1 - y) * (1 - p), 1e-15))


@kernel
def _window(ring: np.ndarray, rows: int, held: int) -> tuple[float, float, float, float, float]:
    """Summed afresh each time: subtracting a spike that has left would leave its rounding error behind."""
    a = b = c = d = e = 0.0
    at = (rows - held) % len(ring)
    for _ in range(held):
        row = ring[at]
        a, b, c, d, e = a + row[WEIGHT], b + row[LOSS], c + row[MEAN_LOSS], d + row[LAST_LOSS], e + row[HIT]
        at = at + 1 if at + 1 < len(ring) else 0
    return a, b, c, d, e


@kernel
def _score(
    sums: np.ndarray,
    counts: np.ndarray,
    ring: np.ndarray,
    curve: np.ndarray,
    targets: np.ndarray,
    predictions: np.ndarray,
    weights: int,
    times: int,
    seconds: float,
    classes: bool,
) -> None:
    total, losses, mean_losses, last_losses, hits = sums[0], sums[1], sums[2], sums[3], sums[4]
    mean, squares, last, newest = sums[MEAN], sums[SQUARES], sums[LAST], sums[NEWEST]
    rows, held, size, cells = counts[ROWS], counts[HELD], len(ring), floats_at(ring.ctypes.data)
    at, due = rows % size, (counts[POINTS] + 1) * counts[STRIDE]
    for i in range(len(targets)):
        y, p, w = targets[i], predictions[i], floats_at(weights)[i] if weights else 1.0
        off = y - mean
        if classes:
            loss, mean_loss = w * _log_loss(y, p), w * _log_loss(y, (mean * rows + 0.5) / (rows + 1))
            last_loss, hit = w * (y != last), w * ((p > 0.5) == (y > 0.5))
        else:
            loss, mean_loss = w * ((y - p) * (y - p)), w * (off * off)
            last_loss, hit = w * ((y - last) * (y - last)), w * abs(y - p)
        total, losses, hits, last = total + w, losses + loss, hits + hit, y
        mean_losses, last_losses = mean_losses + mean_loss, last_losses + last_loss
        mean += off * (w / total)
        squares += w * off * (y - mean)
        row = at * _FIELDS
        cells[row + WEIGHT], cells[row + LOSS], cells[row + HIT] = w, loss, hit
        cells[row + MEAN_LOSS], cells[row + LAST_LOSS] = mean_loss, last_loss
        cells[row + TARGET], cells[row + PREDICTION] = y, p
        rows, held, at = rows + 1, min(held + 1, size), at + 1 if at + 1 < size else 0
        if seconds:  # a row that is late, or has no time, counts as arriving with the newest
            time = floats_at(times)[i]
            counts[BEHIND] = counts[BEHIND] + 1 if time <= newest - seconds else 0
            if counts[BEHIND] > 16:  # all rows are late, so the newest time was wrong, or the clock was set back
                newest, held = time, 1
            newest = time if time > newest else newest
            cells[row + TIME] = newest
            while held > 1 and ring[(rows - held) % size, TIME] <= newest - seconds:
                held -= 1
        if rows == due:
            window, point = _window(ring, rows, held), curve[counts[POINTS]]
            point[0], point[1], point[2] = rows, window[LOSS] / window[WEIGHT], losses / total
            point[3], point[4] = window[MEAN_LOSS] / window[WEIGHT], window[LAST_LOSS] / window[WEIGHT]
            counts[POINTS] += 1
            if counts[POINTS] == len(curve):  # keep every second point
                counts[POINTS], counts[STRIDE] = len(curve) // 2, 2 * counts[STRIDE]
                for k in range(len(curve) // 2):
                    for j in range(curve.shape[1]):
                        curve[k, j] = curve[2 * k + 1, j]
            due = (counts[POINTS] + 1) * counts[STRIDE]
    sums[0], sums[1], sums[2], sums[3], sums[4] = total, losses, mean_losses, last_losses, hits
    sums[MEAN], sums[SQUARES], sums[LAST], sums[NEWEST] = mean, squares, last, newest
    counts[ROWS], counts[HELD] = rows, held


class Metrics(Saved):
    """The window is the last `rows` rows or, if `seconds` is given, those of the last so many seconds."""

    def __init__(self, classes: bool, rows: int, seconds: float) -> None:
        self.classes, self.seconds = classes, seconds
        self.most = limits.WINDOW_ROWS if seconds else rows
        self.sums, self.counts = np.zeros(NEWEST + 1), np.array([0, 0, 1, 0, 0], np.int64)
        self.sums[NEWEST] = -np.inf
        self.ring, self.curve = np.zeros((1, _FIELDS)), np.zeros((_MOST_POINTS, len(CURVE)))

    def _restore(self) -> None:
        require(shaped(self.sums, (NEWEST + 1,)) and shaped(self.counts, (5,), np.int64))
        require(shaped(self.ring, (max(len(self.ring), 1), _FIELDS)) and shaped(self.curve, (_MOST_POINTS, len(CURVE))))
        require(self.counts.min() >= 0 and self.counts[HELD] <= len(self.ring) and self.counts[POINTS] < _MOST_POINTS)

    @property
    def rows(self) -> int:
        return int(self.counts[ROWS])

    @property
    def name(self) -> str:
        return "log_loss" if self.classes else "mse"

    def _places(self, size: int) -> np.ndarray:
        return np.arange(self.rows - self.counts[HELD], self.rows) % size

    def add(
        self,
        targets: np.ndarray,
        predictions: np.ndarray,
        weights: np.ndarray | None,
        times: np.ndarray | None,
    ) -> None:
        if len(self.ring) < (needed := min(self.counts[HELD] + len(targets), self.most)):
            ring = np.zeros((min(2 * needed, self.most), _FIELDS))
            ring[self._places(len(ring))] = self.ring[self._places(len(self.ring))]
            self.ring = ring
        arrays = self.sums, self.counts, self.ring, self.curve, targets, predictions
        _score(*arrays, address(weights), address(times), float(self.seconds), self.classes)

    def negate(self) -> None:
        self.ring[:, TARGET : PREDICTION + 1] = 1 - self.ring[:, TARGET : PREDICTION + 1]
        self.sums[[MEAN, LAST]] = 1 - self.sums[[MEAN, LAST]]

    def totals(self) -> tuple[float, float]:
        """The summed loss, and the summed weight."""
        return float(self.sums[LOSS]), float(self.sums[WEIGHT])

    def losses(self) -> tuple[float, float]:
        """Progressive and rolling."""
        if not self.rows:
            return math.nan, math.nan
        window = _window(self.ring, self.rows, self.counts[HELD])
        return float(self.sums[LOSS] / self.sums[WEIGHT]), window[LOSS] / window[WEIGHT]

    def figures(self) -> dict[str, Any]:
        held = self.ring[self._places(len(self.ring))]
        y, weights = held[:, TARGET], held[:, WEIGHT]
        window = np.array(_window(self.ring, self.rows, self.counts[HELD]))
        with np.errstate(all="ignore"):
            squares = (weights * (y - (weights * y).sum() / weights.sum()) ** 2).sum()
            whole, rolling = self._scores(self.sums, self.sums[SQUARES]), self._scores(window, squares)
            if self.classes:
                rolling["auc"] = _auc(y, held[:, PREDICTION], weights)
        baselines = {name: {"progressive": whole.pop(name), "rolling": rolling.pop(name)} for name in ("mean", "last")}
        baselines["last"]["metric"] = "accuracy" if self.classes else "mse"
        return {
            **{"metric": self.name, "progressive": whole.pop("loss"), "rolling": rolling.pop("loss")},
            **whole,
            **{f"rolling_{name}": value for name, value in rolling.items()},
            **{"window_rows": len(held), "baselines": baselines},
        }

    def _scores(self, sums: np.ndarray, squares: float) -> dict[str, Any]:
        loss, mean, last, hit = (sums[LOSS:_SUMMED] / sums[WEIGHT]).tolist()
        if self.classes:  # the last class is a sure guess, which log-loss cannot judge
            return {"loss": loss, "mean": mean, "last": 1 - last, "accuracy": hit}
        r2 = float(1 - sums[LOSS] / squares) if squares > 0 else math.nan
        return {"loss": loss, "mean": mean, "last": last, "rmse": loss**0.5, "mae": hit, "r2": r2}

    def history(self) -> dict[str, np.ndarray]:
        points = self.curve[: self.counts[POINTS]].copy()
        if self.rows and points[-1, 0] < self.rows:
            window = np.array(_window(self.ring, self.rows, self.counts[HELD]))
            last = [self.rows, *self.losses()[::-1], *window[MEAN_LOSS:HIT] / window[WEIGHT]]
            points = np.vstack([points, last])
        columns = dict(zip(CURVE, points.T, strict=True)) | {"row": points[:, 0].astype(np.int64)}
        return {name: values for name, values in columns.items() if not (self.classes and name == CURVE[-1])}


def _auc(y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    _, groups = np.unique(scores, return_inverse=True)
    positive, negative = np.bincount(groups, weights * y), np.bincount(groups, weights * (1 - y))
    return float((positive * (negative.cumsum() - negative / 2)).sum() / np.float64(positive.sum() * negative.sum()))
