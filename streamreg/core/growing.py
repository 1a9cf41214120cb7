"""Tables with a row for each group, which grow as groups come."""

import numpy as np


def with_rows(table: np.ndarray, rows: int) -> np.ndarray:
    """The table itself if it has so many rows, and otherwise a copy with those and some spare ones, all zero."""
    if rows <= len(table):
        return table
    grown = np.zeros((rows + rows // 2, *table.shape[1:]))
    grown[: len(table)] = table
    return grown
