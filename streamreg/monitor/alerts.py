"""Alerts, each with the terms that help to explain it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import numpy as np

from streamreg.core.classwise import Fitted
from streamreg.core.terms import Term
from streamreg.monitor.history import FOLLOWED_LEVELS, WeightHistory, coefficients_of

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
    group: NotRequired[str]  # with --by


@dataclass
class AlertLog:
    latest: list[Alert] = field(default_factory=list)
    count: int = 0

    def add(self, alert: Alert) -> None:
        self.latest = [*self.latest[1 - _KEPT :], alert]
        self.count += 1


def drift_alert(
    row: int, now: Fitted, history: WeightHistory, terms: list[Term], scales: np.ndarray, labels: Sequence[str] = ()
) -> Alert:
    """`scales` are the dense columns' means, deviations and recent means. `labels` name the classes, if several."""
    before = history.as_of(row - _LOOK_BACK) or now
    means, deviations, recent_means = scales.tolist()
    weight_changes, mean_changes = [], []
    for term in terms:
        if term.kind == "slot" and term.position < FOLLOWED_LEVELS:
            deviation = _LEVEL_DEVIATION
        elif term.kind == "dense":
            mean, deviation, recent = means[term.position], deviations[term.position], recent_means[term.position]
            if (shift := abs(recent - mean) / deviation) > _LEAST_MEAN_SHIFT:
                mean_changes.append((shift, Change(term=term.name, before=mean, after=recent)))
        else:
            continue
        earlier = coefficients_of(term, before, labels)
        for name, after in coefficients_of(term, now, labels).items():
            change = Change(term=name, before=earlier.get(name, 0.0), after=after)
            weight_changes.append((abs(after - change["before"]) * deviation, change))
    weights, moved_means = _largest(weight_changes), _largest(mean_changes)
    names = list(dict.fromkeys(change["term"] for change in [*weights, *moved_means]))
    return Alert(kind="drift", row=row, terms=names, weights=weights, means=moved_means)


def _largest(sized: list[tuple[float, Change]]) -> list[Change]:
    return [change for _, change in sorted(sized, key=lambda item: -item[0])[:_NAMED_TERMS]]
