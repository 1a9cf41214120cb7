"""The estimator of any number of classes."""

from typing import Any, Self

import numpy as np

from streamreg.core.arrays import floats
from streamreg.core.classwise import Classwise
from streamreg.core.errors import StreamregError
from streamreg.core.terms import Design
from streamreg.families import LOGISTIC, softmax
from streamreg.families.base import Family
from streamreg.online.inputs import ClassIndex
from streamreg.online.learner import Encode, Learner, as_targets, is_absent
from streamreg.online.softmax import SoftmaxWeights


class SoftmaxSGD(Learner):
    """Softmax regression on up to 1,000 labels. A class may first appear at any row.

    >>> SoftmaxSGD().fit([[0], [5], [9]] * 200, ["low", "mid", "high"] * 200).predict([[9], [5]]).tolist()
    ['high', 'mid']
    """

    family = softmax.FAMILY
    _declared = 0  # how many classes were named before any row

    def adopt(self, weights: Any, design: Design, ended: bool, encode: Encode | None = None) -> Self:
        self.labels_: list[Any] = list(design.classes or [])  # in order of arrival
        return super().adopt(weights, design, ended, encode)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Learn these rows, in order, after those learned so far.

        Parameters
        ----------
        X
            A matrix or data frame of numbers, in which NaN is a missing value, or a SciPy sparse matrix.
        y
            The labels. A row without one is passed over.
        sample_weight
            A weight of at least 0 for each row.
        classes
            Labels to know from now on, though they may not have had a row.
        """
        labels, index = as_targets(y), ClassIndex(getattr(self, "labels_", []))
        for label in [] if classes is None else np.asarray(classes).tolist():
            index.add(self._as_known(label))
        self._declared = len(index.indices)
        present, target = ~is_absent(labels), np.full(labels.shape, np.nan)
        values = labels[present].tolist()
        indices = {label: index.add(self._as_known(label)) for label in dict.fromkeys(values)}
        target[present] = np.fromiter(map(indices.__getitem__, values), np.float64, len(values))
        if len({isinstance(label, str) for label in index.indices}) > 1:
            raise StreamregError("y mixes text labels with others; give all of one kind")
        if "weights_" in vars(self):
            self._block(X, target, sample_weight)  # bad input must leave the classes as they are
            self._fitted().add_classes(self._declared)
        super().partial_fit(X, target, sample_weight)
        self._fitted().add_classes(len(index.indices))  # those of rows without weight
        self.labels_ = list(index.indices)
        return self

    def _as_known(self, label: Any) -> Any:
        """A run has its classes as text."""
        if self._design is None:
            return label
        return str(int(label) if isinstance(label, float) and label.is_integer() else label)

    def _new_weights(self, family: Family) -> SoftmaxWeights:
        weights = SoftmaxWeights.start(super()._new_weights(LOGISTIC))
        weights.add_classes(self._declared)
        return weights

    def _fitted(self) -> Any:
        return super()._fitted()

    @property
    def _order(self) -> list[int]:
        self._fitted()
        return sorted(range(len(self.labels_)), key=self.labels_.__getitem__)

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted. Rows of `coef_` and columns of `predict_proba` are in this order."""
        return np.array([self.labels_[index] for index in self._order])

    def linear(self) -> Any:
        """The weights in the user's units, for each of `classes_`."""
        weights = self._fitted().linear(self._slot_columns, ended=self._ended, tracking=self.delay is not None)
        by_arrival = weights.resized(len(self.labels_)).classes
        return Classwise([by_arrival[index] for index in self._order])

    @property
    def coef_(self) -> np.ndarray:
        """A row for each class. Only the differences between rows matter to the predictions."""
        return np.array([self._coefficients(weights) for weights in self.linear().classes])

    @property
    def intercept_(self) -> Any:
        return np.array([weights.intercept for weights in self.linear().classes])

    def _margins(self, X: Any) -> np.ndarray:
        return self._predicted(X, lambda weights, block: weights.margins(block)).reshape(len(self.labels_), -1)

    def _misfit(self, X: Any, y: Any) -> float:
        is_own_class = np.ravel(y)[:, None] == self.classes_
        return float(np.mean((self.predict_proba(X) - is_own_class) ** 2))

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's margin for each row of `X`; of two classes, as in scikit-learn, the log-odds of the second."""
        margins = self._margins(X)
        return margins[1] - margins[0] if len(margins) == 2 else margins.T

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities of the `classes_`, for each row of `X`."""
        return softmax.probabilities(self._margins(X)).T

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row of `X`."""
        return self.classes_[self._margins(X).argmax(axis=0)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows of `X` whose class in `y` is predicted, with each row's `sample_weight`."""
        weights = None if sample_weight is None else floats(sample_weight, "sample_weight")
        labels = [self._as_known(label) for label in np.ravel(y).tolist()]
        return float(np.average(self.predict(X) == np.array(labels, object), weights=weights))
