"""Finding codes such as -9999 on a feed, where each value can be judged only by those before it.

The verdicts depend on the order of the values, and not on how they were batched.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamreg.features import sentinels

_TRIAL = 32  # ordinary values. A code that is let through among them is judged again with each.
_FEWEST_FOR_NEGATIVE, _FEWEST_FOR_POSITIVE = 4, 8
_FAR_IN_TRIAL = 100  # times the largest magnitude, for a positive code
_SHAPE_VALUES = 1000  # that show where the middle is, and whether they are prices


class Column(NamedTuple):
    """A column's ordinary values so far, and its codes."""

    low: float = np.inf
    high: float = -np.inf
    sampled: int = 0  # how many are in `total` and `prices`
    total: float = 0.0
    prices: int = 0  # those that end in 9
    on_trial: tuple[float, ...] = ()  # codes that were let through for want of values
    foreseen: tuple[float, ...] = ()  # those that later values showed up, when rows are learned again

    def extended(self, ordinary: np.ndarray) -> "Column":
        if not len(ordinary):
            return self
        low, high = _extremes(ordinary)
        column = self._replace(low=min(self.low, low), high=max(self.high, high))
        sample = ordinary[: _SHAPE_VALUES - self.sampled]
        if not len(sample):
            return column
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(np.cumsum(np.append(self.total, sample))[-1])  # in order, so that batches round alike
        prices = self.prices + int(np.count_nonzero(sentinels.end_in_nine(sample)))
        return column._replace(sampled=self.sampled + len(sample), total=total, prices=prices)

    def rejects(self, code: float) -> bool:
        if self.sampled < _TRIAL and code in self.foreseen:
            return True
        if self.sampled < (_FEWEST_FOR_NEGATIVE if code < 0 else _FEWEST_FOR_POSITIVE):
            return False
        if self.sampled < _TRIAL and 0 < code < _FAR_IN_TRIAL * max(self.high, -self.low):
            return False
        return sentinels.is_far(code, self.span())

    def span(self) -> sentinels.Span:
        middle = min(max(self.total / self.sampled, self.low), self.high)
        return sentinels.Span(self.low, middle, self.high, 2 * self.prices > self.sampled)

    @classmethod
    def of(cls, span: sentinels.Span) -> "Column":
        """What the leading rows of a file showed, rounded so that it gives away none of their values."""
        width = span.high - span.low
        digits = 2 - math.floor(math.log10(width)) if 1e-300 < width < 1e300 else 300
        low, median, high = (round(value, digits) for value in (span.low, span.median, span.high))
        prices = _SHAPE_VALUES if span.are_prices else 0
        return cls(low, high, sampled=_SHAPE_VALUES, total=median * _SHAPE_VALUES, prices=prices)


@dataclass(frozen=True)
class Screen:
    """It is replaced and never changed, so a batch that stops the run leaves no trace in it."""

    columns: dict[str, Column] = field(default_factory=dict)
    missed: tuple[tuple[str, float], ...] = ()  # columns and their codes, which were learned and then shown up

    def after(
        self, numbers: Mapping[str, np.ndarray], real: Collection[float]
    ) -> tuple["Screen", dict[str, np.ndarray]]:
        """The screen once these values have come, and by column a mask of the codes among them."""
        columns, missed, found = dict(self.columns), self.missed, {}
        for name, values in numbers.items():
            column = columns.get(name, Column())
            low, high = _extremes(values)
            if not low <= high or (column.sampled == _SHAPE_VALUES and column.low <= low and high <= column.high):
                continue  # a code that lies between ordinary values raises no doubt
            if not column.on_trial and not sentinels.may_hold_code(low, high):
                columns[name] = column.extended(values[~np.isnan(values)])
                continue
            columns[name], mask, shown_up = _judge(column, values, real)
            missed += tuple((name, code) for code in shown_up if code in column.on_trial)
            if mask.any():
                found[name] = mask
        return Screen(columns, missed), found

    def with_spans(self, spans: Mapping[str, sentinels.Span]) -> "Screen":
        return Screen({name: Column.of(span) for name, span in spans.items()} | self.columns, self.missed)

    def spans(self) -> dict[str, sentinels.Span]:
        """By which the codes of files are judged."""
        return {name: column.span() for name, column in self.columns.items() if column.sampled >= _FEWEST_FOR_NEGATIVE}

    def in_hindsight(self) -> "Screen":
        """For learning the same rows again."""
        foreseen = {name: column.foreseen for name, column in self.columns.items()}
        return Screen({name: Column(foreseen=codes) for name, codes in foreseen.items() if codes})


def _extremes(values: np.ndarray) -> tuple[float, float]:
    if len(values) == 1:  # a lone record is answered sooner without the reductions
        return (float(values[0]),) * 2
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))


def _judge(column: Column, values: np.ndarray, real: Collection[float]) -> tuple[Column, np.ndarray, list[float]]:
    """Gives the column after these values, a mask of their codes, and the codes that failed their trial."""
    is_ordinary = sentinels.is_ordinary(values)
    if not column.on_trial and is_ordinary.all():
        return column.extended(values), ~is_ordinary, []
    is_code = np.isin(values, sentinels.codes_among(values[~is_ordinary], real))
    pauses = is_code.copy()
    if column.sampled < _TRIAL:
        pauses[np.flatnonzero(is_ordinary)[: _TRIAL - column.sampled]] = True
    mask, shown_up, start = np.zeros(len(values), bool), [], 0
    for row in np.flatnonzero(pauses).tolist():
        stretch, start = slice(start, row + 1), row + 1
        column = column.extended(values[stretch][is_ordinary[stretch]])
        if is_code[row]:
            code = float(values[row])
            mask[row] = column.rejects(code)
            if not mask[row] and column.sampled < _TRIAL and code not in column.on_trial:
                column = column._replace(on_trial=(*column.on_trial, code))
        elif column.on_trial:
            failed = [code for code in column.on_trial if column.rejects(code) and not sentinels.is_real(code, real)]
            mask[:row] |= np.isin(values[:row], failed)
            shown_up += failed
            remaining = [code for code in column.on_trial if code not in failed and column.sampled < _TRIAL]
            column = column._replace(on_trial=tuple(remaining), foreseen=(*column.foreseen, *failed))
    return column.extended(values[start:][is_ordinary[start:]]), mask, shown_up
