"""What passes between the parser, which sees one batch, and the history, which sees them all in order."""

from typing import NamedTuple

import numpy as np

from streamreg.features.levels import Coded
from streamreg.sources.base import Batch

OUT_OF_ORDER, REPEATED_TIME = "out of time order", "repeated time"


class Lent(NamedTuple):
    """What a batch's records have for later rows. Each array covers all of them."""

    batch: Batch
    numbers: dict[str, np.ndarray]  # by column
    inputs: dict[str, np.ndarray]  # those that `lag` and `trailing` read, which a bad row lacks
    times: np.ndarray | None
    groups: Coded | None
    usable: np.ndarray
    faulty: np.ndarray
    labelled: np.ndarray
    ids: list[str] | None
    bare: np.ndarray | None  # with ids, the records that lack what any row would have
    skips: bool  # whether a row out of order is counted, or stops the run


class Recalled(NamedTuple):
    """What earlier rows have for a batch's records."""

    values: dict[str, np.ndarray]  # by the key of each `Past`
    misplaced: dict[str, np.ndarray]  # masks, by the reason that they are skipped under
    labels: np.ndarray  # a mask of the records that only bring a label


def misplacement(reason: str, has_groups: bool) -> str:
    """What follows a row's place in its message."""
    rows = "row of its group" if has_groups else "row"
    remedy = "mend it" if has_groups else "if the rows are of several series, name their column with --by"
    if reason == REPEATED_TIME:
        return f": an earlier {rows} has the same time, so a lag by a duration could mean either; {remedy}"
    return (
        f": the rows are not in time order, since an earlier {rows} has a later time, which lag and trailing must "
        f"not see; sort them by --time{'' if has_groups else ', or ' + remedy}"
    )
