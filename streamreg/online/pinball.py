"""How the lanes learn a quantile, whose gradient tells only the side of the target.

The curvature of the expected loss is the errors' density at zero. It is inferred from the recent loss, as if the errors
were normal. That loss is in the target's unit, grows with a misfit, and follows the skew of the tail that matters.
"""

from streamreg.core.jit import helper, inline
from streamreg.core.simd import Lanes, Pointer, clamp, get, if_less, lane, larger, never_inline, put, smaller
from streamreg.online import fields as f

_WILD = 10.0  # times the recent loss
_MEMORY = 200.0  # rows
_LEAST_LOSS = 1e-290
_SHIFT_RATE = 0.02


def gain_and_stretch(level: float) -> tuple[float, float]:
    """The inverse curvature for each unit of loss, and how many rows tell as much as one does of a median."""
    balance = 4 * level * (1 - level)
    normal_density = 0.4 * balance**0.8  # at that quantile, nearly
    return normal_density**-2, 1 / balance


@inline
def slopes_and_losses(head: Pointer, errors: Lanes) -> tuple[Lanes, Lanes]:
    level = head[f.PARAMETER]
    slopes = if_less(0.0, errors, level, if_less(errors, 0.0, level - 1, 0.0))
    return slopes, slopes * errors


@inline
def _followed(recent: Lanes, losses: Lanes, allowance: float, rows: float) -> Lanes:
    """The recent loss after one more row, which counts for little more than the `allowance` if it is wild."""
    moved = recent + (smaller(losses, recent * _WILD + allowance) - recent) * (1 / min(rows, _MEMORY))
    return if_less(recent, _LEAST_LOSS, losses, moved)


@inline
def working_error(head: Pointer, mix: Pointer, error: float) -> tuple[float, float]:
    """The error whose square has the slope and curvature of a mix's loss, and the inverse of that curvature."""
    slope, loss = slopes_and_losses(head, error)
    inverse_curvature = mix[f.LOSS] * head[f.LOSS_GAIN]
    mix[f.LOSS] = _followed(mix[f.LOSS], loss, head[f.LANE_LOSS + f.BASE], mix[f.JUDGED] + mix[f.NEW_JUDGED] + 2)
    return slope * inverse_curvature, inverse_curvature


@inline
def follow_coverage(head: Pointer, error: float) -> None:
    """The last residual draws a prediction to the middle of the targets. A shift of it restores the quantile."""
    slope, _ = slopes_and_losses(head, error)
    step = _SHIFT_RATE * slope * head[f.TRACKING_MIX + f.LOSS] * head[f.LOSS_GAIN]
    head[f.SHIFT] = clamp(head[f.SHIFT] + step, 4 * head[f.SCALE])


@helper
def pulls(head: Pointer, y: float, margins: Lanes) -> tuple[Lanes, Lanes]:
    """Each lane's error, and the curvature that damps its step. That ignores the target, or it would bias the lane."""
    never_inline()
    slopes, losses = slopes_and_losses(head, y - margins)
    recent = get(head, f.LANE_LOSS, margins)
    # Outliers come singly, so a large loss is believed if the last one was large too.
    put(head, f.LANE_LOSS, _followed(recent, losses, head[f.LAST_LOSS], max(head[f.ROWS] - 2, 1.0)))
    head[f.LAST_LOSS] = lane(losses, f.BASE)
    return slopes, (2 * head[f.STRETCH] / head[f.LOSS_GAIN]) / larger(recent, _LEAST_LOSS)
