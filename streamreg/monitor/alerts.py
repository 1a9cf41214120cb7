"""Alerts, each with the terms that help to explain it."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.monitor.history import FOLLOWED_LEVELS, WeightHistory

_KEPT, _NAMED_TERMS = 1000, 3
_LOOK_BACK = 768  # rows before an alarm, at which the change had not begun
_LEVEL_DEVIATION = 0.3  # of a typical level's indicator
_LEAST_MEAN_SHIFT = 0.5  # in standard deviations


class Change(TypedDict):
    term: str
    before: float
    after: float


class Alert(TypedDict):
    kind: str
    row: int
    terms: list[str]
    weights: list[Change]
    means: list[Change]


@dataclass
class AlertLog:
    latest: list[Alert] = field(default_factory=list)
    count: int = 0

    def add(self, alert: Alert) -> None:
        self.latest = [*self.latest[1 - _KEPT :], alert]
        self.count += 1


def drift_alert(row: int, now: Linear, history: WeightHistory, terms: list[Term], scales: np.ndarray) -> Alert:
    """`scales` are the dense columns' means, deviations and recent means."""
    before = history.as_of(row - _LOOK_BACK) or now
    means, deviations, recent_means = scales.tolist()
    weight_changes, mean_changes = [], []
    for term in terms:
        change = Change(term=term.name, before=before[term], after=now[term])
        size = abs(now[term] - before[term])
        if term.kind == "slot" and term.position < FOLLOWED_LEVELS:
            weight_changes.append((size * _LEVEL_DEVIATION, change))
        elif term.kind == "dense":
            mean, deviation, recent = means[term.position], deviations[term.position], recent_means[term.position]
            weight_changes.append((size * deviation, change))
            if (shift := abs(recent - mean) / deviation) > _LEAST_MEAN_SHIFT:
                mean_changes.append((shift, Change(term=term.name, before=mean, after=recent)))
    weights, moved_means = _largest(weight_changes), _largest(mean_changes)
    names = list(dict.fromkeys(change["term"] for change in [*weights, *moved_means]))
    return Alert(kind="drift", row=row, terms=names, weights=weights, means=moved_means)


def _largest(sized: list[tuple[float, Change]]) -> list[Change]:
    return [change for _, change in sorted(sized, key=lambda item: -item[0])[:_NAMED_TERMS]]
