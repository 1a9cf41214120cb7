"""`System` for many groups at once. Arrays go by group and place, and a term that a group does not fit is masked."""

from collections.abc import Iterator

import numpy as np

from streamreg.core.block import Block
from streamreg.core.groupwise import Groupwise
from streamreg.exact.accumulate import CONSTANT, TARGET
from streamreg.exact.accumulator import _place
from streamreg.exact.groups import kernels
from streamreg.exact.groups.design import Design
from streamreg.exact.groups.sums import NO_TABLE, GroupSums
from streamreg.exact.system import _LARGEST_RIDGE, _NULL_TOLERANCE

_CELLS = 1 << 19  # of the matrices of one batch


def batches(design: Design, items: np.ndarray) -> Iterator[np.ndarray]:
    step = max(_CELLS // len(design) ** 2, 1)
    return (items[start : start + step] for start in range(0, len(items), step))


class Systems:
    """The least-squares or ridge fits of these groups. `sums` are the design's own, or those of a Newton step."""

    @np.errstate(all="ignore")
    def __init__(self, design: Design, sums: GroupSums, groups: np.ndarray, l2: float) -> None:
        plain, dense, columns = design.plain, design.dense, design.positions[design.dense]
        self.design, self.groups = design, groups
        self.means, deviations = plain.spreads(groups)[:, :, 1:].transpose(1, 0, 2)
        self.is_met, self.is_baseline = design.presence(groups)
        self.is_fitted = self.is_met & ~self.is_baseline
        if plain.intercept:  # a constant column has nothing to add to it
            self.is_fitted[:, dense] &= deviations[:, columns] > 0

        units, self.constant_exponent = sums.units(groups), sums.exponents[groups, CONSTANT, None]
        self.units: np.ndarray = np.zeros(self.is_met.shape, np.int64)
        self.target_unit = units[:, TARGET, None]
        self.units[:, dense] = units[:, design.indices[dense]]
        self.scales: np.ndarray = np.ones(self.is_met.shape)
        if plain.standardize:
            spread = np.abs(np.where(deviations > 0, deviations, self.means))[:, columns]
            self.scales[:, dense] = np.where(spread > 0, spread, 1.0)
        self.scales = np.ldexp(self.scales, -self.units)
        self.scales[:, 0] = 0
        self.fills = np.ldexp(self.means[:, design.positions[design.filled]], -self.units[:, design.filled])
        self.fills *= plain.intercept & self.is_fitted[:, design.missing] & self.is_fitted[:, design.filled]
        weight_shift = plain.exponents[groups, CONSTANT, None] - self.constant_exponent
        self.mass = np.ldexp(plain.sums[groups, 0, :1], 2 * weight_shift)
        self.ridge = np.zeros(self.scales.shape)
        if l2:
            self.ridge = np.where(self.is_fitted, np.minimum(l2 * self.mass * self.scales**2, _LARGEST_RIDGE), 0)
        self._solve(sums)

    def _solve(self, sums: GroupSums) -> None:
        design, size = self.design, len(self.design)
        norms = np.sqrt(design.squares(sums, self.groups))
        target_norms = np.sqrt(sums.sums[self.groups, 0, _place(TARGET, TARGET)])
        matrices = kernels.eliminated(
            *(sums.sums, NO_TABLE, self.groups, np.append(design.indices, TARGET), self.is_fitted),
            *(design.filled, design.missing, np.ascontiguousarray(self.fills), np.ascontiguousarray(self.ridge)),
            np.ascontiguousarray(np.column_stack([norms, target_norms])),
        )
        pivots = matrices.diagonal(axis1=1, axis2=2)
        self.weights = 0.0 - matrices[:, size, :size]
        self.residuals = np.ldexp(pivots[:, size:] / self.mass, 2 * self.target_unit)[:, 0]  # the MSE, with no ridge
        triangles = np.tril(matrices[:, :size, :size], -1) + np.eye(size)
        is_independent = pivots[:, :size] > 0
        self.ranks = is_independent.sum(axis=1)
        self.roots = triangles * np.where(is_independent, pivots[:, :size] ** -0.5, 0)[:, :, None]
        self.is_identified = self.is_fitted.copy()
        is_null = self.is_fitted & ~is_independent
        if len(singular := np.flatnonzero(is_null.any(axis=1))):
            self._shorten(singular, triangles[singular] * is_null[singular, :, None], norms[singular])

    def _shorten(self, singular: np.ndarray, null_spaces: np.ndarray, norms: np.ndarray) -> None:
        """Of all solutions, take the one that ridge tends to as its penalty vanishes. A null vector is a row."""

        def involved_in(vectors: np.ndarray) -> np.ndarray:
            contributions = np.abs(vectors) * np.where(norms, norms, 1)[:, None]
            return (contributions > _NULL_TOLERANCE * contributions.max(axis=2, keepdims=True)).any(axis=1)

        self.is_identified[singular] &= ~involved_in(self.unfilled(null_spaces, singular))
        columns = (null_spaces * involved_in(null_spaces)[:, None]).transpose(0, 2, 1)
        size, scales = len(self.design), self.scales[singular]
        scaled = columns * scales[:, :, None]
        padding = np.eye(size) * ~scaled.any(axis=1)[:, None]  # so that all groups have one shape
        basis, triangle = np.linalg.qr(np.concatenate([scaled, padding], axis=1))
        projections = columns @ np.linalg.solve(triangle, basis[:, :size].transpose(0, 2, 1) * scales[:, None])
        self.weights[singular] -= np.einsum("gij,gj->gi", projections, self.weights[singular])
        self.roots[singular] -= self.roots[singular] @ projections.transpose(0, 2, 1)

    def unfilled(self, vectors: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each group's rows of weights, as they apply where a missing value is zero."""
        vectors = vectors.copy()
        vectors[:, :, self.design.missing] += self.fills[chosen, None] * vectors[:, :, self.design.filled]
        return vectors

    def sizes(self) -> np.ndarray:
        """The weights as the penalty sees them."""
        return np.ldexp(self.weights * self.scales, self.target_unit)

    @np.errstate(over="ignore")
    def coefficients(self) -> np.ndarray:
        return np.ldexp(self.unfilled(self.weights[:, None])[:, 0], self.target_unit - self.units)

    def put_into(self, weights: Groupwise) -> None:
        """What a group's rows never had is taken to be average: a value that is missing, or a level."""
        design, values, groups = self.design, self.coefficients(), self.groups[:, None]
        weights.intercepts[self.groups] = values[:, 0]
        weights.dense[self.groups] = 0
        weights.dense[groups, design.positions[design.dense]] = values[:, design.dense]
        weights.missing[self.groups] = weights.dense[self.groups] * self.means
        gappy = groups, design.positions[design.missing]
        weights.missing[gappy] = np.where(
            self.is_met[:, design.missing], values[:, design.missing], weights.missing[gappy]
        )
        squares = design.squares(design.plain, self.groups)
        for column, places in design.levels.items():
            average = (values[:, places] * squares[:, places]).sum(axis=1, keepdims=True) / squares[:, :1]
            weights.unseen[groups, column] = average
            weights.slot[groups, design.positions[places]] = np.where(
                self.is_met[:, places], values[:, places], average
            )

    def kept(self) -> np.ndarray:
        """K, such that rootᵗ·K·root is a ridge fit's covariance. Its trace is the effective number of terms."""
        shrunk = self.roots * np.sqrt(self.ridge)[:, None]
        return np.eye(len(self.design)) * self.roots.any(axis=2)[:, None] - shrunk @ shrunk.transpose(0, 2, 1)

    @np.errstate(all="ignore")
    def errors(self, sigmas: np.ndarray, kept: np.ndarray | None = None) -> np.ndarray:
        roots = self.unfilled(self.roots)
        variances = (roots * (roots if kept is None else kept @ roots)).sum(axis=1)
        errors = np.sqrt(np.maximum(variances, 0)) * np.ldexp(sigmas[:, None], -self.units - self.constant_exponent)
        return np.where(self.is_identified, errors, np.nan)

    def leverages(self, block: Block, places: np.ndarray) -> np.ndarray:
        """The variance of each row's margin, for noise of variance 1. `places` are its group's among these."""
        design, rows = self.design, np.ones((len(block), len(self.design)))
        for place, term in enumerate(design.terms, 1):
            if term.kind == "slot":
                rows[:, place] = block.slots[term.group] == term.position
                continue
            values = block.dense[term.position]
            is_missing = ~np.isfinite(values)
            rows[:, place] = (
                is_missing
                if term.kind == "missing"
                else np.where(is_missing, self.means[places, term.position], values)
            )
        rows = np.ldexp(rows, -(self.units + self.constant_exponent)[places])
        if not design.plain.intercept:  # no mean stands in for a missing value that has a term
            has_term = self.is_fitted[places][:, design.missing] & (rows[:, design.missing] > 0)
            rows[:, design.filled] *= ~has_term
        whitened = np.einsum("rij,rj->ri", self.roots[places], rows)
        shrunk = np.einsum("rij,ri->rj", self.roots[places], whitened) * np.sqrt(self.ridge[places])
        return np.maximum((whitened**2).sum(axis=1) - (shrunk**2).sum(axis=1), 0)
