"""The weights at fixed row counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamreg.core.classwise import Classwise, Fitted, class_term
from streamreg.core.linear import Linear
from streamreg.core.terms import Term

FOLLOWED_LEVELS = 1024  # the first so many
_SNAPSHOTS, _LATEST_KEPT = 96, 8


def next_report_row(row: int) -> int:
    """Reports and snapshots are due eight times in each doubling of the rows."""
    next_power_of_two = 1 << max(row, 1).bit_length()
    stride = min(max(next_power_of_two // 16, 256), 1 << 20)
    return (row // stride + 1) * stride


def coefficients_of(term: Term, weights: Fitted, labels: Sequence[str]) -> dict[str, float]:
    """By name: a term's one coefficient, or that for each of several classes with these `labels`."""
    if isinstance(weights, Classwise):
        return {class_term(label, term.name): own[term] for label, own in zip(labels, weights.classes, strict=False)}
    return {term.name: weights[term]}


@dataclass
class WeightHistory:
    rows: list[int] = field(default_factory=list)
    weights: list[Fitted] = field(default_factory=list)

    def add(self, row: int, weights: Fitted) -> None:
        self.rows.append(row)
        self.weights.append(weights)
        if len(self.rows) > _SNAPSHOTS:
            older = self.rows[:-_LATEST_KEPT]
            gaps_without = np.subtract(older[2:], older[:-2])
            least_missed = 1 + int(gaps_without.argmin())
            del self.rows[least_missed], self.weights[least_missed]

    def as_of(self, row: int) -> Fitted | None:
        """The latest weights by this row, or failing that the first."""
        earlier = [weights for at, weights in zip(self.rows, self.weights, strict=True) if at <= row]
        if earlier:
            return earlier[-1]
        return self.weights[0] if self.weights else None

    def swap_classes(self) -> None:
        self.weights = [weights.negated() for weights in self.weights if isinstance(weights, Linear)]

    def allow_more_classes(self) -> None:
        """The weights so far are of a logistic model, whose positive class is the second."""
        self.weights = [Classwise.of_logistic(weights, 1) for weights in self.weights if isinstance(weights, Linear)]
