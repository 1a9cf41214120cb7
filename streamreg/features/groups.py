"""The groups of `--by`. They are told apart as levels are, numbered in order of arrival, and never hashed."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamreg.core import limits
from streamreg.core.block import Layout
from streamreg.core.errors import StreamregError, excerpt
from streamreg.features.column_levels import ColumnLevels
from streamreg.features.strings import taken

NO_GROUP = -1


@dataclass
class Groups:
    column: str
    levels: ColumnLevels  # a group's slot is its number + 1, since "missing" comes first

    @classmethod
    def start(cls, column: str, case: str) -> "Groups":
        return cls(column, ColumnLevels.start(Layout(), case))

    def __len__(self) -> int:
        return len(self.levels)

    def copy(self) -> "Groups":
        return Groups(self.column, self.levels.copy())

    def names(self) -> pa.Array:
        return self.levels.slots.names()[1:]

    def names_of(self, groups: np.ndarray) -> list[str]:
        """NO_GROUP has the empty name."""
        return list(taken(self.levels.slots.names(), np.asarray(groups) + 1).to_pylist())

    def find(self, names: pa.Array, grow: bool) -> np.ndarray:
        """The number of each. The empty name has NO_GROUP, and so has a new one unless `grow`."""
        slots = self.levels.find(names, Layout(len(self) + 1) if grow else None)
        if len(self) > limits.GROUPS:
            raise StreamregError(
                f"--by takes at most {limits.GROUPS:,} groups, and column {excerpt(self.column)} has more; "
                "give a column with fewer values"
            )
        return np.maximum(slots - 1, NO_GROUP)
