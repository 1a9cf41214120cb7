"""How the lanes learn counts and amounts, whose loss curves more as the mean grows."""

import math

from streamreg.core.jit import helper, inline
from streamreg.core.simd import Lanes, Pointer, clamp, exp, larger, like, never_inline, put, root
from streamreg.online import fields as f
from streamreg.online.curvature import error_unit, follow_curvature

_FIRST_POSITIVES = 5  # targets above zero, which set the intercept
_WILD = 30.0  # times a usual error
_LARGEST_MARGIN = 300.0  # so that a product of two means is finite


@inline
def mean_and_factor(head: Pointer, margins: Lanes) -> tuple[Lanes, Lanes]:
    """The gradient is (y − mean) × factor, and the curvature mean × factor. From the margin, no power is needed."""
    margins = clamp(margins, _LARGEST_MARGIN)
    return exp(margins), exp(margins * (1 - head[f.PARAMETER]))


@inline
def expansion(head: Pointer, y: float, margins: Lanes) -> tuple[Lanes, Lanes]:
    """Minus the gradient, bounded so that one wild target cannot wreck the weights, and the curvature."""
    means, factors = mean_and_factor(head, margins)
    curvatures = means * factors
    usual_error = root(larger(curvatures, head[f.CURVATURE])) * (root(head[f.CURVATURE]) * error_unit(head))
    return clamp((y - means) * factors, usual_error * (_WILD * head[f.STRETCH])), curvatures


@inline
def is_starting(head: Pointer) -> bool:
    return head[f.POSITIVES] < _FIRST_POSITIVES and head[f.INTERCEPT] > 0


@helper
def start(head: Pointer, y: float, offset: float, lanes: Lanes) -> None:
    """Set the intercept from the mean target so far. Zeros tell no unit, so no step is taken until there is one."""
    never_inline()
    head[f.POSITIVES] += y > 0
    head[f.EXPOSURE] += exp(offset)
    head[f.TARGET_SUM] += min(y, head[f.LARGEST_TARGET])  # all but the largest, which may be wild
    largest = head[f.LARGEST_TARGET] = max(y, head[f.LARGEST_TARGET])
    others, rows = head[f.TARGET_SUM], head[f.ROWS] + 1
    amount = others + min(largest, _WILD * others) if others else largest or 0.5
    put(head, f.BIAS, like(clamp(math.log(amount) - math.log(head[f.EXPOSURE]), _LARGEST_MARGIN), lanes))
    head[f.STARTED] = rows + head[f.BATCH]
    if not is_starting(head):
        mean, factor = mean_and_factor(head, math.log(amount / rows))
        head[f.CURVATURE], head[f.NOISE] = mean * factor, rows / _FIRST_POSITIVES
        head[f.NEXT_REFRESH] = 0.0


@helper
def pulls(head: Pointer, y: float, weight: float, margins: Lanes, mixed: float) -> tuple[Lanes, Lanes, float]:
    """Each lane's error and the curvature that damps its step, and the mix's residual in units of the margin.

    That curvature is the one halfway to the target. Then the longest step is 2(y − mean) / (y + mean), which is
    close to log(y / mean), but never beyond it or beyond 2.
    """
    never_inline()
    if not head[f.CURVATURE]:  # without an intercept, there was no start
        head[f.CURVATURE] = head[f.NOISE] = 1.0
    error, curvature = expansion(head, y, mixed)
    follow_curvature(head, weight, error, curvature, y > 0)
    errors, curvatures = expansion(head, y, margins)
    return errors, curvatures + errors * 0.5, error / (curvature * head[f.STRETCH] + error * 0.5)
