"""A fit to the sample alone, for when the quadratics have failed and the rows cannot be read again."""

from typing import NamedTuple

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.linear import Linear
from streamreg.exact import newton, passes
from streamreg.exact.reweighing import PassInMemory
from streamreg.exact.sample import Sample

_ROWS_PER_TERM = 20  # with fewer, the sample's own noise is more than a repair may leave


class Repair(NamedTuple):
    outcome: newton.Outcome
    excess_loss: float  # over all rows, that is to be expected from fitting only some


def fit_sample(sample: Sample, problem: passes.Problem, one_pass: newton.Outcome, start: Linear) -> Repair | None:
    """None if the sample is too small for the terms, or has no fit. It must stand for all of the problem's rows."""
    assert sample.rows is not None
    rows, plain, family = sample.rows, problem.plain, problem.family
    if len(rows) < _ROWS_PER_TERM * plain.term_count:
        return None
    weights = sample.weights() * (plain.weight / sample.weight)

    def fit(row_weights: np.ndarray, start: Linear, scale: float) -> newton.Outcome:
        return problem.refit(PassInMemory(rows.retarget(rows.target, row_weights), plain), start, scale)

    # A row that was sure to be kept is no source of noise, so it is in both halves.
    is_sure, is_odd = sample.chances() == 1, np.arange(len(rows)) % 2 == 1
    halves = [weights * np.where(is_sure, 1.0, np.where(half, 2.0, 1e-12)) for half in (is_odd, ~is_odd)]
    try:
        whole = fit(weights, start, one_pass.expansion.scale)
        scale = whole.expansion.scale
        half_fits = [fit(half, whole.model, scale).model for half in halves]
    except StreamregError:
        return None
    if whole.expansion.moments.term_count < plain.term_count:  # it lacks a rare level
        return None

    def losses(model: Linear) -> np.ndarray:
        return family.losses(rows.target, model.margins(rows), scale)

    # A half's fit has twice the excess on the other half, and the whole fit flatters itself by as much again as
    # its own. So the gap is three times the excess, and half of it leaves room for its noise.
    gaps = [
        held_out @ (losses(model) - losses(whole.model))
        for model, held_out in zip(half_fits, halves[::-1], strict=True)
    ]
    excess = abs(float(np.mean(gaps))) / 2

    def objective(model: Linear) -> float:
        penalty = newton.penalty(whole.system, whole.system.weights_of(model), problem.l1, problem.l2)
        return float(weights @ losses(model)) + penalty * plain.weight

    # The one-pass fit has seen every row. It keeps the share of its distance that the sample's noise would explain.
    distance = objective(one_pass.model) - objective(whole.model)
    share = excess / distance if distance > excess else 1.0
    blend = whole.model.towards(one_pass.model, share)
    return Repair(whole if problem.harms_a_row(whole.model, blend) else whole.moved_to(blend), excess)
