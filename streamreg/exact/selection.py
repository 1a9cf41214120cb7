"""Which of an accumulator's terms go into its normal equations, and in what order."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamreg.core.terms import LevelTerms, Term, Terms, split_off, wide_levels
from streamreg.exact.accumulate import FIRST_LEVEL
from streamreg.exact.accumulator import Accumulator


class Present(NamedTuple):
    terms: Terms
    indicator_of: dict[int, int]  # for each dense column with gaps, its indicator's row in the sums


class LevelsFirst(Sequence[Term]):
    """Absorbed levels and then the other terms. A level becomes an object only when it is asked for."""

    def __init__(self, levels: LevelTerms, others: list[Term]) -> None:
        self.levels, self.others = levels, others

    def __len__(self) -> int:
        return len(self.levels) + len(self.others)

    def __getitem__(self, place: Any) -> Any:
        place = range(len(self))[place]
        if isinstance(place, range):
            return [self[k] for k in place]
        if place >= len(self.levels):
            return self.others[place - len(self.levels)]
        return self.levels.take(np.array([place])).listed()[0]


def present(moments: Accumulator, every_level: bool) -> Present:
    """The terms that rows have had."""
    named, terms = moments.terms, Terms()
    indicator_of: dict[int, int] = {}
    first_indicator: dict[str, int] = {}  # by origin
    for term in named:
        index = moments.index(term)
        if index < 0 or (term.baseline and not every_level):
            continue
        if term.kind == "missing":
            first = first_indicator.setdefault(term.origin, index)
            if first != index and _mark_same_rows(moments, first, index):  # as those of x and x² do
                indicator_of[term.position] = first
                continue
            indicator_of[term.position] = index
        terms.append(term)
    for levels in wide_levels(named):
        terms.wide.append(_kept(levels, (moments.indices(levels.slots) >= 0) & (every_level | ~levels.baseline)))
    return Present(terms, indicator_of)


def _kept(levels: LevelTerms, mask: np.ndarray) -> LevelTerms:
    return levels if mask.all() else levels.take(mask)


def _mark_same_rows(moments: Accumulator, first: int, second: int) -> bool:
    """Whether two indicators are equal, as far as the sums can tell."""
    share = moments.share(second)
    if moments.share(first) != share:
        return False
    return not moments.full or bool(moments.share(first, second) == share)


def split_absorbed(moments: Accumulator, terms: Terms) -> tuple[LevelTerms | None, list[Term]]:
    """The levels that are in the moments' table, and a list of all other terms."""
    others, columns, absorbed = list(terms), list(terms.wide), None
    if first := next((term for term in others if moments.index(term) >= FIRST_LEVEL), None):
        others, levels = split_off(others, first.group)
        columns.append(levels)
    for levels in columns:
        in_table = moments.slot_term[levels.slots] >= FIRST_LEVEL
        others += levels.take(~in_table).listed()
        if in_table.any():
            absorbed = _kept(levels, in_table)
    return absorbed, others


def largest_group(terms: list[Term]) -> int | None:
    sizes = Counter(term.group for term in terms if term.group >= 0)
    return max(sizes, key=sizes.__getitem__, default=None)
