"""The weights of a model of several classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.linear import Linear
from streamreg.core.terms import Term

INTERCEPT = "(intercept)"
_ABSENT_MARGIN = -30.0


class Classes(NamedTuple):
    names: list[str]  # in order of arrival
    order: list[int]  # their indices in sort order


def class_term(label: str, term: str) -> str:
    """The name of one class's coefficient."""
    return f"{label}: {term}"


@dataclass(frozen=True, eq=False)
class Classwise:
    """A linear model for each class, in order of arrival. A block's target is an index into them."""

    classes: list[Linear]
    intercept = math.nan  # each class has its own

    @classmethod
    def of_logistic(cls, weights: Linear, positive: int) -> "Classwise":
        """The same probabilities as a logistic model's, whose positive class has this index."""
        half = weights.towards(weights.negated(), 0.25)
        return cls([half.negated(), half] if positive else [half, half.negated()])

    def margins(self, block: Block) -> np.ndarray:
        """A row for each class."""
        return np.array([weights.margins(block) for weights in self.classes])

    def resized(self, count: int) -> "Classwise":
        """With so many classes. One that is added has next to no probability."""
        absent = replace(self.classes[0].towards(self.classes[0].negated(), 0.5), intercept=_ABSENT_MARGIN)
        return Classwise([*self.classes, *[absent] * (count - len(self.classes))][: max(count, 1)])

    def named(self, terms: Sequence[Term], classes: Classes) -> dict[str, float]:
        """Each class's intercept and coefficients, in sort order."""
        coef = {}
        for index in classes.order:
            if index < len(self.classes):
                weights = self.classes[index]
                own = {INTERCEPT: weights.intercept, **weights.named(terms)}
                coef.update({class_term(classes.names[index], term): value for term, value in own.items()})
        return coef


Fitted = Linear | Classwise  # the weights of any model
