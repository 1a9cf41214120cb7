"""A softmax learner's state: a logistic learner for each class, in order of arrival."""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from streamreg.core import class_forecasts as cf
from streamreg.core.block import Block
from streamreg.core.class_forecasts import Outcomes, Pool
from streamreg.core.classwise import Classwise
from streamreg.core.forecasts import LateLabels
from streamreg.core.linear import Linear
from streamreg.core.simd import WIDTH
from streamreg.online import fields as f
from streamreg.online.bank import Bank
from streamreg.online.softmax_step import run_softmax
from streamreg.online.weights import Weights

_NOTHING = np.empty((0, 0))
_POOLED_AT_ONCE = 1 << 16  # forecasts of a class, for rows whose labels may be in the same block
_SNAPSHOT_BYTES = 1 << 20


class SoftmaxWeights:
    """It has the methods of `Weights`. A target is the index of a class, and a prediction that of the likeliest.

    A bank of one member is a logistic model of the second class. The third class splits it in two, so it does not
    matter whether a run knew from its start that one would come.
    """

    def __init__(self, bank: Bank, counts: np.ndarray, pool: Pool | None = None) -> None:
        self.bank = bank
        self.counts = counts  # the weight that each class has had
        self.pool = Pool() if pool is None else pool

    @classmethod
    def start(cls, logistic: Weights, classes: int = 2) -> "SoftmaxWeights":
        """From a learner that has learned nothing. A fixed rate or a penalty would mean something else to one member."""
        weights = cls(Bank([logistic]), np.zeros(2))
        if classes > 2 or logistic.head[[f.LR, f.L1, f.L2]].any():
            weights.add_classes(classes)
        return weights

    def __copy__(self) -> "SoftmaxWeights":
        return SoftmaxWeights(copy.copy(self.bank), self.counts.copy(), copy.copy(self.pool))

    @property
    def lead(self) -> Weights:
        return self.bank.lead

    @property
    def is_logistic(self) -> bool:
        return len(self.bank) == 1

    def __getattr__(self, name: str) -> Any:
        if name in _OF_ANY_MEMBER:
            return getattr(self.lead, name)
        raise AttributeError(name)

    def add_classes(self, count: int) -> None:
        """Have so many in all."""
        if self.is_logistic:
            second = self.lead
            _shrink(second, 0.5)
            first = copy.copy(second)
            first.swap_classes()
            self.bank = Bank([first, second])
        while len(self.bank) < count:
            self.bank.add(_newcomer(self.lead, len(self.bank) + 1))
        self.counts = np.pad(self.counts, (0, len(self.bank) - len(self.counts)))
        self.pool.reserve(len(self.bank))

    def learn(
        self,
        block: Block,
        watched: np.ndarray | None = None,
        ahead: np.ndarray | None = None,
        late: LateLabels | None = None,
        outcomes: Outcomes | None = None,
        probabilities: np.ndarray | None = None,
    ) -> np.ndarray:
        """As `Weights.learn`. `probabilities` gets a row for each row that is predicted, as far as it has columns.

        `watched` and `ahead` are probabilities of each row's own class. But while `is_logistic`, they and the
        predictions are those of the second class, and there are no `outcomes`.
        """
        predictions = np.empty(len(block))
        labels = np.where(np.isfinite(block.target) & (block.row_weights() > 0), block.target, 0.0)
        for rows in self._spans(labels, late is not None):
            part, known = block.take(rows), len(self.counts)
            if (needed := int(labels[rows.start]) + 1) > known:
                self.add_classes(needed)
            its_late = late and late.part(rows.start, rows.stop)
            its_watched, its_ahead = (None if array is None else array[rows] for array in (watched, ahead))
            its_probabilities = _NOTHING if probabilities is None else probabilities[rows]
            if self.is_logistic:
                predictions[rows] = self.lead.learn(part, its_watched, its_ahead, its_late)
                self._note_logistic(part, predictions[rows], its_probabilities)
                continue
            with self.lead.pointed_at(part, its_watched, its_ahead, its_late) as out:
                scored = self._run(part, its_late, known, its_probabilities)
            predictions[rows] = out
            for whole, values in zip(outcomes or (), scored, strict=False):
                whole[rows] = values
        return predictions

    def _spans(self, labels: np.ndarray, is_late: bool) -> Iterator[slice]:
        """A new class starts one. They are short if labels are late, so that few rows hold cells of the pool."""
        highest = np.maximum.accumulate(np.append(len(self.counts) - 1, labels))
        starts = {0, *np.flatnonzero(np.diff(highest)).tolist(), len(labels)}
        if is_late:
            starts.update(range(0, len(labels), _POOLED_AT_ONCE // int(highest[-1] + 1)))
        return (slice(start, end) for start, end in pairwise(sorted(starts)))

    def _note_logistic(self, block: Block, predictions: np.ndarray, probabilities: np.ndarray) -> None:
        weights = block.row_weights()
        self.counts += [weights[block.target == label].sum() for label in (0, 1)]
        if probabilities.size:
            probabilities[:] = 0.0
            probabilities[:, :2] = np.column_stack([1 - predictions, predictions])[:, : probabilities.shape[1]]

    def _run(self, block: Block, late: LateLabels | None, known: int, probabilities: np.ndarray) -> np.ndarray:
        """The rows that the lead is pointed at. Returns their `Outcomes`."""
        outcomes, has_label = np.full((3, len(block)), np.nan), np.isfinite(block.target)
        if late is not None:
            waiting = late.origins[~has_label]
            late.forecasts[waiting, cf.CELL] = self.pool.take(len(waiting))
        self.bank.follow_lead(block.layout.zeroed)
        run_softmax(self.lead.call, self.bank.calls, self.counts, known, self.pool.cells, outcomes, probabilities)
        if self.lead.call[f.DIVERGED_AT] >= 0:
            raise self.lead.diverged()
        if late is not None:
            self.pool.release(cf.cells_of(late.forecasts[late.origins[has_label]]))
        return outcomes

    def run_row(self, call: np.ndarray, label: float, weight: float, probabilities: np.ndarray) -> float:
        """As `Weights.run`, for the call of a `RowBuffer` on the lead. `probabilities` has one row."""
        known = len(self.counts)
        if self.is_logistic:
            probabilities[0, 1] = second = self.lead.run(call)
            probabilities[0, 0] = 1 - second
            if label >= 0:
                self.counts[int(label)] += weight
            return second
        self.bank.follow_lead()
        return run_softmax(call, self.bank.calls, self.counts, known, self.pool.cells, _NOTHING, probabilities)

    def linear(self, slot_columns: int = 0, **options: Any) -> Classwise:
        """As `Weights.linear`."""
        classes = [member.linear(slot_columns, **options) for member in self.bank.readable()]
        return of_logistic(classes[0]) if self.is_logistic else Classwise(classes)

    def snapshot(self) -> "SoftmaxWeights | None":
        size = len(self.bank) * (self.lead.levels.nbytes + self.lead.dense.nbytes) + self.pool.cells.nbytes
        return copy.copy(self) if size <= _SNAPSHOT_BYTES else None

    def follows_order(self) -> bool:
        return any(member.follows_order() for member in self.bank.members)

    def close_batch(self) -> None:
        for member in self.bank.members:
            member.close_batch()

    def forget_rows(self) -> None:
        for member in self.bank.members:
            member.forget_rows()


# All members have learned the same rows.
_OF_ANY_MEMBER = frozenset(["rows", "width", "levels", "scales", "unlearned_slots", "clipped", "diverged"])


def of_logistic(weights: Linear) -> Classwise:
    """The same model of two classes, given the log-odds of the second."""
    half = Linear(weights.intercept / 2, weights.dense / 2, weights.missing / 2, weights.slot / 2, weights.unseen / 2)
    return Classwise([half.negated(), half])


def _shrink(weights: Weights, factor: float) -> None:
    """Multiply all that a margin is made from."""
    weights.head[f.BIAS : f.BIAS_SNAPSHOT + WIDTH] *= factor
    weights.head[f.RESIDUAL] *= factor
    weights.dense[: f.WEIGHT_SNAPSHOT + 1] *= factor
    for table in weights.gaps, weights.levels, weights.typical:
        for part in f.TERM_VALUE, f.TERM_SNAPSHOT, f.TERM_THRESHOLD, f.TERM_VALUE_SERVED, f.TERM_THRESHOLD_SERVED:
            table[:, f.TERM_COUNTERS + part * weights.lanes :][:, : weights.lanes] *= factor


def _newcomer(lead: Weights, classes: int) -> Weights:
    """A learner with the lead's scales and clocks, and no weights. It is as young as one that has just restarted."""
    weights = copy.copy(lead)
    _shrink(weights, 0.0)
    head = weights.head
    head[: f.LASTING_MIX + f.MIX] = head[f.SPAN_SQUARES : f.RUN_SQUARES + WIDTH] = head[f.SPAN_ROWS] = 0.0
    for blend in f.BLEND, f.BLEND_SERVED, f.LASTING:
        head[blend : blend + WIDTH] = np.arange(WIDTH) == f.BASE
    head[f.AGE], head[f.TARGET_SUM] = min(head[f.AGE], f.RESTART_AGE), head[f.ROWS] / classes
    head[f.NEXT_REFRESH] = min(head[f.NEXT_REFRESH], head[f.ROWS])
    return weights
