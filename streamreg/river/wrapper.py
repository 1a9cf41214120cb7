"""What all River estimators share: their parameters, and how records and frames reach a learner."""

import inspect
import math
import struct
from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np
from river import base

from streamreg.core.arrays import floats, sample_weights, vector
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError, excerpt
from streamreg.families import LINEAR
from streamreg.families.base import Family
from streamreg.features.records import Record, RecordEncoder
from streamreg.online.buffer import RowBuffer
from streamreg.online.inputs import check_targets
from streamreg.online.learner import parameter_docs
from streamreg.online.weights import Weights
from streamreg.river.frames import ColumnNames, Frame, Series, is_pandas_frame

_NAN, _INF = math.nan, math.inf
_PARAMETERS = """
    Parameters
    ----------
    lr
        The learning rate. "auto" runs several rates side by side and mixes them as has predicted best. A positive
        number gives the textbook step at that rate.
    l1
        The strength of the L1 penalty, which sets weak weights to zero.
    l2
        The strength of the L2 penalty, which shrinks all weights.
    batch_size
        How many rows pass between changes of the weights.
    standardize
        Whether a numeric `lr` steps on running z-scores, and penalties act at unit variance.
    intercept
        Whether to fit an intercept.
    delay
        How many rows are predicted before a row's label comes, as in `progressive_val_score(delay=...)`. "auto" then
        follows drift only as closely as pays at that distance.
"""
_ATTRIBUTES = """
    Attributes
    ----------
    weights
        The coefficients by key, in the features' own units. A level's is named `key[level]`.
    intercept_
        The intercept.
"""


class Wrapper(base.Estimator):
    _family: Family = LINEAR

    def __init_subclass__(cls) -> None:
        """Each wrapper's docstring gets the parameters and attributes, ahead of its examples."""
        summary, heading, examples = inspect.cleandoc(cls.__doc__ or "").partition("Examples\n")
        sections = summary, parameter_docs(_PARAMETERS, cls._family), inspect.cleandoc(_ATTRIBUTES), heading + examples
        cls.__doc__ = "\n\n".join(section.strip() for section in sections)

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
        self.lr, self.l1, self.l2, self.batch_size = lr, l1, l2, batch_size
        self.standardize, self.intercept, self.delay = standardize, intercept, delay
        self._buffer = RowBuffer(Weights(self._family, lr, l1, l2, batch_size, intercept, standardize, delay))
        self._encoder = RecordEncoder(standardized=bool(standardize) or lr == "auto")
        self._column_names = ColumnNames()
        self._has_classes = self._family.has_classes  # asked on each row

    @property
    def weights(self) -> dict[Hashable, float]:
        """The lasting coefficients by key, in the features' own units. A level's is named `key[level]`."""
        return self._encoder.coefficients(self._buffer.weights.linear())

    coef_ = weights

    @property
    def intercept_(self) -> float:
        return self._buffer.weights.linear().intercept

    def _run(self, x: Record, y: float, w: float) -> float:
        """Predict a row, and learn it unless `y` is NaN. Returns NaN if the learner diverges."""
        buffer = self._buffer
        # The usual row has a number for each dense column, and no more. A dict's subclass may invent absent keys.
        if len(x) == buffer.width and type(x) is dict:
            try:
                buffer.write(y, w, *self._encoder.dense_values(x))
            except (KeyError, struct.error):
                pass
            else:
                return buffer.step(buffer.dense_call)
        encoder = self._encoder
        learning = w > 0 and not math.isnan(y)
        values, terms = encoder.encode(x, learning)
        return buffer.run(y, w, values, terms, encoder.layout.slot_count)

    def learn_one(self, x: Record, y: Any, w: float = 1.0) -> None:
        """Learn the features `x` and the target `y`, with the weight `w`. A missing target changes nothing."""
        if not 0 <= w < _INF:
            raise StreamregError(f"the weight is {w!r}; it must be finite and at least 0")
        if y.__class__ is not float or self._has_classes:
            y = self._target(y)
        prediction = self._run(x, y, w)
        if prediction != prediction:  # NaN
            raise self._buffer.weights.diverged()

    def _target(self, y: Any) -> float:
        if y is None or str(y) == "<NA>":
            return _NAN
        try:
            return float(y)
        except (TypeError, ValueError):
            raise StreamregError(f"the target is {excerpt(y)}; a regressor needs a number") from None

    def _targets(self, y: Series, rows: int) -> np.ndarray:
        targets = vector(y, rows, "y")
        check_targets(self._family, targets)
        return targets

    def learn_many(self, X: Frame, y: Series, w: Series | float | None = None) -> None:
        """The same as `learn_one` on each row, in order."""
        self._learn_many(X, y, w)

    def _learn_many(self, X: Frame, y: Series, w: Series | float | None, offsets: np.ndarray | None = None) -> None:
        rows = len(X)
        weights = None
        if w is not None:
            weights = sample_weights(np.full(rows, float(w)) if np.ndim(w) == 0 else w, rows, "w")
        self._run_many(X, self._targets(y, rows), weights, offsets)

    def _run_many(self, X: Frame, y: np.ndarray, w: np.ndarray | None, offsets: np.ndarray | None) -> np.ndarray:
        matrix = self._matrix(X)
        if matrix is not None:
            return self._run_block(Block(matrix, np.empty((0, len(y)), np.int32), y, w, offsets=offsets))
        frame = nw.from_native(X, eager_only=True)
        predictions = np.empty(len(y))
        for i, x in enumerate(frame.iter_rows(named=True)):
            self._buffer.offset[0] = 0.0 if offsets is None else offsets[i]
            predictions[i] = prediction = self._run(x, y[i], 1.0 if w is None else w[i])
            if math.isnan(prediction):
                raise self._buffer.weights.diverged()
            if i == 0 and len(y) > 1 and self._matrix(X) is not None:  # the first row has named the columns
                rest = [None if column is None else column[1:] for column in (w, offsets)]
                predictions[1:] = self._run_many(frame[1:].to_native(), y[1:], *rest)
                break
        return predictions

    def _run_block(self, block: Block) -> np.ndarray:
        return self._buffer.weights.learn(block)

    def _matrix(self, X: Frame) -> np.ndarray | None:
        """The frame's columns in the model's order, if they are all numbers that it knows as dense."""
        columns = self._encoder.columns
        is_pandas = is_pandas_frame(X)
        frame = X if is_pandas else nw.from_native(X, eager_only=True)
        names = self._column_names.of(frame) if is_pandas else frame.columns
        in_order = names == list(columns)
        if not in_order and not all(name in columns for name in names):
            return None
        values = frame.to_numpy()
        if values.dtype != np.float64:
            if not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in nw.from_native(X).schema.dtypes()):
                return None
            values = floats(X if is_pandas else values, "X")
        readable_in_place = values.flags.forc or values.strides[0] == values.itemsize
        if in_order and readable_in_place:
            return values.T
        matrix = np.full((len(columns), len(values)), self._encoder.absent)
        matrix[[columns[name] for name in names]] = values.T
        return matrix

    def _predict_many(self, X: Frame, offsets: np.ndarray | None = None) -> np.ndarray:
        return self._run_many(X, np.full(len(X), _NAN), None, offsets)
