"""The learners as estimators in scikit-learn's style, which do not need scikit-learn.

Each minimises mean loss + l1·‖w‖₁ + (l2/2)·‖w‖², with a free intercept.
"""

from typing import Any, Self

import numpy as np

from streamreg.core.arrays import floats
from streamreg.core.errors import StreamregError, excerpt
from streamreg.families import huber, linear, logistic
from streamreg.families.base import Family
from streamreg.online.learner import Learner, Regressor, as_targets, is_absent
from streamreg.online.skewed import GammaSGD, PoissonSGD, QuantileSGD, TweedieSGD


class LMS(Regressor):
    """Least mean squares: the loss is ½(y − ŷ)².

    >>> LMS(lr=0.5, standardize=False).fit([[1.0]], [2.0]).coef_
    array([1.])
    """


class RidgeSGD(Regressor):
    """LMS with an L2 penalty."""

    def __init__(
        self,
        lr: float | str = "auto",
        l1: float = 0.0,
        l2: float = linear.DEFAULT_RIDGE,
        batch_size: int = 1,
        standardize: bool = True,
        intercept: bool = True,
        delay: int | None = None,
    ) -> None:
        super().__init__(lr, l1, l2, batch_size, standardize, intercept, delay)


class HuberSGD(Regressor):
    """Huber's loss: squared up to 1.345 times the residuals' running scale, and linear beyond."""

    family = huber.FAMILY


class LogisticSGD(Learner):
    """Logistic regression on any two labels. The later in sort order is the positive one.

    Targets between 0 and 1 are proportions, and `sample_weight` is then the number of trials.
    """

    family = logistic.FAMILY

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Learn these rows, in order, after those learned so far.

        Parameters
        ----------
        X
            A matrix or data frame of numbers, in which NaN is a missing value, or a SciPy sparse matrix.
        y
            The targets. A row without one is passed over.
        sample_weight
            A weight of at least 0 for each row.
        classes
            Both labels, if `y` may have only one of them.
        """
        labels, known = as_targets(y), getattr(self, "labels_", [])
        absent = is_absent(labels)
        named = [*known, *([] if classes is None else classes)]
        if _are_proportions(labels) and all(label in (0, 1) for label in named):
            super().partial_fit(X, labels, sample_weight)
            self.labels_: list[Any] = [0, 1]
            return self
        if self._design is not None and self._design.classes and None not in self._design.classes:
            return super().partial_fit(X, _run_targets(labels, absent, self._design.classes), sample_weight)
        present = labels[~absent] if absent.any() else labels
        found = sorted({*known, *_distinct(present), *([] if classes is None else np.asarray(classes).tolist())})
        if len(found) > 2:
            is_continuous = any(isinstance(label, float) and not label.is_integer() for label in found)
            cause = "y is continuous" if is_continuous else f"y has a third class, {excerpt(found[2])}"
            raise StreamregError(f"{cause}. Only binary classification is supported.")
        # A lone label counts as the negative one until the other arrives, unless it is 1 or True.
        positive = found[-1:] if len(found) == 2 or found == [1] else []
        target = (labels == positive[0] if positive else np.zeros(labels.shape)).astype(np.float64)
        target[absent] = np.nan
        if len(known) == 1 and len(found) == 2 and (known == [1]) != (known == positive):
            self._block(X, target, sample_weight)  # bad input must leave the weights as they are
            self.weights_.swap_classes()
        super().partial_fit(X, target, sample_weight)
        self.labels_ = found
        return self

    @property
    def classes_(self) -> np.ndarray:
        self._fitted()
        found = self.labels_ if self._design is None else self._design.classes or []
        if len(found) == 1 and found[0] in (0, 1):
            return np.array([0, 1], type(found[0]))
        return np.array(found)

    def _misfit(self, X: Any, y: Any) -> float:
        if _are_proportions(y):
            return float(np.nanmean((self.predict_proba(X)[:, 1] - y) ** 2))
        return float(np.mean((self.predict_proba(X)[:, 1] - (np.ravel(y) == self.classes_[-1])) ** 2))

    def decision_function(self, X: Any) -> np.ndarray:
        """The log-odds of the positive class, for each row of `X`."""
        return self._margins(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of the two `classes_`, for each row of `X`."""
        p = self._means(X)
        return np.column_stack([1 - p, p])

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class of each row of `X`."""
        return self.classes_.take(self.decision_function(X) > 0, mode="clip")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of `X` whose class in `y` is predicted, with each row's `sample_weight`."""
        weights = None if sample_weight is None else floats(sample_weight, "sample_weight")
        if _are_proportions(shares := np.ravel(y)):
            return float(np.average(np.where(self.decision_function(X) > 0, shares, 1 - shares), weights=weights))
        return float(np.average(self.predict(X) == np.ravel(y), weights=weights))


def estimator_for(model: str, family: Family) -> type[Learner]:
    """The class that `fit --model` stands for. A family that has none of its own gets a plain one."""
    named: dict[str, type[Learner]] = {
        "lms": LMS,
        "ridge": RidgeSGD,
        "huber": HuberSGD,
        "poisson": PoissonSGD,
        "gamma": GammaSGD,
        "tweedie": TweedieSGD,
        "quantile": QuantileSGD,
    }
    return named.get(model, LogisticSGD if family.has_classes else Regressor)


def _are_proportions(labels: np.ndarray) -> bool:
    if labels.dtype.kind != "f" or not ((labels > 0) & (labels < 1)).any():
        return False
    return not (((labels < 0) | (labels > 1)) & np.isfinite(labels)).any()


def _run_targets(labels: np.ndarray, absent: np.ndarray, classes: list[Any]) -> np.ndarray:
    """0 for a run's negative class and 1 for its positive one. Those numbers themselves stand for them too."""
    spellings = {"0": 0, "false": 0, "1": 1, "true": 1} | {name.casefold(): k for k, name in enumerate(classes)}
    target = np.full(labels.shape, np.nan)
    for label in set(labels[~absent].tolist()):
        name = str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()
        index = classes.index(name) if name in classes else spellings.get(name.casefold())
        if index is None:
            known = " and ".join(map(excerpt, classes))
            raise StreamregError(f"y has a third class, {excerpt(label)}, after the run's {known}")
        target[labels == label] = index
    return target


def _distinct(labels: np.ndarray) -> list[Any]:
    """Up to three of the labels, without the sort that np.unique would cost."""
    found: list[Any] = []
    unmatched = np.ones(labels.size, bool)
    while len(found) < 3 and unmatched.any():
        found += labels.ravel()[[unmatched.argmax()]].tolist()
        unmatched &= labels.ravel() != found[-1]
    return found
