"""A check of a one-pass fit on real rows: do the quadratics that stand for them still tell their loss?"""

from typing import NamedTuple

import numpy as np

from streamreg.core.linear import Linear
from streamreg.exact import smoothing, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.sample import MARGIN, SCALE, Sample
from streamreg.families.base import Family, WorkingResponse


class Totals(NamedTuple):
    """Sums that are known over all rows."""

    quadratic_loss: float
    weight: float
    target: float


def _responses(
    sample: Sample, family: Family, weights: Linear, scale: float, expanded_at: Linear | None = None
) -> tuple[np.ndarray, WorkingResponse, WorkingResponse]:
    """The rows' margins, and their working responses as they were expanded and as they are now."""
    assert sample.rows is not None and sample.notes is not None
    y, row_weights, margins = sample.rows.target, sample.weights(), weights.margins(sample.rows)
    if expanded_at is None:
        then = family.working_response(y, sample.notes[MARGIN], row_weights, sample.notes[SCALE])
    else:
        then = family.working_response(y, expanded_at.margins(sample.rows), row_weights, scale)
    return margins, then, family.working_response(y, margins, row_weights, scale)


def excess_loss(
    sample: Sample, family: Family, weights: Linear, scale: float, expanded_at: Linear | None = None
) -> float:
    """About the most that the real optimum could gain: what it would, if each row had a weight of its own.

    `expanded_at` asks how the rows would have fared, had they all been expanded at those weights.
    """
    margins, then, now = _responses(sample, family, weights, scale, expanded_at)
    with np.errstate(all="ignore"):
        errors = now.pulls(margins) - then.pulls(margins)
        if family.is_kinked:
            return _excess_of_kinked(sample, family, weights, errors)
        curvatures = then.weights + now.weights
        if family.is_robust:  # a far outlier has next to no curvature, but the other rows hold its margin in place
            curvatures = sample.weights() * (curvatures.sum() / sample.weight)
        return float(np.nansum(errors**2 / curvatures))


def _excess_of_kinked(sample: Sample, family: Family, weights: Linear, errors: np.ndarray) -> float:
    """No quadratic tells one row's pull across a corner. So only what the terms explain of the errors counts."""
    assert sample.rows is not None
    moments, row_weights = Accumulator(), sample.weights()
    moments.add(sample.rows.retarget(errors / row_weights, row_weights))
    explained = np.square(moments.spreads()[:, 0]).sum() - solvers.solve(moments).loss
    # For normal errors, the density at the quantile is this square over the mean loss.
    return max(float(explained), 0.0) / (2 * smoothing.normal_density(family) ** 2) * sample.loss(family, weights, 1.0)


def misstated_loss(sample: Sample, family: Family, weights: Linear, totals: Totals | None) -> float:
    """The real loss of a likelihood over the rows that the sample stands for, less what their quadratics say.

    With their `totals` it is a regression estimate, which leans on the quadratics only as far as they have held.
    """
    assert sample.rows is not None and sample.notes is not None
    y, row_weights, expanded_at = sample.rows.target, sample.weights(), sample.notes[MARGIN]
    margins, then, _ = _responses(sample, family, weights, 1.0)
    real = row_weights * family.losses(y, margins, 1.0)
    with np.errstate(all="ignore"):
        moves = margins - expanded_at
        change = moves * (then.weights * moves / 2 - then.pulls(expanded_at))
        said = row_weights * family.losses(y, expanded_at, 1.0) + change
        if totals is None or not np.isfinite([real, said]).all():
            return float(real.sum() - said.sum())

    known = np.array([said, row_weights, row_weights * y])
    doubt = np.sqrt(1 - sample.chances())  # a row that was sure to be kept adds no error
    units = np.maximum(np.abs(known * doubt).max(axis=1), 1e-300)
    slopes = np.linalg.lstsq((known * doubt).T / units, real * doubt, rcond=1e-9)[0] / units
    estimate = real.sum() + slopes @ (np.array(totals) - known.sum(axis=1))
    return float(estimate) - totals.quadratic_loss
