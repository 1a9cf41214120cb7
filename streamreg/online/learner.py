"""What the estimators share: scikit-learn's interface over a learner's weights."""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamreg.core import limits
from streamreg.core.arrays import as_dense, as_sparse, column_count, column_names, is_sparse, to_block, vector
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.core.terms import Design
from streamreg.families import linear, switch
from streamreg.families.base import Family
from streamreg.online import scikit
from streamreg.online.inputs import as_offsets, check_targets
from streamreg.online.weights import Weights

Encode = Callable[[Any], list[Block]]  # from a table of a run's columns
_PARAMETERS = """
    Parameters
    ----------
    lr
        "auto" needs no tuning. A number gives the textbook step, w ← w − lr·gradient.
    l1, l2
        The penalties. Numeric terms are penalised at unit variance, unless `standardize` is false.
    batch_size
        How many rows of the stream pass between changes of the weights, whatever the chunks are.
    standardize
        With a numeric `lr`, whether to step on running z-scores or on the raw values.
    intercept
        Whether to fit one.
    delay
        How many rows after the last one learned its predictions are made, when labels come late. With "auto",
        `predict` and `coef_` then follow drift as closely as pays at that distance; 0 is for the very next row.
        By default they are the lasting weights, which have proved good well ahead.
"""
_FAMILY_PARAMETERS = {
    "power": "The variance is in step with this power of the mean. It lies between 1 and 2.",
    "quantile": "The share of the targets that should lie at or below their predictions.",
}


def parameter_docs(shared: str, family: Family) -> str:
    """A docstring's section on the parameters, with the family's own after the `shared` ones."""
    name = family.parameter_name
    return inspect.cleandoc(shared) + (f"\n{name}\n    {_FAMILY_PARAMETERS[name]}" if name else "")


class Learner(scikit.MetadataConsumer):
    """What the estimators share. Each one's docstring gets the parameters."""

    family: Family = linear.FAMILY
    _ended = False  # whether the data ended, so that a short last mini-batch counts
    _changed = False  # whether the parameters were set after learning began
    _names: list[str] | None = None
    _design: Design | None = None  # if the weights come from a run
    _encode: Encode | None = None  # if that run's terms are not just its columns
    _slot_columns = 0
    _is_sparse = False  # whether the columns of X are sparse terms, as those of a wide sparse matrix are

    def __init_subclass__(cls) -> None:
        cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{parameter_docs(_PARAMETERS, cls.family)}"

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int | None = None,
    ) -> None:
        self.lr, self.l1, self.l2, self.batch_size = lr, l1, l2, batch_size
        self.standardize, self.intercept, self.delay = standardize, intercept, delay

    def adopt(self, weights: Any, design: Design, ended: bool, encode: Encode | None = None) -> Self:
        """Go on from a copy of a run's `weights`, whose terms are those of `design`."""
        self.weights_, self.family = copy.copy(weights), weights.family
        if name := self.family.parameter_name:
            setattr(self, name, self.family.parameter)
        self._design, self._names, self._ended = design, design.plain_columns, ended
        self._encode = encode if design.plain_columns is None else None
        self._slot_columns = 1 + max((term.group for term in design.terms), default=-1)
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name. There are no nested estimators, so `deep` changes nothing."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name. They take effect at the next `fit`."""
        if unknown := params.keys() - self.get_params().keys():
            raise StreamregError(f"{type(self).__name__} has no parameter {min(unknown)!r}")
        self._changed = self._changed or ("weights_" in vars(self) and self.get_params() | params != self.get_params())
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = [f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k].default]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        return scikit.tags(self.family)

    def __sklearn_is_fitted__(self) -> bool:
        return "weights_" in vars(self)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn these rows, in order, after those learned so far.

        Parameters
        ----------
        X
            A matrix or data frame of numbers, in which NaN is a missing value, or a SciPy sparse matrix.
        y
            The targets. A row without one is passed over.
        sample_weight
            A weight of at least 0 for each row.
        """
        return self._learn(X, y, sample_weight)

    def _learn(self, X: Any, y: Any, sample_weight: Any, **known: Any) -> Self:
        if self._changed:
            raise StreamregError("the parameters changed after learning began; call fit to start afresh with them")
        block = self._block(X, as_targets(y), sample_weight, **known)
        check_targets(self.family, block.target)
        if "weights_" not in vars(self):
            name = self.family.parameter_name
            family = self.family.with_parameter(getattr(self, name)) if name else self.family
            self.weights_, self._names = self._new_weights(family), column_names(X)
            self._is_sparse = block.layout.slot_count > limits.RARE_COLUMNS
        self._ended = False
        for part in self._as_learned(block):
            self.weights_.learn(part)
        return self

    def _new_weights(self, family: Family) -> Any:
        return Weights(family, self.lr, self.l1, self.l2, self.batch_size, self.intercept, self.standardize, self.delay)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh, and make one pass, for a model of all the rows.

        The pass is in order, unless `lr="auto"` finds the last rows the best guide to the next, as it does on rows
        sorted by their target. A pass in a fixed shuffled order takes its place if it fits far better.

        Parameters
        ----------
        X
            A matrix or data frame of numbers, in which NaN is a missing value, or a SciPy sparse matrix.
        y
            The targets. A row without one is passed over.
        sample_weight
            A weight of at least 0 for each row.
        """
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, **known: Any) -> Self:
        """`known` has the rows' offsets or exposures, for a learner that takes them."""
        y = as_targets(y)
        fresh = type(self)(**self.get_params()).partial_fit(X, y, sample_weight, **known)
        fresh._ended = True
        block = fresh._block(X, sample_weight=sample_weight, **known)
        _check_learnable(block, y)
        if fresh.weights_.follows_order():
            order = np.random.default_rng(0).permutation(len(y))
            matrix = X.tocsr() if is_sparse(X) else block.dense.T
            rows: list[Any] = [None if a is None else a[order] for a in (matrix, y, block.weights)]
            known = {} if block.offsets is None else {"offset": block.offsets[order]}
            shuffled = type(self)(**self.get_params()).partial_fit(*rows, **known)
            shuffled._ended = True
            if 1.5 * shuffled._misfit(*rows[:2], **known) < fresh._misfit(*rows[:2], **known):
                shuffled._names, fresh = fresh._names, shuffled
        vars(self).update(vars(fresh), _design=None, _encode=None, _changed=False)
        return self

    def _misfit(self, X: Any, y: Any) -> float:
        margins = np.concatenate([self.linear().margins(part) for part in self._as_learned(self._block(X))])
        return float(np.nanmean(np.abs(margins - vector(y, len(margins), "y"))))

    def _as_learned(self, block: Block) -> Iterable[Block]:
        """The first matrix decides how columns are learned, whatever the later ones are stored as."""
        return [as_sparse(block)] if self._is_sparse else as_dense(block)

    def _block(self, X: Any, y: Any = None, sample_weight: Any = None, **known: Any) -> Block:
        if self._design is not None and self._design.plain_columns is None:
            raise StreamregError(
                "this learner has a run's levels or formula; to go on learning, use fit with resume=True"
            )
        width = self.n_features_in_ if "weights_" in vars(self) else None
        block = to_block(
            X, y, sample_weight, names=self._names, width=width, model=type(self).__name__, takes_sparse=True
        )
        offsets = as_offsets(len(block), **known)
        return block if offsets is None else replace(block, offsets=offsets)

    def _fitted(self) -> Weights:
        if "weights_" not in vars(self):
            raise scikit.not_fitted(f"this {type(self).__name__} has learned nothing; call fit or partial_fit first")
        return self.weights_

    def linear(self) -> Linear:
        """The weights in the user's units."""
        return self._fitted().linear(self._slot_columns, ended=self._ended, tracking=self.delay is not None)

    def _margins(self, X: Any) -> np.ndarray:
        return self._predicted(X, Linear.margins)

    def _means(self, X: Any, **known: Any) -> np.ndarray:
        return self._predicted(X, partial(switch.predict, self._fitted().family), **known)

    def _predicted(self, X: Any, apply: Callable[[Linear, Block], np.ndarray], **known: Any) -> np.ndarray:
        weights = self.linear()
        if self._encode is None:
            blocks = self._as_learned(self._block(X, **known))
        elif any(values is not None for values in known.values()):
            raise StreamregError("this learner has a run's levels or formula, and reads any offset from the table")
        else:
            blocks = self._encode(X)
        if self.delay:  # with late labels, a new range of values would go uncorrected for long
            blocks = map(self.weights_.clipped, blocks)
        parts = [apply(weights, block) for block in blocks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0)], axis=-1)

    @property
    def coef_(self) -> np.ndarray:
        """One coefficient for each column of X or, in a Run, for each term; in the user's units."""
        return self._coefficients(self.linear())

    def _coefficients(self, weights: Linear) -> np.ndarray:
        if self._design is None:
            return weights.slot if self._is_sparse else weights.dense
        return np.array([weights[term] for term in self._design.terms])

    @property
    def intercept_(self) -> float:
        return self.linear().intercept

    @property
    def n_features_in_(self) -> int:
        weights = self._fitted()
        return len(weights.levels) if self._is_sparse else weights.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self._names is None:
            raise AttributeError("feature_names_in_")
        return np.array(self._names, object)


class Regressor(Learner):
    """A learner of a number."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """A value for each row of `X`."""
        return self._means(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions for `X`, against `y`, with each row's `sample_weight`."""
        predictions = self.predict(X)
        y = vector(y, len(predictions), "y")
        if sample_weight is not None:
            sample_weight = vector(sample_weight, len(y), "sample_weight")
        spread = np.average((y - np.average(y, weights=sample_weight)) ** 2, weights=sample_weight)
        return float(1 - np.average((y - predictions) ** 2, weights=sample_weight) / spread)


def as_targets(y: Any) -> np.ndarray:
    if y is None:
        raise StreamregError("learning requires y to be passed, but the target y is None")
    targets = np.asarray(y)
    if targets.dtype.kind == "c":
        raise StreamregError("Complex data not supported; y must hold real numbers or labels")
    if targets.dtype == object and hasattr(y, "iloc"):  # pandas' NA is no float, as NaN is
        targets = np.where(is_absent(targets), np.nan, targets)
    scikit.warn_of_column(targets)
    return targets.ravel() if targets.shape[1:] == (1,) else targets


def _check_learnable(block: Block, y: np.ndarray) -> None:
    """A part of a stream may hold nothing to learn, but not all of it."""
    if not column_count(block):
        raise StreamregError(f"X has 0 feature(s) (shape=({len(block)}, 0)) while a minimum of 1 is required.")
    has_target = ~is_absent(y)
    if not has_target.any():
        raise StreamregError("no row has a target: y is empty, or all NaN or infinite")
    if block.weights is not None and not block.weights[has_target].any():
        raise StreamregError("the sample weight of every row with a target is zero")


def is_absent(labels: np.ndarray) -> np.ndarray:
    if labels.dtype == object:
        import pandas as pd

        return pd.isna(labels)
    return ~np.isfinite(labels) if labels.dtype.kind == "f" else np.zeros(labels.shape, bool)
