"""The geometry of the page's plots. The template turns it into SVG, and escapes all text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 560, 250, 58, 14, 10, 36


def _label(value: float) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


class Axis:
    """Maps values to pixels from `start` to `end`. Values beyond its range stay at the edge."""

    def __init__(self, values: Sequence[float], start: float, end: float, log: bool = False) -> None:
        self.start, self.end, self.log = start, end, log
        known = self._warp(values)
        known = known[np.abs(known) < 1e300]
        self.low, self.high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        if self.high - self.low <= 1e-9 * abs(self.high):
            margin = abs(self.high) / 10 or 1
            self.low, self.high = self.low - margin, self.high + margin

    def _warp(self, values: Any) -> np.ndarray:
        values = np.array(values, float, ndmin=1)
        with np.errstate(all="ignore"):
            return np.log10(values) if self.log else values

    def __call__(self, values: Any) -> list[float]:
        shares = np.clip((self._warp(values) - self.low) / (self.high - self.low), 0, 1)
        return np.round(self.start + shares * (self.end - self.start), 1).tolist()

    def ticks(self) -> list[tuple[float, str]]:
        low, high = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
        if self.log and (span := self.high - self.low) > 0.9:
            powers = range(math.floor(self.low), math.ceil(self.high) + 1, math.ceil(span / 6))
            values = [m * 10.0**p for p in powers for m in ((1, 2, 5) if span < 2.5 else (1,))]
        else:
            unit = 10.0 ** math.floor(math.log10((high - low) / 6))
            step = next(m * unit for m in (1, 2, 5, 10) if m * unit >= (high - low) / 6)
            values = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(self(value)[0], _label(value)) for value in values if low <= value <= high]


@dataclass
class Lines:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[tuple[str, str]]  # name and points
    marks: list[tuple[float, str]] = field(default_factory=list)  # vertical lines, with their texts
    mark_name: str = ""


def lines(
    title: str,
    x_label: str,
    xs: Any,
    series: Mapping[str, Any],
    marks: Sequence[tuple[float, str]] = (),
    mark_name: str = "",
    log_x: bool = False,
    log_y: bool = False,
    skip: int = 0,
) -> Lines:
    """The first `skip` points, when a learner knew nothing, do not set the scale."""
    x = Axis(xs, LEFT, WIDTH - RIGHT, log_x)
    y = Axis([value for values in series.values() for value in values[skip:]], HEIGHT - BOTTOM, TOP, log_y)
    drawn = [
        (name, " ".join(f"{a},{b}" for a, b in zip(x(xs), y(values), strict=True) if not math.isnan(a + b)))
        for name, values in series.items()
    ]
    return Lines(title, x_label, x.ticks(), y.ticks(), drawn, [(x(at)[0], text) for at, text in marks], mark_name)


def intervals(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """A row for each term: the reference with its interval, and the online weight, each times `unit`."""
    keys, left = ("lower", "reference", "upper", "online"), 170
    x = Axis([0.0, *(row[key] * row["unit"] for row in rows for key in keys)], left, WIDTH - RIGHT - 6)
    placed = [
        {"name": row["name"], "y": TOP + 8 + 17 * k}
        | {key: None if math.isnan(row[key]) else x(row[key] * row["unit"])[0] for key in keys}
        for k, row in enumerate(rows)
    ]
    return {
        "rows": placed,
        "ticks": x.ticks(),
        "zero": x(0.0)[0],
        "left": left,
        "height": TOP + 17 * len(rows) + BOTTOM,
    }
