"""Whether times say their zone. Those that do not are taken as UTC, which would shift them among local ones."""

import numpy as np
import pyarrow as pa

from streamreg.features import cells
from streamreg.sources import spelling

_CLOCK = r"\d:\d\d(:\d\d([.,]\d+)?)?"
_WITH_OFFSET = _CLOCK + r" ?[+-](0[1-9]|1\d)(:?\d\d)?\s*$"
_WITHOUT_ZONE = rf"^[^:]*{_CLOCK}\s*$"


def are_local(column: pa.Array) -> bool:
    """Whether any has a zone other than UTC."""
    column = cells.plain(column)
    if pa.types.is_timestamp(column.type):
        return column.type.tz not in (None, "UTC", "Etc/UTC", "+00:00")
    return not cells.is_numeric(column.type) and bool(spelling.matching(cells.as_text(column), _WITH_OFFSET).any())


def lack_zone(column: pa.Array) -> np.ndarray:
    """A mask of the cells that have a time of day, and no zone."""
    column = cells.plain(column)
    if pa.types.is_timestamp(column.type) and column.type.tz is None:
        return spelling.flags(column.is_valid())
    if pa.types.is_temporal(column.type) or cells.is_numeric(column.type):
        return np.zeros(len(column), bool)
    return spelling.matching(cells.as_text(column), _WITHOUT_ZONE)
