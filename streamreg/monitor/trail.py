"""The weights at fixed row counts, and the alerts that they help to explain."""

from typing import Any

import numpy as np

from streamreg.core.linear import Linear
from streamreg.core.state import Saved
from streamreg.core.terms import Term

LEVELS = 1024  # the first so many levels are followed
_SNAPSHOTS, _ALERTS, _MOVERS = 96, 1000, 3


def next_mark(row: int) -> int:
    """Reports and snapshots are due eight times in each doubling of the rows."""
    stride = min(max((1 << max(row, 1).bit_length()) // 16, 256), 1 << 20)
    return (row // stride + 1) * stride


class Trail(Saved):
    def __init__(self) -> None:
        self.rows: list[int] = []
        self.weights: list[Linear] = []
        self.alerts: list[dict[str, Any]] = []  # the latest
        self.alert_count = 0

    def note(self, row: int, weights: Linear) -> None:
        self.rows.append(row)
        self.weights.append(weights)
        if len(self.rows) > _SNAPSHOTS:  # drop the one that leaves the least gap, but none of the latest
            least = 1 + int(np.argmin(np.subtract(self.rows[2:-8], self.rows[:-10])))
            del self.rows[least], self.weights[least]

    def alert(self, row: int, now: Linear, terms: list[Term], scales: np.ndarray) -> dict[str, Any]:
        """`scales` are the dense columns' means, deviations and recent means."""
        earlier = [weights for at, weights in zip(self.rows, self.weights, strict=True) if at <= row - 768]
        before, (means, deviations, recent) = (earlier or self.weights or [now])[-1 if earlier else 0], scales
        moves, shifts = [], []
        for term in terms:
            dense = term.kind == "dense"
            if dense or (term.kind == "slot" and term.position < LEVELS):
                size = abs(now[term] - before[term]) * (deviations[term.position] if dense else 0.3)
                moves.append((size, {"term": term.name, "before": before[term], "after": now[term]}))
            if dense and (size := abs(recent[term.position] - means[term.position]) / deviations[term.position]) > 0.5:
                shift = {
                    "term": term.name,
                    "before": float(means[term.position]),
                    "after": float(recent[term.position]),
                }
                shifts.append((size, shift))
        weights, means_moved = (
            [move for _, move in sorted(found, key=lambda item: -item[0])[:_MOVERS]] for found in (moves, shifts)
        )
        names = list(dict.fromkeys(move["term"] for move in [*weights, *means_moved]))
        alert = {"kind": "drift", "row": row, "terms": names, "weights": weights, "means": means_moved}
        self.alerts, self.alert_count = [*self.alerts[1 - _ALERTS :], alert], self.alert_count + 1
        return alert
