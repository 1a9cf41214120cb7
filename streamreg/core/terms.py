"""The names of a model's coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict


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


class PenaltyPath(TypedDict):
    """The penalties that cross-validation tried, with the held-out error and the largest weights at each."""

    penalty: str
    values: list[float]
    cv_mse: list[float]
    standardised_coef: dict[str, list[float]]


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
