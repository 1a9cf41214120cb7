"""The estimators of counts, amounts and quantiles, for which a squared error is the wrong measure."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamreg.core.arrays import sample_weights, vector
from streamreg.families import gamma, poisson, quantile, switch, tweedie
from streamreg.online.inputs import as_offsets, check_targets
from streamreg.online.learner import Regressor


class OwnLossRegressor(Regressor):
    """A learner that is judged by the loss that it minimises."""

    def _misfit(self, X: Any, y: Any, **known: Any) -> float:
        predictions = self._means(X, **known)
        return self._loss(vector(y, len(predictions), "y"), predictions, np.ones(len(predictions)))

    def _loss(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        losses, _ = switch.losses(self.weights_.family, y, predictions)
        return float(np.average(losses[np.isfinite(y)], weights=weights[np.isfinite(y)]))

    def _best_constant(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The predictions of the best model that has only an intercept."""
        raise NotImplementedError

    def _explained(self, X: Any, y: Any, sample_weight: Any, **known: Any) -> float:
        predictions = self._means(X, **known)
        rows = len(predictions)
        y, offsets = vector(y, rows, "y"), as_offsets(rows, **known)
        check_targets(self.family, y)
        weights = np.ones(rows) if sample_weight is None else sample_weights(sample_weight, rows, "sample_weight")
        kept = np.isfinite(y)
        y, weights, offsets = y[kept], weights[kept], (np.zeros(rows) if offsets is None else offsets)[kept]
        null_loss = self._loss(y, self._best_constant(y, weights, offsets), weights)
        return 1 - self._loss(y, predictions[kept], weights) / null_loss if null_loss else np.nan


class LogLinkRegressor(OwnLossRegressor):
    """A learner whose prediction is exposure × exp(offset + intercept + x·w)."""

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, exposure: Any = None
    ) -> Self:
        """Learn the rows of `X` and `y` in order, with each one's `sample_weight`, `offset` and `exposure`."""
        return self._learn(X, y, sample_weight, offset=offset, exposure=exposure)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, exposure: Any = None) -> Self:
        """Start afresh, and make one pass over `X` and `y`, with any `sample_weight`, `offset` and `exposure`."""
        return self._fit(X, y, sample_weight, offset=offset, exposure=exposure)

    def predict(self, X: ArrayLike, *, offset: Any = None, exposure: Any = None) -> np.ndarray:
        """The mean for each row of `X`, at its `offset` and `exposure`. By default those are 0 and 1."""
        return self._means(X, offset=offset, exposure=exposure)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, exposure: Any = None) -> float:
        """D²: the share of `y`'s deviance that `X` explains, with any `sample_weight`, `offset` and `exposure`."""
        return self._explained(X, y, sample_weight, offset=offset, exposure=exposure)

    def _best_constant(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        exposures = np.exp(offsets - offsets.max())
        return exposures * np.average(
            y / exposures, weights=weights * exposures ** (2 - self.weights_.family.parameter)
        )


class PoissonSGD(LogLinkRegressor):
    """Poisson regression with the log link, for counts."""

    family = poisson.FAMILY


class GammaSGD(LogLinkRegressor):
    """Gamma regression with the log link, for amounts above zero."""

    family = gamma.FAMILY


class TweedieSGD(LogLinkRegressor):
    """Tweedie regression with the log link, for amounts that may be zero."""

    family = tweedie.FAMILY

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int | None = None,
        *,
        power: float = tweedie.FAMILY.parameter,
    ) -> None:
        self.power = power
        super().__init__(lr, l1, l2, batch_size, standardize, intercept, delay)


class QuantileSGD(OwnLossRegressor):
    """Quantile regression, by the pinball loss."""

    family = quantile.FAMILY

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int | None = None,
        *,
        quantile: float = quantile.FAMILY.parameter,
    ) -> None:
        self.quantile = quantile
        super().__init__(lr, l1, l2, batch_size, standardize, intercept, delay)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D²: the share of `y`'s pinball loss that `X` explains, with each row's `sample_weight`."""
        return self._explained(X, y, sample_weight)

    def _best_constant(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        order = np.argsort(y)
        below = np.cumsum(weights[order])
        return np.full(len(y), y[order[np.searchsorted(below, self.weights_.family.parameter * below[-1])]])
