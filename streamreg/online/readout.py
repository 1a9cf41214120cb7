"""A learner's lanes, thresholds and pending decay, read out as one weight for each term."""

import numpy as np

from streamreg.core.jit import inline, kernel
from streamreg.core.simd import Lanes, Pointer, count, floats_at, get, int64s_at, splat, total
from streamreg.online import fields as f
from streamreg.online.lanes import blended
from streamreg.online.penalty import served, shrunk


@inline
def _read(call: Pointer, blend_at: int, columns: int, out: np.ndarray, lanes: Lanes) -> None:
    head, dense = floats_at(call[f.AT_HEAD]), floats_at(call[f.AT_DENSE])
    k, width, is_open = count(lanes), call[f.WIDTH_OF], head[f.IN_BATCH] > 0
    plane = call[f.PADDED] * k
    blend = get(head, blend_at, lanes)
    out[0] = total(blend * get(head, f.BIAS_SERVED if is_open else f.BIAS, lanes))
    for j in range(len(out) - 1):
        if j < width:
            at = (f.VALUE_SERVED if is_open else f.VALUE) * plane + j * k
            weights = shrunk(get(dense, at, lanes), get(dense, at + plane, lanes))
        else:
            table, index = f.AT_GAPS, j - width
            if j >= 2 * width + columns:
                table, index = f.AT_LEVELS, j - 2 * width - columns
            elif j >= 2 * width:
                table, index = f.AT_TYPICAL, j - 2 * width
            weights = served(head, floats_at(call[table] + 8 * index * call[f.RECORD]), lanes)
        out[1 + j] = blended(blend, weights) if head[f.L1] else total(blend * weights)


@kernel
def read_fixed(call: np.ndarray, blend_at: int, columns: int, out: np.ndarray) -> None:
    """Fill `out` with the intercept, then the dense, missing, typical and level weights, in standardised units.

    `blend_at` is the field of the head that has the lanes' shares, and `columns` the count of typical levels.
    """
    _read(int64s_at(call.ctypes.data), blend_at, columns, out, 0.0)


@kernel
def read_auto(call: np.ndarray, blend_at: int, columns: int, out: np.ndarray) -> None:
    _read(int64s_at(call.ctypes.data), blend_at, columns, out, splat(0.0))
