"""The learners as River estimators, and our sources as River streams."""

import math
from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
from river import base

from streamreg.api.rows import iter_rows
from streamreg.core.arrays import vector
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError, excerpt
from streamreg.core.linear import Linear
from streamreg.families import LOGISTIC, gamma, poisson, quantile, tweedie
from streamreg.families.linear import DEFAULT_RIDGE
from streamreg.features.records import Record
from streamreg.online.buffer import ClassRowBuffer
from streamreg.online.inputs import BAD_OFFSET, ClassIndex, as_offsets, out_of_range
from streamreg.online.softmax import SoftmaxWeights
from streamreg.river.frames import Frame, Series, frame_like, series_like
from streamreg.river.wrapper import Wrapper

__all__ = [
    "GammaSGDRegressor",
    "LMSRegressor",
    "LogisticSGDClassifier",
    "PoissonSGDRegressor",
    "QuantileSGDRegressor",
    "RidgeSGDRegressor",
    "SoftmaxSGDClassifier",
    "TweedieSGDRegressor",
    "iter_rows",
]
_NAN, _INF = math.nan, math.inf
_CLASSES = {True: 1.0, False: 0.0, -1: 0.0, None: _NAN}


class LMSRegressor(Wrapper, base.Regressor):
    """Least mean squares that needs no scaler, encoder or learning rate.

    Examples
    --------

    >>> model = LMSRegressor()
    >>> for i in range(2000):
    ...     model.learn_one({"x": i % 10, "kind": "ab"[i % 2]}, 3 * (i % 10) + 5 * (i % 2))
    >>> round(model.predict_one({"x": 100, "kind": "b"}))
    305

    """

    def predict_one(self, x: Record) -> float:
        return self._run(x, _NAN, 1.0)

    def predict_many(self, X: Frame) -> Series:
        return series_like(X, self._predict_many(X))


class RidgeSGDRegressor(LMSRegressor):
    """`LMSRegressor` with an L2 penalty by default.

    Examples
    --------

    >>> model = RidgeSGDRegressor(l2=1.0)
    >>> for i in range(2000):
    ...     model.learn_one({"x": i % 10}, 3 * (i % 10))
    >>> 0 < model.weights["x"] < 3
    True

    """

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = DEFAULT_RIDGE,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int = 0,
    ) -> None:
        super().__init__(lr, l1, l2, batch_size, standardize, intercept, delay)


class QuantileSGDRegressor(LMSRegressor):
    """Quantile regression, by the pinball loss."""

    _family = quantile.FAMILY

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int = 0,
        *,
        quantile: float = quantile.FAMILY.parameter,
    ) -> None:
        self.quantile = quantile
        self._family = self._family.with_parameter(quantile)
        super().__init__(lr, l1, l2, batch_size, standardize, intercept, delay)


class _LogLinkRegressor(Wrapper, base.Regressor):
    """The prediction is exposure × exp(offset + intercept + x·w)."""

    def _set_offset(self, offset: float, exposure: float) -> None:
        if not (0 < exposure < _INF and abs(offset) < _INF):
            raise StreamregError(BAD_OFFSET)
        self._buffer.offset[0] = offset + math.log(exposure)

    def learn_one(self, x: Record, y: Any, w: float = 1.0, *, offset: float = 0.0, exposure: float = 1.0) -> None:
        """Learn the features `x` and the target `y`, with the weight `w`, at this `offset` and `exposure`."""
        y = self._target(y)
        if -_INF < y < self._family.target_range[0]:
            raise out_of_range(self._family, y)
        self._set_offset(offset, exposure)
        super().learn_one(x, y, w)

    def learn_many(
        self, X: Frame, y: Series, w: Series | float | None = None, *, offset: Any = None, exposure: Any = None
    ) -> None:
        """The same as `learn_one` on each row, in order."""
        self._learn_many(X, y, w, as_offsets(len(X), offset, exposure))

    def predict_one(self, x: Record, *, offset: float = 0.0, exposure: float = 1.0) -> float:
        self._set_offset(offset, exposure)
        return self._run(x, _NAN, 1.0)

    def predict_many(self, X: Frame, *, offset: Any = None, exposure: Any = None) -> Series:
        return series_like(X, self._predict_many(X, as_offsets(len(X), offset, exposure)))


class PoissonSGDRegressor(_LogLinkRegressor):
    """Poisson regression with the log link, for counts. Its methods take an `offset` and an `exposure`."""

    _family = poisson.FAMILY


class GammaSGDRegressor(_LogLinkRegressor):
    """Gamma regression with the log link, for amounts above zero. Its methods take an `offset` and an `exposure`."""

    _family = gamma.FAMILY


class TweedieSGDRegressor(_LogLinkRegressor):
    """Tweedie regression with the log link, for amounts or zeros. Its methods take an `offset` and an `exposure`."""

    _family = tweedie.FAMILY

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int = 0,
        *,
        power: float = tweedie.FAMILY.parameter,
    ) -> None:
        self.power = power
        self._family = self._family.with_parameter(power)
        super().__init__(lr, l1, l2, batch_size, standardize, intercept, delay)


class LogisticSGDClassifier(Wrapper, base.Classifier):
    """Logistic regression on the labels False and True, that needs no scaler, encoder or learning rate.

    A label between 0 and 1 is a proportion, and the weight is then the number of trials.

    Examples
    --------

    >>> model = LogisticSGDClassifier()
    >>> for i in range(200):
    ...     model.learn_one({"plan": ["Free", "Paid"][i % 2]}, i % 2 == 1)
    >>> model.predict_one({"plan": "PAID"})
    True

    """

    _family = LOGISTIC

    def _target(self, y: Any) -> float:
        if y in _CLASSES:
            return _CLASSES[y]
        if isinstance(y, float) and 0 < y < 1:
            return y
        if str(y) in ("nan", "<NA>"):
            return _NAN
        raise StreamregError(f"the label is {excerpt(y)}; give True or False, or wrap this in OneVsRestClassifier")

    def _targets(self, y: Series, rows: int) -> np.ndarray:
        labels = vector(y, rows, "y")
        unusual = labels * (labels * labels - 1)  # zero just for -1, 0 and 1, and quicker than np.isin
        if unusual.any():
            is_proportion = (labels > 0) & (labels < 1)
            for label in labels[(unusual != 0) & ~is_proportion]:
                self._target(label)  # raises unless it is missing
        return np.maximum(labels, 0)

    def predict_proba_one(self, x: Record, **kwargs: Any) -> dict[Any, float]:
        p = self._run(x, _NAN, 1.0)
        return {False: 1 - p, True: p}

    def predict_one(self, x: Record, **kwargs: Any) -> bool:
        return self._run(x, _NAN, 1.0) > 0.5

    def predict_proba_many(self, X: Frame) -> Frame:
        p = self._predict_many(X)
        return frame_like(X, {False: 1 - p, True: p})

    def predict_many(self, X: Frame) -> Series:
        return series_like(X, self._predict_many(X) > 0.5)


class SoftmaxSGDClassifier(Wrapper, base.Classifier):
    """Softmax regression on up to 1,000 labels, that needs no scaler, encoder or learning rate.

    A class may first appear at any row. `weights` and `intercept_` have an entry for each label.

    Examples
    --------

    >>> model = SoftmaxSGDClassifier()
    >>> for i in range(300):
    ...     model.learn_one({"size": i % 3}, ["small", "medium", "large"][i % 3])
    >>> model.predict_one({"size": 2})
    'large'

    """

    _family = LOGISTIC  # of each class's learner
    _buffer: ClassRowBuffer

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int = 0,
    ) -> None:
        super().__init__(lr, l1, l2, batch_size, standardize, intercept, delay)
        self._buffer = ClassRowBuffer(SoftmaxWeights.start(self._buffer.weights))
        self._labels = ClassIndex()

    @property
    def _multiclass(self) -> bool:
        return True

    def _by_label(self) -> dict[Any, Linear]:
        return dict(zip(self._labels.indices, self._buffer.softmax.linear().classes, strict=False))

    @property
    def weights(self) -> dict[Hashable, Any]:
        return {label: self._encoder.coefficients(weights) for label, weights in self._by_label().items()}

    coef_ = weights

    @property
    def intercept_(self) -> Any:
        return {label: weights.intercept for label, weights in self._by_label().items()}

    def _target(self, y: Any) -> float:
        if y not in self._labels.indices and (y is None or (not isinstance(y, str) and str(y) in ("nan", "<NA>"))):
            return _NAN
        return float(self._labels.add(y))

    def _targets(self, y: Series, rows: int) -> np.ndarray:
        return vector([self._target(label) for label in np.asarray(y).tolist()], rows, "y")

    def _run_block(self, block: Block) -> np.ndarray:
        return self._buffer.softmax.learn(block)

    def predict_proba_one(self, x: Record, **kwargs: Any) -> dict[Any, float]:
        labels = self._labels.indices
        if len(labels) < 2:
            return dict.fromkeys(labels, 1.0)
        self._run(x, _NAN, 1.0)
        return dict(zip(labels, self._buffer.probabilities[0].tolist(), strict=False))

    def _probabilities(self, X: Frame) -> np.ndarray:
        """A column for each label."""
        labels = self._labels.indices
        found = np.ones((len(X), len(labels)))
        if len(labels) > 1 and (matrix := self._matrix(X)) is not None:
            block = Block(matrix, np.empty((0, len(X)), np.int32), np.full(len(X), _NAN))
            self._buffer.softmax.learn(block, probabilities=found)
            return found
        for row, x in zip(found, nw.from_native(X, eager_only=True).iter_rows(named=True), strict=True):
            chances = self.predict_proba_one(x)
            row[:] = [chances.get(label, 0.0) for label in labels]
        return found

    def predict_proba_many(self, X: Frame) -> Frame:
        return frame_like(X, dict(zip(self._labels.indices, self._probabilities(X).T, strict=True)))

    def predict_many(self, X: Frame) -> Series:
        labels = list(self._labels.indices)
        if not labels:
            return series_like(X, np.full(len(X), None))
        is_of_one_kind = len(set(map(type, labels))) == 1
        return series_like(X, np.array(labels, None if is_of_one_kind else object)[self._probabilities(X).argmax(1)])
