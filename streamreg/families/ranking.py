"""How well several models rank the same rows of two classes, in bounded memory.

The first million rows are kept, and give exact figures. If more come, all are counted in bins of the margin instead.
The bins are the floating-point numbers of 12 bits, measured from the median margin of the rows that were kept. So
they suit margins of any spread, and later rows that lie far from the first.
"""

import numpy as np

from streamreg.core.batch_means import BatchSums, Estimate, Influence, estimate
from streamreg.families import curves

EXACT_ROWS = 1 << 20
_AREAS = {
    "auc": (curves.area_under_roc, curves.roc_derivative),
    "average_precision": (curves.average_precision, curves.precision_derivative),
}
_BITS = 12
_LEAST_EXPONENT, _GREATEST_EXPONENT = -40, 10  # of a margin's distance from the centre
_SIDE = (_GREATEST_EXPONENT - _LEAST_EXPONENT) << _BITS  # the bins on each side of it
_FIRST_BIN = int(np.float64(2.0**_LEAST_EXPONENT).view(np.int64)) >> (52 - _BITS)
_COARSE_SHIFT = 6  # each batch has bins of its own, for an interval, and those are 64 times as wide
_GREATEST_CENTRE = 40.0  # a probability that rounds to 0 or 1 has no finite margin
_STEP = 1 << 16  # rows that are binned at a time


def _margins(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities / (1 - probabilities))


def _bins(distances: np.ndarray) -> np.ndarray:
    """The bits of a positive float rise with its value, so its leading bits number its bin."""
    leading_bits = np.abs(distances).view(np.int64) >> (52 - _BITS)
    outwards = np.clip(leading_bits - _FIRST_BIN, 0, _SIDE - 1)
    below = distances.view(np.int64) >> 63  # all ones or all zeros, so the xor mirrors the bins below the centre
    return _SIDE + (outwards ^ below)


def _add_to_bins(counts: np.ndarray, bins: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> None:
    np.add.at(counts.ravel(), 2 * bins, weights * (1 - shares))
    np.add.at(counts.ravel(), 2 * bins + 1, weights * shares)


class _Exact:
    """The rows themselves, each with its rank among a model's distinct predictions."""

    def __init__(self, shares: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> None:
        self.shares, self.weights = shares, weights
        self.ranks = [np.unique(of_model, return_inverse=True)[1] for of_model in predictions]

    def counts(self, model: int) -> tuple[np.ndarray, np.ndarray]:
        ranks, positive_weights = self.ranks[model], self.weights * self.shares
        return np.bincount(ranks, positive_weights), np.bincount(ranks, self.weights - positive_weights)

    def influence(self, key: str, other: int) -> Influence:
        """On the first model's area minus the other's."""
        of_rows = self._row_influences(key, 0) - self._row_influences(key, other)
        batches = BatchSums(2)
        for sums, part in batches.extend(len(of_rows)):
            sums += of_rows[part].sum(), self.weights[part].sum()
        of_batches, batch_weights = batches.sums.T
        return Influence(of_batches, batch_weights, float((of_rows**2).sum()), len(of_rows))

    def _row_influences(self, key: str, model: int) -> np.ndarray:
        _, derivative = _AREAS[key]
        by_negative, by_positive = derivative(*self.counts(model))[:, self.ranks[model]]
        return self.weights * (self.shares * by_positive + (1 - self.shares) * by_negative)


class _Binned:
    """The weight of each class in each bin of each model."""

    def __init__(self, leading_predictions: np.ndarray) -> None:
        models = len(leading_predictions)
        medians = np.median(leading_predictions, axis=1)
        self.centres = np.clip(_margins(medians), -_GREATEST_CENTRE, _GREATEST_CENTRE)
        self.fine = np.zeros((models, 2 * _SIDE, 2))
        self.coarse = BatchSums(models, 2 * _SIDE >> _COARSE_SHIFT, 2) if models > 1 else None

    def add(self, shares: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> None:
        for start in range(0, len(shares), _STEP):
            part = slice(start, start + _STEP)
            self._count(shares[part], weights[part], _bins(_margins(predictions[:, part]) - self.centres[:, None]))

    def _count(self, shares: np.ndarray, weights: np.ndarray, bins: np.ndarray) -> None:
        for counts, of_model in zip(self.fine, bins, strict=True):
            _add_to_bins(counts, of_model, shares, weights)
        if self.coarse is None:
            return
        for sums, part in self.coarse.extend(len(shares)):
            for counts, of_model in zip(sums, bins[:, part] >> _COARSE_SHIFT, strict=True):
                _add_to_bins(counts, of_model, shares[part], weights[part])

    def counts(self, model: int) -> tuple[np.ndarray, np.ndarray]:
        negatives, positives = self.fine[model].T
        return positives, negatives

    def influence(self, key: str, other: int) -> Influence:
        """On the first model's area minus the other's. Bins do not pair the rows, so only batches can tell it."""
        assert self.coarse is not None
        _, derivative = _AREAS[key]
        batches = self.coarse.sums
        of_models = []
        for model in 0, other:
            negatives, positives = batches[:, model].sum(axis=0).T
            of_models.append(np.einsum("bkc,ck->b", batches[:, model], derivative(positives, negatives)))
        return Influence(of_models[0] - of_models[1], batches[:, 0].sum(axis=(1, 2)), None, self.coarse.rows)


class Ranking:
    """AUC and average precision. `predictions` has a row for each model, and `shares` is each row's positive part."""

    def __init__(self, models: int) -> None:
        self._kept = 0
        # Memory is not taken until it is written to.
        self._shares, self._weights = np.empty(EXACT_ROWS), np.empty(EXACT_ROWS)
        self._predictions = np.empty((models, EXACT_ROWS))
        self._exact: _Exact | None = None  # of the rows that are kept, once a figure has been asked for
        self._binned: _Binned | None = None

    @property
    def is_exact(self) -> bool:
        return self._binned is None

    def add(self, shares: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> None:
        self._exact = None
        room = min(EXACT_ROWS - self._kept, len(shares))
        free = slice(self._kept, self._kept + room)
        self._shares[free], self._weights[free] = shares[:room], weights[:room]
        self._predictions[:, free] = predictions[:, :room]
        self._kept += room
        if room == len(shares):
            return
        if self._binned is None:
            self._binned = _Binned(self._predictions)
            self._binned.add(self._shares, self._weights, self._predictions)
        self._binned.add(shares[room:], weights[room:], predictions[:, room:])

    def _ranked(self) -> _Exact | _Binned:
        if self._binned is not None:
            return self._binned
        if self._exact is None:
            kept = slice(self._kept)
            self._exact = _Exact(self._shares[kept], self._weights[kept], self._predictions[:, kept])
        return self._exact

    def figures(self, model: int) -> dict[str, float]:
        positives, negatives = self._ranked().counts(model)
        return {key: area(positives, negatives) for key, (area, _) in _AREAS.items()}

    def differences(self, other: int) -> dict[str, Estimate]:
        """The first model's figures minus the other's."""
        firsts, others = self.figures(0), self.figures(other)
        return {key: estimate(firsts[key] - others[key], self._ranked().influence(key, other)) for key in _AREAS}
