"""A mistaken time far in the future, which would put all later rows of its group out of order."""

import numpy as np

from streamreg.features import recall
from streamreg.features.recent import RecentRows

_STEPS = 100  # a row that is late by fewer of the series' own steps is only late


def first_proof(
    recent: RecentRows, groups: np.ndarray, times: np.ndarray, is_placed: np.ndarray, is_early: np.ndarray, reach: float
) -> int | None:
    """The first record that follows its group's last row but one closely, and lies far before the last.

    `groups` has each record's number in `recent`, which does not hold these records yet. `reach` is the longest term's.
    """
    records = np.flatnonzero(is_placed | is_early)
    records = records[np.argsort(groups[records], kind="stable")]
    placed, early = records[is_placed[records]], records[is_early[records]]
    placed_before = np.cumsum(is_placed[records])[is_early[records]]
    own_before = placed_before - groups[placed].searchsorted(groups[early])
    starts, ends = recent.bounds(groups[early])

    def time_back(rows: int) -> np.ndarray:
        found, stored = np.full(len(early), -np.inf), ends + own_before - rows
        is_here = own_before >= rows
        is_stored = ~is_here & (stored >= starts)
        found[is_here] = times[placed[placed_before[is_here] - rows]]
        found[is_stored] = recent.table[stored[is_stored], recall.TIME]
        return found

    step, leap = times[early] - time_back(2), time_back(1) - times[early]
    proofs = early[(step > 0) & (leap > np.maximum(reach, _STEPS * step))]
    return int(proofs.min()) if len(proofs) else None
