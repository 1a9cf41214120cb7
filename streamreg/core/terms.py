"""The names of a model's coefficients."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict

import numpy as np

from streamreg.core.named import NamedValues, Names

# For each factor that loses its first level in a term: a name for the pair, and the rank of this term's level.
Contrasts = tuple[tuple[str, int], ...]


@dataclass
class Term:
    """One coefficient: that of a dense column, of its missing-value indicator, or of a level's slot."""

    name: str
    kind: Literal["dense", "missing", "slot"]
    position: int
    origin: str = ""  # the columns that it is made from
    baseline: bool = False  # an unpenalised exact fit leaves it out
    group: int = -1  # for a slot, its categorical column
    is_sparse: bool = False  # whether its slot has a value in each row, and is no level
    contrasts: Contrasts = ()  # only with --by, where a group's rows may lack the baseline


@dataclass(frozen=True, eq=False)
class LevelTerms:
    """The terms of one categorical column, as arrays in the order of a table."""

    names: Names
    slots: np.ndarray
    baseline: np.ndarray  # a mask of those that an unpenalised exact fit leaves out
    origin: str
    group: int
    contrasts: dict[int, Contrasts] = field(default_factory=dict)  # by slot

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, places: np.ndarray) -> "LevelTerms":
        """Those at these places, or under this mask."""
        places = np.flatnonzero(places) if places.dtype == bool else places
        return replace(self, names=self.names.take(places), slots=self.slots[places], baseline=self.baseline[places])

    def listed(self) -> list[Term]:
        parts = zip(self.names, self.slots.tolist(), self.baseline.tolist(), strict=True)
        return [
            Term(name, "slot", slot, self.origin, is_baseline, self.group, contrasts=self.contrasts.get(slot, ()))
            for name, slot, is_baseline in parts
        ]


class Terms(list[Term]):
    """A list of terms, and beside it the columns that have too many levels for an object each."""

    def __init__(self, listed: Iterable[Term] = (), wide: Iterable[LevelTerms] = ()) -> None:
        super().__init__(listed)
        self.wide = list(wide)

    @property
    def size(self) -> int:
        return len(self) + sum(map(len, self.wide))

    def names(self) -> Names:
        return Names.joined([Names.of(term.name for term in self), *(levels.names for levels in self.wide)])


def wide_levels(terms: Iterable[Term]) -> list[LevelTerms]:
    return terms.wide if isinstance(terms, Terms) else []


def every_term(terms: Iterable[Term]) -> list[Term]:
    """With an object for each level, whatever that takes."""
    return [*terms, *(term for levels in wide_levels(terms) for term in levels.listed())]


def split_off(terms: list[Term], group: int) -> tuple[list[Term], LevelTerms]:
    """The listed terms of all other columns, and one categorical column's as arrays, whichever form it had."""
    others = [term for term in terms if term.group != group]
    for levels in wide_levels(terms):
        if levels.group == group:
            return others, levels
    own = [term for term in terms if term.group == group]
    names = Names.of(term.name for term in own)
    slots = np.array([term.position for term in own], np.int64)
    baseline = np.array([term.baseline for term in own], bool)
    return others, LevelTerms(names, slots, baseline, own[0].origin if own else "", group)


def by_name(listed: dict[str, float], wide: Sequence[tuple[LevelTerms, np.ndarray]]) -> Mapping[str, float]:
    """These values, and then a value for each level of the wide columns. Without any, it is that dict."""
    if not wide:
        return listed
    names = Names.joined([Names.of(listed), *(levels.names for levels, _ in wide)])
    return NamedValues(names, np.concatenate([list(listed.values()), *(values for _, values in wide)]))


class PenaltyPath(TypedDict):
    """The penalties that cross-validation tried, with the held-out error and the largest weights at each."""

    penalty: str
    values: list[float]
    cv_mse: list[float]  # the held-out loss, whatever the family
    standardised_coef: dict[str, list[float]]
    chosen: float
    rule: str
    cv_loss: float  # at the chosen value
    terms_kept: int  # with a weight other than 0, beside the intercept


@dataclass(frozen=True)
class Design:
    """What the columns and slots of encoded rows stand for."""

    terms: list[Term]
    plain_columns: list[str] | None  # if each term is just a numeric column
    classes: list[str | None] | None  # the negative and the positive one


def dense_terms(names: Sequence[str]) -> list[Term]:
    """The terms of plain numeric columns."""
    return [
        term
        for j, name in enumerate(names)
        for term in (Term(name, "dense", j, name), Term(f"{name}[missing]", "missing", j, name))
    ]
