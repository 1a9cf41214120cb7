"""The terms that all groups share, and which of them each group's rows alone would have."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations

import numpy as np

from streamreg.core.terms import Term, every_term
from streamreg.exact.accumulate import CONSTANT
from streamreg.exact.accumulator import Accumulator, _place
from streamreg.exact.groups.sums import GroupSums


class Design:
    """Its places are the intercept, whether or not it is fitted, and then the `terms`."""

    def __init__(self, plain: GroupSums, terms: list[Term], every_level: bool) -> None:
        numbering = plain.numbering()
        self.plain, self.every_level = plain, every_level
        self.terms = [term for term in every_term(terms) if numbering.index(term) >= 0]
        self.indices = np.array([CONSTANT, *map(numbering.index, self.terms)])
        self.positions = np.array([-1, *(term.position for term in self.terms)])
        kinds = np.array(["intercept", *(term.kind for term in self.terms)])
        self.dense, self.missing = np.flatnonzero(kinds == "dense"), np.flatnonzero(kinds == "missing")
        self.is_baseline = np.array([False, *(term.baseline and not every_level for term in self.terms)])
        place_of = dict(zip(self.positions[self.dense].tolist(), self.dense.tolist(), strict=True))
        self.filled = np.array([place_of[position] for position in self.positions[self.missing]], np.int64)
        self.levels: dict[int, list[int]] = defaultdict(list)  # the places of each categorical column
        contrasts: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for place, term in enumerate(self.terms, 1):
            if term.kind == "slot":
                self.levels[term.group].append(place)
            for factor, rank in () if every_level else term.contrasts:
                contrasts[factor].append((place, rank))
        self.contrasts = [np.transpose(pairs) for pairs in contrasts.values()]  # each has places, and their ranks

    def __len__(self) -> int:
        return len(self.indices)

    def shares_indicators(self, groups: np.ndarray) -> np.ndarray:
        """Whether, in each of these groups, two terms of one column lack the same rows, as x and x² do."""
        sums, shares = self.plain.sums, np.zeros(len(groups), bool)
        for one, other in combinations(self.missing.tolist(), 2):
            if self.terms[one - 1].origin == self.terms[other - 1].origin:
                i, j = self.indices[[one, other]]
                first, second, both = (sums[groups, 0, _place(*pair)] for pair in ((i, i), (j, j), (i, j)))
                shares |= (both > 0) & (first == both) & (second == both)
        return shares

    def squares(self, sums: GroupSums, groups: np.ndarray) -> np.ndarray:
        return sums.sums[groups[:, None], 0, _place(self.indices, self.indices)]

    def presence(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks, by group and place, of the terms that its rows have had, and of its baselines."""
        squares = self.squares(self.plain, groups)
        is_met = squares > 0
        is_baseline = np.tile(self.is_baseline, (len(groups), 1))
        for places, ranks in self.contrasts:  # the first level that a group has is its baseline
            first_met = np.where(is_met[:, places], ranks, np.inf).min(axis=1, keepdims=True)
            is_baseline[:, places] |= ranks == first_met
        is_met[:, self.dense] = True
        is_empty = squares[:, self.missing] == squares[:, :1]  # alone, the group would not have this column
        is_met[:, self.missing] &= ~is_empty
        is_met[:, self.filled] &= ~is_empty
        is_met[:, 0] = self.plain.intercept
        return is_met, is_baseline

    def alone(self, group: int) -> Accumulator:
        """The group's moments, with the terms that a fit of its rows alone would have."""
        is_met, is_baseline = (mask[0, 1:].tolist() for mask in self.presence(np.array([group])))
        flagged = zip(self.terms, is_met, is_baseline, strict=True)
        terms = [
            term if term.baseline == baseline else replace(term, baseline=baseline)
            for term, met, baseline in flagged
            if met or term.kind == "slot"
        ]
        return self.plain.accumulator(group).named(terms)
