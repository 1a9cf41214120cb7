"""The learners as River estimators, and our sources as River streams."""

import math
from typing import Any

import narwhals as nw
import numpy as np
from river import base

from streamreg.api.rows import iter_rows
from streamreg.core.arrays import floats, sample_weights, vector
from streamreg.core.block import Block, Layout
from streamreg.core.errors import StreamregError, shown
from streamreg.families import LINEAR, LOGISTIC
from streamreg.families.base import Family
from streamreg.families.linear import DEFAULT_RIDGE
from streamreg.features.levels import Levels
from streamreg.online.dicts import Rows
from streamreg.online.weights import Weights

__all__ = ["LMSRegressor", "LogisticSGDClassifier", "RidgeSGDRegressor", "iter_rows"]
_NAN, _INF = math.nan, math.inf
_CLASSES = {True: 1.0, False: 0.0, -1: 0.0, None: _NAN}


class _Wrapper(base.Estimator):
    _family: Family = LINEAR

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
    ) -> None:
        self.lr, self.l1, self.l2, self.batch_size = lr, l1, l2, batch_size
        self.standardize, self.intercept = standardize, intercept
        layout = Layout()
        self._rows = Rows(
            Weights(self._family, lr, l1, l2, batch_size, intercept, standardize), Levels.start(layout), layout
        )

    @property
    def weights(self) -> dict[Any, float]:
        """The coefficients by key, in the features' own units. A string value's is named `key[value]`."""
        return self._rows.coefficients()[1]

    coef_ = weights

    @property
    def intercept_(self) -> float:
        return self._rows.coefficients()[0]

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        if not 0 <= w < _INF:
            raise StreamregError(f"the weight is {w!r}; it must be finite and at least 0")
        if y.__class__ is not float or self._family.has_classes:
            y = self._target(y)
        if (prediction := self._rows.run(x, y, w)) != prediction:
            raise self._rows.weights.diverged()

    def _target(self, y: Any) -> float:
        try:
            return _NAN if y is None or str(y) == "<NA>" else float(y)
        except (TypeError, ValueError):
            raise StreamregError(f"the target is {shown(y)}; a regressor needs a number") from None

    def _targets(self, y: Any, rows: int) -> np.ndarray:
        return vector(y, rows, "y")

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """The same as `learn_one` on each row, in order."""
        rows = len(X)
        if w is not None:
            w = sample_weights(np.full(rows, float(w)) if np.ndim(w) == 0 else w, rows, "w")
        self._many(X, self._targets(y, rows), w)

    def _many(self, X: Any, y: np.ndarray, w: np.ndarray | None) -> np.ndarray:
        rows = self._rows
        if (matrix := self._matrix(X)) is not None:
            return rows.weights.learn(Block(matrix, np.empty((0, len(y)), np.int32), y, w))
        frame, out = nw.from_native(X, eager_only=True), np.empty(len(y))
        for i, x in enumerate(frame.iter_rows(named=True)):
            out[i] = rows.run(x, y[i], 1.0 if w is None else w[i])
            if out[i] != out[i]:
                raise rows.weights.diverged()
            if i == 0 and len(y) > 1 and self._matrix(X) is not None:  # the first row has named the columns
                out[1:] = self._many(frame[1:].to_native(), y[1:], None if w is None else w[1:])
                break
        return out

    def _matrix(self, X: Any) -> np.ndarray | None:
        """The frame's columns in the model's order, if they are all numbers that it knows as dense."""
        columns = self._rows.columns
        frame = X if hasattr(X, "iloc") else nw.from_native(X, eager_only=True)
        # Listing pandas' names costs more than learning a small batch, and slices of one frame share them.
        if frame is not X or not frame.columns.is_(self._rows._index):
            self._rows._index, self._rows._names = (
                (frame.columns, frame.columns.tolist()) if frame is X else (None, frame.columns)
            )
        names = self._rows._names
        in_order = names == list(columns)
        if not (in_order or all(name in columns for name in names)):
            return None
        values = frame.to_numpy()
        if values.dtype != np.float64:
            if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in nw.from_native(X).schema.dtypes()):
                return None
            values = floats(X if frame is X else values, "X")
        if in_order and (values.flags.f_contiguous or values.flags.c_contiguous or values.strides[0] == 8):
            return values.T
        matrix = np.full((len(columns), len(values)), self._rows.absent)
        matrix[[columns[name] for name in names]] = values.T
        return matrix

    def _predict_many(self, X: Any) -> np.ndarray:
        return self._many(X, np.full(len(X), _NAN), None)


def _answer(X: Any, values: np.ndarray | dict[Any, np.ndarray]) -> Any:
    """A series, or a frame, of the same library as X."""
    if hasattr(X, "iloc"):
        return (type(X) if isinstance(values, dict) else X._constructor_sliced)(values, index=X.index)
    backend = nw.get_native_namespace(X)
    if isinstance(values, dict):
        return nw.from_dict({str(key): column for key, column in values.items()}, backend=backend).to_native()
    return nw.new_series("prediction", values, backend=backend).to_native()


class LMSRegressor(_Wrapper, base.Regressor):
    """Least mean squares that needs no scaler, encoder or learning rate.

    Parameters
    ----------
    lr
        "auto", or a number for the textbook step.
    l1
        The L1 penalty.
    l2
        The L2 penalty.
    batch_size
        How many rows pass between changes of the weights.
    standardize
        Whether a numeric `lr` steps on running z-scores, and penalties act at unit variance.
    intercept
        Whether to fit one.

    Examples
    --------

    >>> model = LMSRegressor()
    >>> for i in range(2000):
    ...     model.learn_one({"x": i % 10, "kind": "ab"[i % 2]}, 3 * (i % 10) + 5 * (i % 2))
    >>> round(model.predict_one({"x": 100, "kind": "b"}))
    305

    """

    def predict_one(self, x: dict[Any, Any]) -> float:
        return self._rows.run(x, _NAN, 1.0)

    def predict_many(self, X: Any) -> Any:
        return _answer(X, self._predict_many(X))


class RidgeSGDRegressor(LMSRegressor):
    """`LMSRegressor` with an L2 penalty by default."""

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = DEFAULT_RIDGE,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
    ) -> None:
        super().__init__(lr, l1, l2, batch_size, standardize, intercept)


class LogisticSGDClassifier(_Wrapper, base.Classifier):
    """Logistic regression on the labels False and True. Its parameters are those of `LMSRegressor`."""

    _family = LOGISTIC

    def _target(self, y: Any) -> float:
        if y in _CLASSES:
            return _CLASSES[y]
        if str(y) in ("nan", "<NA>"):
            return _NAN
        raise StreamregError(f"the label is {shown(y)}; give True or False, or wrap this in OneVsRestClassifier")

    def _targets(self, y: Any, rows: int) -> np.ndarray:
        labels = vector(y, rows, "y")
        if (odd := labels * (labels * labels - 1)).any():  # anything but -1, 0 and 1
            for label in labels[odd != 0]:
                self._target(label)
        return np.maximum(labels, 0)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        p = self._rows.run(x, _NAN, 1.0)
        return {False: 1 - p, True: p}

    def predict_one(self, x: dict[Any, Any], **kwargs: Any) -> bool:
        return self._rows.run(x, _NAN, 1.0) > 0.5

    def predict_proba_many(self, X: Any) -> Any:
        p = self._predict_many(X)
        return _answer(X, {False: 1 - p, True: p})

    def predict_many(self, X: Any) -> Any:
        return _answer(X, self._predict_many(X) > 0.5)
