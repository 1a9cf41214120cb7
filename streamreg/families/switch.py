"""The one place where compiled code asks which family it serves. Each function takes the family's key first."""

from typing import Any

import numpy as np

from streamreg.core.block import Block
from streamreg.core.groupwise import Groupwise
from streamreg.core.jit import inline, kernel
from streamreg.core.linear import Linear
from streamreg.families import FAMILIES
from streamreg.families.base import Family, Key


def _switch(method: str) -> Any:
    """A chain of tests of the code, with a link for each family that does not keep the default."""
    default = getattr(Family, method)

    @inline
    def otherwise(key: Key, *arguments: Any) -> Any:
        return default(key[1], *arguments)

    chain = otherwise
    for family in FAMILIES:
        if (own := getattr(family, method)) is not default:
            chain = _link(family.code, own, chain)
    return chain


def _link(own_code: int, own: Any, otherwise: Any) -> Any:
    @inline
    def link(key: Key, *arguments: Any) -> Any:
        return own(key[1], *arguments) if key[0] == own_code else otherwise(key, *arguments)

    return link


mean = _switch("mean")
gradient = _switch("gradient")
curvature = _switch("curvature")
row_scores = _switch("row_scores")


@kernel
def _margins_to_means(key: Key, values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = mean(key, values[i])


def predict(family: Family, weights: Linear | Groupwise, block: Block) -> np.ndarray:
    values = weights.margins(block)
    if not family.has_residuals:
        _margins_to_means(family.key, values)
    return values


@kernel
def _losses(key: Key, targets: np.ndarray, predictions: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(targets)):
        out[0, i], _, _, out[1, i] = row_scores(key, targets[i], predictions[i], 0.0, 0.0, 0)


def losses(family: Family, targets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The reported loss of each prediction, and below it the second score."""
    out = np.empty((2, len(targets)))
    _losses(family.key, targets, predictions, out)
    return out
