"""Which categorical column an accumulator absorbs, and how large a design may be."""

from collections import Counter

import numpy as np

from streamreg.core import limits
from streamreg.core.errors import OutOfReach

NO_COLUMN = -1
FEW_LEVELS = 256  # up to here, the triangle is as cheap


class TooManyTerms(OutOfReach):
    pass


def count_levels(slot_columns: np.ndarray) -> Counter[int]:
    """How many of some slots each categorical column has."""
    columns, counts = np.unique(slot_columns[slot_columns != NO_COLUMN], return_counts=True)
    return Counter(dict(zip(columns.tolist(), counts.tolist(), strict=True)))


def choose(level_counts: Counter[int], terms: int, current: int) -> int:
    """The column to absorb in a design of so many terms, levels included.

    A design is refused only if it is too large with its largest column absorbed, so the order of arrival does not
    matter. A change rewrites all sums, so the `current` column stays while it is nearly as good.
    """
    largest = max(level_counts, key=level_counts.__getitem__, default=NO_COLUMN)
    if level_counts[largest] <= FEW_LEVELS and terms <= limits.TERMS:
        return current
    if excess := _excess(level_counts[largest], terms):
        raise TooManyTerms(f"an exact fit takes at most {excess}")
    is_good_enough = 1.25 * level_counts[current] >= level_counts[largest] and not _excess(level_counts[current], terms)
    return current if is_good_enough else largest


def check_whole_matrix(terms: int, method: str = "the lasso (--l1)") -> None:
    """For methods that cannot eliminate a column's levels."""
    if terms > limits.TERMS:
        raise TooManyTerms(f"{method} takes at most {limits.TERMS:,} terms")


def _excess(levels: int, terms: int) -> str | None:
    """The limit that a design passes if so many of its terms are absorbed."""
    others = terms - levels
    if others > limits.TERMS:
        return f"{limits.TERMS:,} terms" + (" beside the levels of one column" if levels else "")
    if levels > limits.WIDE_LEVELS + 1:  # "missing" is not counted
        return f"{limits.WIDE_LEVELS:,} levels of one column"
    if levels * others > limits.LEVEL_SUMS:
        return f"{limits.LEVEL_SUMS:,} levels times other terms, of which there are {others:,}"
    return None
