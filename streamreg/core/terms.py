"""The names of a model's coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass
class Term:
    """One coefficient: that of a dense column, of its missing-value indicator, or of a level's slot."""

    name: str
    kind: Literal["dense", "missing", "slot"]
    position: int
    origin: str = ""  # the columns that it is made from
    baseline: bool = False  # an unpenalised exact fit leaves it out
    group: int = -1  # for a slot, its categorical column


def dense_terms(names: Sequence[str]) -> list[Term]:
    """The terms of plain numeric columns."""
    return [
        term
        for j, name in enumerate(names)
        for term in (Term(name, "dense", j, name), Term(f"{name}[missing]", "missing", j, name))
    ]
