"""The doubt about a fit's coefficients and margins, in the user's units."""

from dataclasses import dataclass

import numpy as np

from streamreg.core import limits
from streamreg.core.block import Block
from streamreg.exact.covariance import LevelCovariance
from streamreg.exact.system import System

_CELLS = 1 << 21  # of a design that are filled in at a time


@dataclass
class CovarianceRoot:
    """rootᵗ·root is the covariance of the system's `others`, in its units. `factors` take each term to the user's."""

    system: System
    root: np.ndarray
    levels: LevelCovariance | None  # None too where the errors of absorbed levels are not known
    factors: np.ndarray

    def errors(self) -> np.ndarray:
        root = self.system.unfilled(self.root.copy()) if self.system.fills else self.root
        of_levels = np.full(self.system.absorbed, np.nan) if self.levels is None else self.levels.of_levels(self.root)
        return np.sqrt(np.append(of_levels, np.einsum("ij,ij->j", root, root))) * self.factors

    def matrix(self) -> tuple[list[str], np.ndarray]:
        """With the terms' names. Past the limit on terms, it leaves the absorbed levels out."""
        system = self.system
        if self.levels is None or system.size > limits.TERMS + 1:
            terms, root = system.others, system.unfilled(self.root.copy()) * self.factors[system.absorbed :]
            matrix = root.T @ root
        else:
            terms = list(system.terms)
            matrix = system.unfilled(system.unfilled(self.levels.matrix(self.root)).T)
            matrix *= self.factors * self.factors[:, None]
        return [term.name if term.position >= 0 else "(intercept)" for term in terms], matrix

    def of_margins(self, block: Block) -> np.ndarray:
        """The variance of each row's margin."""
        system = self.system
        out, step = np.empty(len(block)), max(_CELLS // max(len(system.others), 1), 1)
        place_of = np.full(len(system.moments.slot_term) + 1, -1)  # the last is for levels that the fit has not met
        place_of[system.positions[: system.absorbed]] = np.arange(system.absorbed)
        for start in range(0, len(block), step):
            rows = slice(start, start + step)
            design = self._design(block.take(rows))
            if self.levels is None or system.levels is None:
                out[rows] = ((self.root @ design) ** 2).sum(axis=0) if not system.absorbed else np.nan
            elif unit := self.factors[0]:
                places = place_of[np.minimum(block.slots[system.levels.group, rows], len(place_of) - 1)]
                out[rows] = unit**2 * self.levels.of_margins(self.root, places, design.T / unit)
            else:
                out[rows] = 0
        return out

    def _design(self, block: Block) -> np.ndarray:
        """A row for each of the system's `others`, scaled and filled to go with the root."""
        system = self.system
        design = np.ones((len(system.others), len(block)))
        has_sparse_terms = any(term.is_sparse for term in system.others)
        sparse = block.sparse_rows() if has_sparse_terms else None
        for row, term in zip(design, system.others, strict=True):
            if term.kind == "dense":
                fill = 0.0 if term.position in system.indicator_of else system.means[term.position]
                row[:] = np.where(np.isfinite(block.dense[term.position]), block.dense[term.position], fill)
            elif term.kind == "missing":
                row[:] = ~np.isfinite(block.dense[term.position])
            elif term.is_sparse:
                row[:] = 0
            elif term.position >= 0:
                row[:] = block.slots[term.group] == term.position
        if sparse is not None:
            row_of = np.full(max(block.layout.slot_count, len(system.moments.slot_term)), -1)
            places = np.flatnonzero([term.is_sparse for term in system.others])
            row_of[system.positions[system.absorbed + places]] = places
            known = row_of[sparse.slots] >= 0
            np.add.at(design, (row_of[sparse.slots[known]], sparse.rows[known]), sparse.values[known])
        design *= self.factors[system.absorbed :, None]
        for column, indicator, mean in system.fills:
            design[column - system.absorbed] += mean * design[indicator - system.absorbed]
        return design
