"""The figures of fixed models on the same rows, and their differences, in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from streamreg.core.batch_means import BatchSums, Estimate, Influence, estimate
from streamreg.families import switch
from streamreg.families.base import Family
from streamreg.families.scores import Scores


class Judged(NamedTuple):
    """Some rows, with what each model made of them."""

    targets: np.ndarray
    weights: np.ndarray
    predictions: np.ndarray  # by model and row
    sums: np.ndarray  # of the weighted loss and second score, for each model and then the constant
    contrasts: np.ndarray  # the first model's two scores minus another's: by other model, score and row


def judge(
    family: Family, targets: np.ndarray, weights: np.ndarray, predictions: np.ndarray, constants: np.ndarray
) -> Judged:
    """The part of the work that needs no other rows, so any worker can do it."""
    rivals = [*predictions, constants]
    return summed([switch.losses(family, targets, predicted) for predicted in rivals], targets, weights, predictions)


def summed(scores: list[np.ndarray], targets: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> Judged:
    """`scores` has the rows' losses and second scores, for each model and then the constant."""
    with np.errstate(all="ignore"):
        sums = np.array([np.einsum("sr,r->s", of_rival, weights) for of_rival in scores])
        contrasts = np.array([scores[0] - of_other for of_other in scores[1:-1]])
    return Judged(targets, weights, predictions, sums, contrasts)


class _Pair:
    """The moments from which the differences between two models' means, and their errors, follow.

    A row is five numbers, times its weight: 1, the contrasts in the loss and in the second score, and the target's
    deviation and its square. Its influence on a difference is a linear function of those.
    """

    def __init__(self) -> None:
        self.batches = BatchSums(5)
        self.products = np.zeros((5, 5))

    def add(self, weights: np.ndarray, contrasts: np.ndarray, deviations: np.ndarray) -> None:
        rows = np.array([np.ones(len(weights)), *contrasts, deviations, deviations**2])
        rows *= weights
        self.products += np.einsum("ir,jr->ij", rows, rows)
        for sums, part in self.batches.extend(len(weights)):
            sums += rows[:, part].sum(axis=1)

    def differences(self, scores: Scores) -> dict[str, Estimate]:
        sums = self.batches.sums
        weight = sums[:, 0].sum()
        means = sums[:, 1:].sum(axis=0) / weight
        loss, second_score, deviation, square = means
        estimates = {}
        for key, difference in scores.differences(loss, second_score, square - deviation**2).items():
            by_variance = difference.by_variance
            slopes = np.array([difference.by_loss, difference.by_second, -2 * deviation * by_variance, by_variance])
            linear = np.array([-slopes @ means, *slopes]) / weight
            influence = Influence(sums @ linear, sums[:, 0], float(linear @ self.products @ linear), self.batches.rows)
            estimates[key] = estimate(float(difference.value), influence)
        return estimates


class Scorecard:
    """Takes the rows in order. Sums that overflow, and figures that do not exist, are left infinite or NaN."""

    def __init__(self, scores: Scores, models: int) -> None:
        self.scores = scores
        self._details = scores.details(models)
        self._pairs = {other: _Pair() for other in range(1, models)}
        self._sums = np.zeros((models + 1, 2))
        self._origin: float | None = None  # the first target; deviations from it keep their digits
        self._weight = self._deviations = self._squares = 0.0

    @np.errstate(all="ignore")
    def add(self, judged: Judged) -> None:
        targets, weights = judged.targets, judged.weights
        if not len(targets):
            return
        if self._origin is None:
            self._origin = float(targets[0])
        deviations = targets - self._origin
        self._weight += float(weights.sum())
        self._deviations += float(np.einsum("r,r", weights, deviations))
        self._squares += float(np.einsum("r,r,r", weights, deviations, deviations))
        self._sums += judged.sums
        self._details.add(targets, weights, judged.predictions)
        for pair, contrasts in zip(self._pairs.values(), judged.contrasts, strict=True):
            pair.add(weights, contrasts, deviations)

    def _of_means(self, sums: np.ndarray) -> dict[str, float]:
        loss, second_score = (sums / self._weight).tolist()
        deviation = self._deviations / self._weight
        variance = self._squares / self._weight - deviation * deviation
        return {"loss": loss, **self.scores.of_means(loss, second_score), **self.scores.of_spread(loss, variance)}

    @np.errstate(all="ignore")
    def figures(self, model: int) -> dict[str, Any]:
        return self._of_means(self._sums[model]) | self._details.figures(model)

    @np.errstate(all="ignore")
    def of_constant(self) -> dict[str, float]:
        assert self._origin is not None
        mean_target = self._origin + self._deviations / self._weight
        return self._of_means(self._sums[-1]) | self._details.of_constant(mean_target)

    @np.errstate(all="ignore")
    def differences(self, other: int) -> dict[str, Estimate]:
        """The first model's figures minus the other's."""
        return self._pairs[other].differences(self.scores) | self._details.differences(other)
