"""Progressive and rolling scores of predictions that were made before their targets were learned."""

import math
from typing import Any

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core import limits
from streamreg.core.block import address
from streamreg.core.class_forecasts import OUTCOME_FIELDS
from streamreg.core.jit import kernel
from streamreg.core.simd import floats_at, int64s_at, shift
from streamreg.families import switch
from streamreg.families.base import Family, Key
from streamreg.monitor.classes import class_scores
from streamreg.monitor.constants import RunningConstant, rate_guess

# A row of the window: its weight, the weighted `Family.row_scores`, and what they were made from.
WEIGHT, LOSS, MEAN_LOSS, LAST_LOSS, SECOND_SCORE, TARGET, PREDICTION, TIME = range(8)
SUMMED, FIELDS = 5, 8
# `sums` has the first of those fields over all rows, and then these running values.
MEAN, SQUARES, LAST, LAGS, NEWEST = range(SUMMED, SUMMED + 5)
# `counts` has the rows in all and in the window, the curve's rows a point and its points, and a run of late rows.
ROWS, HELD, STRIDE, POINTS, BEHIND = range(5)
MOST_POINTS = 256
CURVE = ("row", "rolling", "progressive", "rolling_mean_baseline", "rolling_last_baseline")


@kernel
def _window(ring: np.ndarray, rows: int, held: int) -> tuple[float, float, float, float, float]:
    """Summed afresh each time: subtracting a spike that has left would leave its rounding error behind."""
    a = b = c = d = e = 0.0
    at = (rows - held) % len(ring)
    for _ in range(held):
        row = ring[at]
        a, b, c, d, e = a + row[WEIGHT], b + row[LOSS], c + row[MEAN_LOSS], d + row[LAST_LOSS], e + row[SECOND_SCORE]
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
    family: Key,
    forecasts: int,
    origins: int,
    first_row: int,
    forecast_size: int,
    constants: int,
    are_rates: bool,
    offsets: int,
    outcomes: int,
) -> None:
    total, losses, mean_losses, last_losses, second_scores = sums[0], sums[1], sums[2], sums[3], sums[4]
    mean, squares, last, newest = sums[MEAN], sums[SQUARES], sums[LAST], sums[NEWEST]
    rows, held, size, cells = counts[ROWS], counts[HELD], len(ring), floats_at(ring.ctypes.data)
    lags = sums[LAGS]
    at, due = rows % size, (counts[POINTS] + 1) * counts[STRIDE]
    for i in range(len(targets)):
        y, p, w = targets[i], predictions[i], floats_at(weights)[i] if weights else 1.0
        constant = floats_at(constants)[i] if constants else mean
        known_last, known_rows = last, rows
        if forecasts:  # the baselines get their labels as late as the model does
            origin = int64s_at(origins)[i]
            forecast = shift(floats_at(forecasts), origin * forecast_size)
            if origin == first_row + i:
                forecast[fc.MEAN_TARGET], forecast[fc.LAST_TARGET], forecast[fc.SCORED_ROWS] = constant, last, rows
            p, known_rows = forecast[fc.PREDICTION], int(forecast[fc.SCORED_ROWS])
            constant, known_last = forecast[fc.MEAN_TARGET], forecast[fc.LAST_TARGET]
        if not abs(y) < np.inf:
            continue
        lags += rows - known_rows
        off = y - mean
        if are_rates:
            offset = floats_at(offsets)[i] if offsets else 0.0
            if constant > 0:
                constant = rate_guess(constant, offset, y, known_rows)
            else:  # no target had told the unit, so the loss of any prediction would measure only that
                constant = p = rate_guess(floats_at(constants)[i], offset, y, rows)
        if outcomes:
            outcome = shift(floats_at(outcomes), i * OUTCOME_FIELDS)
            loss, mean_loss, last_loss, second = class_scores(outcome, y, p, constant, known_last, known_rows)
        else:
            loss, mean_loss, last_loss, second = switch.row_scores(family, y, p, constant, known_last, known_rows)
        loss, mean_loss, last_loss, second = w * loss, w * mean_loss, w * last_loss, w * second
        total, losses, second_scores, last = total + w, losses + loss, second_scores + second, y
        mean_losses, last_losses = mean_losses + mean_loss, last_losses + last_loss
        mean += off * (w / total)
        squares += w * off * (y - mean)
        row = at * FIELDS
        cells[row + WEIGHT], cells[row + LOSS], cells[row + SECOND_SCORE] = w, loss, second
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
    sums[0], sums[1], sums[2], sums[3], sums[4] = total, losses, mean_losses, last_losses, second_scores
    sums[MEAN], sums[SQUARES], sums[LAST], sums[NEWEST] = mean, squares, last, newest
    counts[ROWS], counts[HELD], sums[LAGS] = rows, held, lags


class Metrics:
    """The window is the last `rows` rows or, if `seconds` is given, those of the last so many seconds."""

    def __init__(self, family: Family, rows: int, seconds: float) -> None:
        self.family, self.seconds = family, seconds
        self.most = limits.WINDOW_ROWS if seconds else rows
        self.sums, self.counts = np.zeros(NEWEST + 1), np.array([0, 0, 1, 0, 0], np.int64)
        self.sums[NEWEST] = -np.inf
        self.ring, self.curve = np.zeros((1, FIELDS)), np.zeros((MOST_POINTS, len(CURVE)))
        self.running_constant = RunningConstant.of(family)
        # A finished run keeps no targets, so these stand for the figures that need them, until new rows come.
        self.final_figures: dict[str, float] = {}

    @property
    def rows(self) -> int:
        return int(self.counts[ROWS])

    @property
    def mean_target(self) -> float:
        return float(self.sums[MEAN])

    @property
    def target_variance(self) -> float:
        return float(self.sums[SQUARES]) / float(self.sums[WEIGHT]) if self.rows else math.nan

    @property
    def constant(self) -> float:
        """The best one for the rows so far. Under the log link, it is of a row without an offset."""
        return self.mean_target if self.running_constant is None else self.running_constant.value

    @property
    def mean_lag(self) -> float:
        """How many labels came between a prediction and its own."""
        return float(self.sums[LAGS]) / max(self.rows, 1)

    def _places(self) -> np.ndarray:
        return np.arange(self.rows - self.counts[HELD], self.rows) % len(self.ring)

    def window(self) -> np.ndarray:
        """Its rows, oldest first."""
        return self.ring[self._places()]

    def set_window(self, rows: np.ndarray, room: int = 1) -> None:
        self.ring, self.counts[HELD] = np.zeros((max(len(rows), room), FIELDS)), len(rows)
        self.ring[self._places()] = rows

    def add(
        self,
        targets: np.ndarray,
        predictions: np.ndarray,
        weights: np.ndarray | None,
        times: np.ndarray | None,
        late: fc.LateLabels | None = None,
        offsets: np.ndarray | None = None,
        outcomes: np.ndarray | None = None,
    ) -> None:
        """A row without a target is not scored. With `late` labels, each is scored on its forecast.

        Several classes are scored by their `outcomes`, which `core/class_forecasts.py` describes.
        """
        if len(self.ring) < (needed := min(self.counts[HELD] + len(targets), self.most)):
            self.set_window(self.window(), min(2 * needed, self.most))
        arrays = self.sums, self.counts, self.ring, self.curve, targets, predictions
        places = 0, 0, 0, 0
        if late is not None:
            places = address(late.forecasts), address(late.origins), late.first_row, late.forecasts.shape[1]
        constants = None if self.running_constant is None else self.running_constant.add(targets, weights, offsets)
        baseline = address(constants), self.family.takes_offset, address(offsets), address(outcomes)
        _score(*arrays, address(weights), address(times), float(self.seconds), self.family.key, *places, *baseline)

    def swap_classes(self) -> None:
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

    def figures_of_rows(self) -> dict[str, float]:
        """The window's figures that need targets and predictions, from the rows that have them."""
        window = self.window()
        known = window[~np.isnan(window[:, TARGET])]
        if self.final_figures and not len(known):
            return self.final_figures
        with np.errstate(all="ignore"):
            return self.family.scores.of_rows(known[:, TARGET], known[:, PREDICTION], known[:, WEIGHT])

    def figures(self) -> dict[str, Any]:
        scores = self.family.scores
        window_sums = np.array(_window(self.ring, self.rows, self.counts[HELD]))
        with np.errstate(all="ignore"):
            overall = (self.sums / self.sums[WEIGHT]).tolist()
            rolling = (window_sums / window_sums[WEIGHT]).tolist()
        of_overall = scores.of_means(overall[LOSS], overall[SECOND_SCORE])
        of_overall |= scores.of_spread(overall[LOSS], overall[SQUARES])
        of_window = scores.of_means(rolling[LOSS], rolling[SECOND_SCORE]) | self.figures_of_rows()
        last_target = {
            "progressive": scores.last_target(overall[LAST_LOSS]),
            "rolling": scores.last_target(rolling[LAST_LOSS]),
            "metric": scores.last_metric,
        }
        return {
            "metric": scores.metric,
            "progressive": overall[LOSS],
            "rolling": rolling[LOSS],
            **of_overall,
            **{f"rolling_{name}": value for name, value in of_window.items()},
            "window_rows": int(self.counts[HELD]),
            "baselines": {
                "mean": {"progressive": overall[MEAN_LOSS], "rolling": rolling[MEAN_LOSS]},
                "last": last_target,
            },
        }

    def history(self) -> dict[str, np.ndarray]:
        points = self.curve[: self.counts[POINTS]].copy()
        if self.rows and points[-1, 0] < self.rows:
            window = np.array(_window(self.ring, self.rows, self.counts[HELD]))
            progressive, rolling = self.losses()
            latest = [self.rows, rolling, progressive, *window[[MEAN_LOSS, LAST_LOSS]] / window[WEIGHT]]
            points = np.vstack([points, latest])
        columns = dict(zip(CURVE, points.T, strict=True)) | {"row": points[:, 0].astype(np.int64)}
        if self.family.scores.last_metric != self.family.scores.metric:  # it would not belong on the same axis
            del columns["rolling_last_baseline"]
        return columns
