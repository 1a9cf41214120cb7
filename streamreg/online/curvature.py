"""The running curvature and noise of counts, amounts and proportions, which set the pace of `auto`.

Rates are relative to the mean curvature, so the target's unit and rarity do not matter. Noise matters too, unlike in
least squares: margins must not wander by much more than 1. So noisy rows, as of rare events, count as parts of one.
"""

import math

from streamreg.core.jit import helper, inline
from streamreg.core.simd import Pointer
from streamreg.online import fields as f

_MEMORY = 200.0  # rows, before the stretch
_WILD_ERROR, _WILD_CURVATURE = 10.0, 1000.0  # times the usual


@helper
def follow_curvature(head: Pointer, weight: float, error: float, curvature: float, is_event: bool) -> None:
    """Keep the mean curvature, and the errors' mean square in that unit.

    The curvature waits for an event. If the rates grew in a spell of zeros, they would chase the mean down without end.
    """
    if not head[f.CURVATURE]:
        head[f.CURVATURE], head[f.NOISE] = curvature, 1.0
    usual, stretch = head[f.CURVATURE], head[f.STRETCH]
    memory = min(head[f.ROWS] + 2, _MEMORY * stretch)
    square = min(abs(error) / usual, _WILD_ERROR * stretch * error_unit(head)) ** 2
    head[f.NOISE] += (square - head[f.NOISE]) * min(weight / memory, 0.5)
    head[f.NEW_CURVATURE] += weight * min(curvature, _WILD_CURVATURE * usual)
    head[f.NEW_WEIGHT] += weight
    if is_event and head[f.NEW_WEIGHT]:
        share = min(head[f.NEW_WEIGHT] / memory, 0.5)
        head[f.CURVATURE] += (head[f.NEW_CURVATURE] / head[f.NEW_WEIGHT] - usual) * share
        head[f.NEW_CURVATURE] = head[f.NEW_WEIGHT] = 0.0


@inline
def error_unit(head: Pointer) -> float:
    """Of errors in the margin. As a close fit gets closer, its early errors must not outweigh the later ones."""
    return math.sqrt(min(max(head[f.NOISE], 1e-30), 1.0))
