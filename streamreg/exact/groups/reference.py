"""The reference of a run with groups."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.core.block import Block
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact.groups import fits
from streamreg.exact.groups.sums import GroupSums
from streamreg.exact.reference import Reference
from streamreg.exact.solution import Solution


@dataclass
class GroupedReference(Reference):
    """The reference of all rows, which is the pooled one, and for least squares the sums of each group."""

    groups: GroupSums | None = None

    @classmethod
    def of(cls, pooled: Reference, groups: GroupSums | None = None) -> "GroupedReference":
        if groups is None and pooled.family.is_quadratic:
            groups = GroupSums(pooled.moments.intercept, pooled.moments.standardize)
        return cls(**vars(pooled), groups=groups)

    def add(self, block: Block) -> None:
        if self.groups is not None:
            self.groups.add(block, self.half_life)
        super().add(block)

    def sums_in_parallel(self, block: Block) -> bool:
        return False

    def copy(self) -> Reference:
        made = super().copy()
        assert isinstance(made, GroupedReference)
        made.groups = copy.deepcopy(self.groups)
        return made

    def weights_now(self, terms: list[Term]) -> Any:
        """None unless the groups have fits: the pooled one must not be judged in their place."""
        return None if self.groups is None else self.finish(terms, None).weights

    def finish(self, terms: list[Term], rival: Linear | None) -> Solution:
        solution = super().finish(terms, rival)
        if self.groups is not None and len(self.groups):
            solution.groups = fits.least_squares(self.groups, terms, solution)
        return solution

    def mse(self, weights: Linear | Groupwise) -> float:
        if not isinstance(weights, Groupwise):
            return super().mse(weights)
        if self.groups is None or len(weights) < len(self.groups):
            return np.nan
        solved = fits.with_rows(self.groups)
        losses = self.groups.mse(weights, are_pooled=~weights.own[: len(self.groups)])
        return float(np.average(losses[solved], weights=self.groups.weights()[solved]))
