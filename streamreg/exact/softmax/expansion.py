"""The summed log-loss of some rows near some weights, to the second order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamreg.core.block import Block
from streamreg.exact.softmax.basis import Basis

HESSIAN_SIZE = 1536  # classes times terms. Beyond it, the curvature is a product of one of classes and one of terms.
_PART_CELLS = 1 << 20
_LEAST_LOG_ODDS = -300.0  # far lower ones give subnormal numbers, on which arithmetic crawls

# Makes one pass, and adds up what a function makes of each block.
Summer = Callable[[Callable[[Block], np.ndarray]], np.ndarray]


def has_hessian(basis: Basis) -> bool:
    return basis.shape[0] * basis.shape[1] <= HESSIAN_SIZE


@dataclass(frozen=True, eq=False)
class Expansion:
    """Without curvature, the last three are empty. For many weights, the last one is."""

    loss: float
    gradient: np.ndarray  # by class and term
    class_curvature: np.ndarray  # the sums of p·(1 − p)
    gram: np.ndarray  # of the terms
    hessian: np.ndarray  # by class and term, twice

    def __add__(self, other: "Expansion") -> "Expansion":
        """The sum has the parts that both have."""
        parts = [
            ours + theirs if ours.size and theirs.size else np.empty(0)
            for ours, theirs in zip(self._arrays(), other._arrays(), strict=True)
        ]
        return Expansion(self.loss + other.loss, *parts)

    def __mul__(self, factor: float) -> "Expansion":
        return Expansion(self.loss * factor, *(part * factor for part in self._arrays()))

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.gradient, self.class_curvature, self.gram, self.hessian

    def flat(self) -> np.ndarray:
        return np.concatenate([[self.loss], *(part.ravel() for part in self._arrays())])

    @classmethod
    def of_flat(cls, values: np.ndarray, shape: tuple[int, int]) -> "Expansion":
        classes, terms = shape
        size = classes * terms
        loss, gradient, curvature, gram, hessian = np.split(values, np.cumsum([1, size, classes, terms * terms]))
        gram = gram.reshape(terms, terms) if gram.size else gram
        hessian = hessian.reshape(size, size) if hessian.size else hessian
        return cls(float(loss[0]), gradient.reshape(shape), curvature, gram, hessian)

    def without_curvature(self) -> "Expansion":
        return Expansion(self.loss, self.gradient, np.empty(0), np.empty(0), np.empty(0))

    def moved(self, step: np.ndarray) -> "Expansion":
        """The same quadratic, seen from a step away."""
        if self.hessian.size:
            change = (self.hessian @ step.ravel()).reshape(step.shape)
        else:
            shares = self.class_curvature / self.gram[0, 0]
            mean_step = shares @ step / max(shares.sum(), 1e-300)
            change = (shares[:, None] * (step - mean_step)) @ self.gram
        loss = self.loss + float(np.sum(step * (self.gradient + change / 2)))
        return replace(self, loss=loss, gradient=self.gradient + change)

    def mapped(self, matrix: Any, classes: int) -> "Expansion":
        """On terms that are `matrix` times these, and with further classes that it does not depend on."""
        known, terms, more = len(self.gradient), matrix.shape[0], classes - len(self.gradient)
        gradient = np.pad(self.gradient @ matrix.T, [(0, more), (0, 0)])
        if not self.gram.size:
            return replace(self, gradient=gradient)
        hessian = np.empty(0)
        if self.hessian.size and classes * terms <= HESSIAN_SIZE:
            from scipy import sparse

            each_class = sparse.block_diag([matrix] * known, "csr")
            hessian = np.pad(each_class @ self.hessian @ each_class.T, (0, more * terms))
        gram = matrix @ self.gram @ matrix.T
        return Expansion(self.loss, gradient, np.pad(self.class_curvature, (0, more)), gram, hessian)


def parts_of(block: Block, cells_per_row: int) -> Iterator[Block]:
    step = max(_PART_CELLS // cells_per_row, 512)
    for start in range(0, max(len(block), 1), step):
        yield block.take(slice(start, start + step))


def margins_of(basis: Basis, weights: np.ndarray, block: Block) -> np.ndarray:
    return np.hstack([basis.columns(part).margins(weights) for part in parts_of(block, sum(basis.shape))])


def expand(basis: Basis, weights: np.ndarray, block: Block, curved: bool) -> Expansion:
    """`weights` may be of the first classes alone."""
    with_hessian = curved and has_hessian(basis)
    parts = parts_of(block, weights.size if with_hessian else sum(weights.shape))
    total = _expand_part(basis, weights, next(parts), curved, with_hessian)
    for part in parts:
        total += _expand_part(basis, weights, part, curved, with_hessian)
    return total


def _expand_part(basis: Basis, weights: np.ndarray, block: Block, curved: bool, with_hessian: bool) -> Expansion:
    columns, row_weights = basis.columns(block), block.row_weights()
    truth = basis.class_rows(block.target), np.arange(len(block))
    margins = columns.margins(weights)
    margins -= margins.max(axis=0)
    own_margins = margins[truth]
    predicted = np.exp(np.maximum(margins, _LEAST_LOG_ODDS, out=margins), out=margins)
    totals = predicted.sum(axis=0)
    predicted /= totals
    loss = float(row_weights @ (np.log(totals) - own_margins))
    errors = predicted * row_weights
    errors[truth] -= row_weights
    gradient = columns.sums(errors)
    if not curved:
        return Expansion(loss, gradient, np.empty(0), np.empty(0), np.empty(0))
    curvatures = predicted * (1 - predicted) * row_weights
    hessian = np.empty(0)
    if with_hessian:
        terms = columns.whole()
        products = ((predicted * np.sqrt(row_weights))[:, None, :] * terms).reshape(weights.size, len(block))
        hessian = -(products @ products.T)
        for k, curvature in enumerate(curvatures):
            own = slice(k * len(terms), (k + 1) * len(terms))
            hessian[own, own] = (terms * curvature) @ terms.T
    return Expansion(loss, gradient, curvatures.sum(axis=1), columns.gram(row_weights), hessian)


@dataclass
class _Task:
    basis: Basis
    weights: np.ndarray
    curved: bool

    def __call__(self, block: Block) -> np.ndarray:
        return expand(self.basis, self.weights, block, self.curved).flat()


def expand_all(read: Summer, basis: Basis, weights: np.ndarray, curved: bool) -> Expansion:
    return Expansion.of_flat(read(_Task(basis, weights, curved)), basis.shape)
