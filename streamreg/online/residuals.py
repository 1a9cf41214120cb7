"""The running scale of the residuals, which sets a robust loss's threshold and bounds wild errors."""

import numpy as np

from streamreg.core.jit import helper, inline
from streamreg.core.simd import Pointer, larger, never_inline, smaller
from streamreg.online import fields as f

_CLIPPED_MEAN_SQUARE = 0.7102  # of min(|e|, 1.345) for a standard normal e


@helper
def _restart_scale(head: Pointer, size: float) -> None:
    never_inline()
    head[f.SCALE] = max(size, 1e-300)


@helper
def first_guess(head: Pointer, y: float) -> float:
    """The offset and scale to start from: of the first three targets, so that one outlier cannot set them."""
    never_inline()
    a, b = head[f.FIRST_TARGET], head[f.SECOND_TARGET]
    if head[f.ROWS] < 2:
        head[f.FIRST_TARGET + int(head[f.ROWS] > 0)] = y
        return a / 2 + y / 2 if head[f.ROWS] else y
    head[f.SCALE] = 2 * min(abs(a - b), abs(a - y), abs(b - y))
    return max(min(a, b), min(max(a, b), y))


@inline
def error_bound(head: Pointer, error: float) -> float:
    """Follow the residuals' scale. Gives the largest error that this row may pull with.

    It comes from earlier rows, so the step need not wait for this arithmetic.
    """
    size = abs(error)
    if head[f.SCALE] < 1e-290:
        _restart_scale(head, size)
    scale, threshold = head[f.SCALE], head[f.ROBUST_THRESHOLD]
    is_robust = threshold < np.inf
    ratio = smaller(size / scale, threshold if is_robust else 10.0)
    if size:
        share = ratio * ratio * (1 / _CLIPPED_MEAN_SQUARE if is_robust else 1.0) - 1
        head[f.SCALE] = scale * (1 + share * (0.5 / min(head[f.ROWS] + 2, 200.0)))
    if is_robust:
        # Outliers come singly. A run of them is a change, and the threshold must catch up with it.
        head[f.CLIPPED_RUN] = (head[f.CLIPPED_RUN] + 1) * (ratio == threshold)
        if head[f.CLIPPED_RUN] > 8:
            head[f.SCALE] *= 1.5
        return threshold * scale
    # One wild target must not wreck the weights, but large errors that recur belong in a squared loss.
    bound = larger(30 * scale, head[f.ERROR_BOUND])
    head[f.CLIPPED_RUN] = (head[f.CLIPPED_RUN] + 1) * (size > bound)
    if head[f.CLIPPED_RUN] == 1:  # a burst counts once
        head[f.ERROR_BOUND] = min(size, 8 * bound)
    return bound
