"""What passes between the parser, which sees one batch, and the history, which sees them all in order."""

from typing import Any, NamedTuple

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
    start: int = 0  # of these records in the batch

    def where(self, record: int) -> str:
        return self.batch.where(self.start + record)

    def part(self, records: slice) -> "Lent":
        fields: dict[str, Any] = {
            name: value[records] for name, value in self._asdict().items() if isinstance(value, np.ndarray | list)
        }
        return self._replace(
            **fields,
            numbers={name: values[records] for name, values in self.numbers.items()},
            inputs={name: values[records] for name, values in self.inputs.items()},
            groups=self.groups and Coded(self.groups.codes[records], self.groups.texts),
            start=self.start + (records.start or 0),
        )


class Recalled(NamedTuple):
    """What earlier rows have for a batch's records."""

    values: dict[str, np.ndarray]  # by the key of each `Past`
    misplaced: dict[str, np.ndarray]  # masks, by the reason that they are skipped under
    labels: np.ndarray  # a mask of the records that only bring a label

    @classmethod
    def joined(cls, parts: list["Recalled"]) -> "Recalled":
        def together(tables: tuple[dict[str, np.ndarray], ...]) -> dict[str, np.ndarray]:
            return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}

        if len(parts) == 1:
            return parts[0]
        values, misplaced, labels = zip(*parts, strict=True)
        return cls(together(values), together(misplaced), np.concatenate(labels))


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
