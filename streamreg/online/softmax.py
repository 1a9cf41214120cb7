"""A softmax learner's state: a logistic learner for each class, in order of arrival."""

import copy
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamreg.core import class_forecasts as cf
from streamreg.core.block import Block
from streamreg.core.class_forecasts import Pool
from streamreg.core.classwise import Classwise
from streamreg.core.forecasts import LateLabels
from streamreg.core.simd import WIDTH
from streamreg.families import SOFTMAX
from streamreg.online import fields as f
from streamreg.online.bank import Bank
from streamreg.online.softmax_step import FIRST_NOISE, run_softmax
from streamreg.online.weights import Weights

_NOTHING = np.empty((0, 0))
_POOLED_AT_ONCE = 1 << 16  # forecasts of a class, for rows whose labels may be in the same block
_SNAPSHOT_BYTES = 1 << 20
_FOLLOWED_CLASSES = 32  # the first so many


class _Span(NamedTuple):
    """Some rows, and their parts of the other arguments of `learn`."""

    block: Block
    watched: np.ndarray | None
    ahead: np.ndarray | None
    late: LateLabels | None
    outcomes: np.ndarray
    probabilities: np.ndarray


class SoftmaxWeights:
    """It has the methods of `Weights`. A target is the index of a class, and a prediction that of the likeliest.

    A bank of one member is a logistic model of the second class. The third class splits it in two, so it does not
    matter whether a run knew from its start that one would come.
    """

    family = SOFTMAX

    def __init__(self, bank: Bank, counts: np.ndarray, pool: Pool | None = None, noise: float = FIRST_NOISE) -> None:
        self.bank = bank
        self.counts = counts  # the weight that each class has had
        self.pool = Pool() if pool is None else pool
        self.noise = np.array([noise])  # which sets the pace of `auto`

    @classmethod
    def of_logistic(cls, weights: Weights, counts: Sequence[float] = (0.0, 0.0)) -> "SoftmaxWeights":
        """Go on from a learner whose positive class is the second."""
        return cls(Bank([weights]), np.array(counts))

    @classmethod
    def start(cls, logistic: Weights) -> "SoftmaxWeights":
        """From a learner that has learned nothing. A fixed rate or a penalty would mean something else to it alone."""
        weights = cls.of_logistic(logistic)
        if logistic.head[[f.LR, f.L1, f.L2]].any():
            weights._split()
        return weights

    def __copy__(self) -> "SoftmaxWeights":
        return SoftmaxWeights(copy.copy(self.bank), self.counts.copy(), copy.copy(self.pool), self.noise[0])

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
        """Have at least so many."""
        if count <= len(self.counts):
            return
        self._split()
        while len(self.bank) < count:
            self.bank.add(_newcomer(self.lead, len(self.bank) + 1))
        self.counts = np.pad(self.counts, (0, count - len(self.counts)))
        self.pool.reserve(count)

    def _split(self) -> None:
        if self.is_logistic:
            first = self.lead  # which stays the lead, since a `RowBuffer` may point into it
            _shrink(first, 0.5)
            self.bank.add(copy.copy(first))
            first.swap_classes()

    def learn(
        self,
        block: Block,
        watched: np.ndarray | None = None,
        ahead: np.ndarray | None = None,
        late: LateLabels | None = None,
        outcomes: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
    ) -> np.ndarray:
        """As `Weights.learn`, but `watched` and `ahead` get the probability of each row's own class.

        While `is_logistic`, a prediction is the probability of the second class, and `outcomes` stay as they are.
        `probabilities` gets a row for each prediction, as far as it has columns.
        """
        predictions = np.empty(len(block))
        labels = np.where(np.isfinite(block.target) & (block.row_weights() > 0), block.target, 0.0)
        for rows in self._spans(labels, late is not None):
            known = len(self.counts)
            self.add_classes(int(labels[rows.start]) + 1)
            span = _Span(
                block.take(rows),
                None if watched is None else watched[rows],
                None if ahead is None else ahead[rows],
                late and late.part(rows.start, rows.stop),
                _NOTHING if outcomes is None else outcomes[rows],
                _NOTHING if probabilities is None else probabilities[rows],
            )
            predictions[rows] = self._run_logistic(span) if self.is_logistic else self._run(span, known)
        return predictions

    def _spans(self, labels: np.ndarray, is_late: bool) -> Iterator[slice]:
        """A new class starts one. They are short if labels are late, so that few rows hold cells of the pool."""
        highest = np.maximum.accumulate(np.append(len(self.counts) - 1, labels))
        starts = {0, *np.flatnonzero(np.diff(highest)).tolist(), len(labels)}
        if is_late:
            starts.update(range(0, len(labels), _POOLED_AT_ONCE // int(highest[-1] + 1)))
        return (slice(start, end) for start, end in pairwise(sorted(starts)))

    def _run_logistic(self, span: _Span) -> np.ndarray:
        block, watched, ahead, late, _, probabilities = span
        second = self.lead.learn(block, watched, ahead, late)
        weights, is_first = block.row_weights(), block.target == 0
        self.counts += weights[is_first].sum(), weights[block.target == 1].sum()
        for chances in watched, ahead:
            if chances is not None:
                chances[is_first] = 1 - chances[is_first]
        if probabilities.size:
            probabilities[:] = 0.0
            probabilities[:, :2] = np.column_stack([1 - second, second])[:, : probabilities.shape[1]]
        return second

    def _run(self, span: _Span, known: int) -> np.ndarray:
        block, watched, ahead, late, outcomes, probabilities = span
        has_label, bank = np.isfinite(block.target), self.bank
        if late is not None:
            waiting = late.origins[~has_label]
            late.forecasts[waiting, cf.CELL] = self.pool.take(len(waiting))
        with bank.lead.pointed_at(block, watched, ahead, late) as predictions:
            bank.follow_lead(block.layout.zeroed)
            self._drive(bank.lead.call, known, outcomes, probabilities)
        if bank.lead.call[f.DIVERGED_AT] >= 0:
            raise bank.lead.diverged()
        if late is not None:
            self.pool.release(cf.cells_of(late.forecasts[late.origins[has_label]]))
        return predictions

    def run_row(self, call: np.ndarray, known: int, probabilities: np.ndarray) -> float:
        """As `Weights.run`, for the call of a `RowBuffer` on the lead. Before it, so many classes were `known`."""
        if self.is_logistic:
            probabilities[0, 1] = second = self.lead.run(call)
            probabilities[0, 0] = 1 - second
            return second
        self.bank.follow_lead()
        return self._drive(call, known, _NOTHING, probabilities)

    def _drive(self, call: np.ndarray, known: int, outcomes: np.ndarray, probabilities: np.ndarray) -> float:
        state = self.bank.calls, self.counts, self.noise
        return run_softmax(call, *state, known, self.pool.cells, outcomes, probabilities)

    def linear(
        self, slot_columns: int = 0, *, ended: bool = False, levels: int | None = None, tracking: bool = False
    ) -> Classwise:
        """As `Weights.linear`. With `levels`, it keeps to the first classes too."""
        members = self.bank.readable()[: None if levels is None else _FOLLOWED_CLASSES]
        classes = [member.linear(slot_columns, ended=ended, levels=levels, tracking=tracking) for member in members]
        return Classwise.of_logistic(classes[0], 1) if self.is_logistic else Classwise(classes)

    def snapshot(self) -> dict[str, Any] | None:
        if (
            len(self.bank) * (self.lead.levels.nbytes + self.lead.dense.nbytes) + self.pool.cells.nbytes
            > _SNAPSHOT_BYTES
        ):
            return None
        members = [member.snapshot() for member in self.bank.members]
        return {"members": members, "counts": self.counts.copy(), "pool": copy.copy(self.pool), "noise": self.noise[0]}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "SoftmaxWeights":
        return cls(Bank(list(map(Weights.restored, state["members"]))), state["counts"], state["pool"], state["noise"])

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


def _shrink(weights: Weights, factor: float) -> None:
    """Multiply all that a margin is made from."""
    weights.head[f.BIAS : f.BIAS_SNAPSHOT + WIDTH] *= factor
    weights.head[f.RESIDUAL] *= factor
    weights.dense[[f.VALUE, f.THRESHOLD, f.WEIGHT_SNAPSHOT, f.VALUE_SERVED, f.THRESHOLD_SERVED]] *= factor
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
