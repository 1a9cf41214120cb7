"""The checks on targets, offsets and exposures that the estimators and the River wrappers share."""

import math
from typing import Any

import numpy as np

from streamreg.core.arrays import vector
from streamreg.core.errors import StreamregError
from streamreg.families.base import Family

BAD_OFFSET = "an offset must be finite, and an exposure finite and above 0"


def out_of_range(family: Family, target: float) -> StreamregError:
    least, most = family.target_range
    allowed = "above 0" if least > 0 else f"of at least {least:g}"
    if most < math.inf:
        allowed = f"from {least:g} to {most:g}"
    return StreamregError(f"a target is {target:g}, but {family.name} regression needs targets {allowed}")


def check_targets(family: Family, targets: np.ndarray) -> None:
    """NaN and infinities pass, as missing targets. Classes are checked when they become numbers."""
    least, most = family.target_range
    if family.has_classes or (least, most) == (-math.inf, math.inf):
        return
    is_outside = ((targets < least) | (targets > most)) & np.isfinite(targets)
    if is_outside.any():
        raise out_of_range(family, targets[is_outside.argmax()])


def as_offsets(rows: int, offset: Any = None, exposure: Any = None) -> np.ndarray | None:
    """Each row's offset plus the logarithm of its exposure. One number may stand for all rows."""
    if offset is None and exposure is None:
        return None
    offsets = np.zeros(rows)
    if offset is not None:
        offsets += _for_each_row(offset, rows, "offset")
    if exposure is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            offsets += np.log(_for_each_row(exposure, rows, "exposure"))
    if not np.isfinite(offsets).all():
        raise StreamregError(BAD_OFFSET)
    return offsets


def _for_each_row(values: Any, rows: int, what: str) -> np.ndarray:
    return vector(np.full(rows, values) if np.ndim(values) == 0 else values, rows, what)
