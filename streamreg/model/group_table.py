"""The coefficients of a model with groups, as a table with a row for each group."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from streamreg.core.classwise import INTERCEPT
from streamreg.core.groupwise import Groupwise
from streamreg.core.terms import every_term
from streamreg.exact.group_fits import GroupFits
from streamreg.features.encoder import Encoder
from streamreg.features.groups import Groups
from streamreg.monitor.words import number

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_TERMS = 6


@dataclass
class GroupTable:
    groups: Groups
    terms: list[str]
    coef: np.ndarray  # by group; its columns are the intercept and then the terms
    figures: Mapping[str, np.ndarray] = field(default_factory=dict)  # such as the rows, by group
    stderr: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.coef)

    def _names(self) -> list[str]:
        return self.groups.names_of(np.arange(len(self)))

    def frame(self, stderr: bool = False) -> "pd.DataFrame":
        """The figures' names are in parentheses, as the intercept's is, so that no term can clash with them."""
        import pandas as pd

        index = pd.Index(self._names(), name=self.groups.column)
        frame = pd.DataFrame(self.stderr if stderr else self.coef, index, [INTERCEPT, *self.terms], copy=True)
        return frame.assign(**{f"({name})": values.copy() for name, values in self.figures.items()})

    def records(self) -> list[dict[str, Any]]:
        """For JSON, so a number that is not finite is None."""
        columns = {"group": self._names()} | {name: _plain(values) for name, values in self.figures.items()}
        for first, rest, table in ("intercept", "coef", self.coef), ("intercept_stderr", "stderr", self.stderr):
            if table is not None:
                columns[first] = _plain(table[:, 0])
                columns[rest] = [dict(zip(self.terms, row, strict=True)) for row in _plain(table[:, 1:])]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def cells(self, most: int | None = 10) -> tuple[list[str], list[list[str]]]:
        """A header and rows for a terminal: of the first so many groups and a few terms, or with None of all."""
        shown = np.arange(len(self))[:most]
        terms = [INTERCEPT, *self.terms][: most and _SHOWN_TERMS]
        rows = [
            [name, *(_cell(values[group]) for values in self.figures.values())]
            + [number(value) for value in self.coef[group, : len(terms)].tolist()]
            for group, name in zip(shown, self.groups.names_of(shown), strict=True)
        ]
        return [self.groups.column, *self.figures, *terms], rows

    def omitted(self, most: int | None = 10) -> str | None:
        """What `cells` leaves out, in words."""
        if most is None:
            return None
        counts = {"groups": len(self) - most, "terms": 1 + len(self.terms) - _SHOWN_TERMS}
        more = " and ".join(f"{count:,} more {kind}" for kind, count in counts.items() if count > 0)
        return f"... and {more}: see --json, or streamreg show --all" if more else None

    def lines(self, most: int | None = 10) -> list[str]:
        header, rows = self.cells(most)
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in [header, *rows]]
        return [*lines, *filter(None, [self.omitted(most)])]


def _plain(values: np.ndarray) -> list[Any]:
    return list(np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist())


def _cell(value: np.generic) -> str:
    if isinstance(value, np.bool_):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, np.integer) else number(value.item(), 4)


def group_table(encoder: Encoder, weights: Groupwise, **figures: np.ndarray) -> GroupTable:
    """Of any weights, such as a learner's."""
    assert encoder.groups is not None
    terms = every_term(encoder.table_terms())
    coef = np.column_stack([weights.intercepts, *(weights[term] for term in terms)])
    return GroupTable(encoder.groups, [term.name for term in terms], coef, figures | {"own": weights.own})


def exact_table(encoder: Encoder, fits: GroupFits) -> GroupTable:
    assert encoder.groups is not None
    rows = fits.rows if (fits.rows % 1).any() else fits.rows.astype(np.int64)  # a half-life leaves fractions
    figures = {"rows": rows, "loss": fits.loss, "own": fits.weights.own}
    return GroupTable(encoder.groups, fits.terms, fits.coef, figures, fits.stderr)
