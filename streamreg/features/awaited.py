"""With `--id`: which records are rows of the history, and whose place in it each label fills."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np


class Unlabelled(NamedTuple):
    """A row that came without its target."""

    group: int
    number: int  # among its group's rows, or -1 if it has no place
    inputs: list[float]


class Pairing(NamedTuple):
    is_label: np.ndarray
    near: dict[int, int]  # by label, its row in the same batch,
    stored: dict[int, Unlabelled]  # or in an earlier one
    answered: dict[int, float]  # by row, the target of a label that came first
    changes: dict[str, int | float | None]  # new entries; a whole number is a row of the batch


class Awaited:
    """It remembers `capacity` rows that wait, and as many other ids."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.rows: OrderedDict[str, Unlabelled] = OrderedDict()  # oldest first
        self.others: OrderedDict[str, float | None] = OrderedDict()  # an early label, or None for one that was used

    def pair(self, ids: list[str], targets: np.ndarray, bare: np.ndarray, faulty: np.ndarray) -> Pairing:
        """Nothing changes until `note`."""
        pairing = Pairing(np.zeros(len(ids), bool), {}, {}, {}, {})
        changes, has_target = pairing.changes, np.isfinite(targets).tolist()
        for record in np.flatnonzero(~faulty).tolist():
            key = ids[record]
            is_known = key in changes or key in self.rows or key in self.others
            entry = changes[key] if key in changes else self.rows.get(key, self.others.get(key))
            change: int | float | None = None
            if not has_target[record]:
                if isinstance(entry, float):
                    pairing.answered[record] = entry
                else:
                    change = record
            elif not is_known and not bare[record]:  # a row that has its target
                continue
            else:
                pairing.is_label[record] = True
                if isinstance(entry, int):
                    pairing.near[record] = entry
                elif isinstance(entry, Unlabelled):
                    pairing.stored[record] = entry
                elif is_known:  # a repeated label
                    continue
                else:
                    change = float(targets[record])
            if key:
                changes.pop(key, None)  # so that they stay in order
                changes[key] = change
        return pairing

    def displace(self, group: int, number: int) -> None:
        """That row has left the history, so its label must not fill the place of the next."""
        for key in [key for key, row in self.rows.items() if (row.group, row.number) == (group, number)]:
            self.rows[key] = self.rows[key]._replace(number=-1)

    def note(self, pairing: Pairing, groups: np.ndarray, numbers: np.ndarray, inputs: np.ndarray) -> None:
        for key, change in pairing.changes.items():
            self.rows.pop(key, None)
            self.others.pop(key, None)
            if isinstance(change, int):
                self.rows[key] = Unlabelled(int(groups[change]), int(numbers[change]), inputs[change].tolist())
            else:
                self.others[key] = change
        for entries in self.rows, self.others:
            while len(entries) > self.capacity:
                entries.popitem(last=False)
