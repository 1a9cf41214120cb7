"""What each family says of its loss must agree with the loss."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from streamreg.families import FAMILIES, switch


@njit
def at_margin(code, y, margin):
    mean = switch.mean(code, margin)
    loss = switch.row_scores(code, y, mean, y, y, 1)[0]
    return loss, switch.gradient(code, y, mean), switch.curvature(code, mean)


def test_codes_and_names_are_distinct():
    learners = [name for family in FAMILIES for name in family.learners]
    assert len({family.code for family in FAMILIES}) == len({family.name for family in FAMILIES}) == len(FAMILIES)
    assert len(set(learners)) == len(learners)


@given(st.sampled_from(FAMILIES), st.sampled_from([0.0, 1.0]), st.floats(-4, 4))
def test_gradient_curvature_and_newtons_step_are_those_of_the_reported_loss(family, y, margin):
    step = 1e-4
    (below, *_), (loss, gradient, curvature), (above, *_) = (
        at_margin(family.key, y, margin + shift) for shift in (-step, 0, step)
    )
    factor = family.reported_factor
    assert (below - above) / (2 * step) == pytest.approx(factor * gradient, abs=1e-6)
    assert (below - 2 * loss + above) / step**2 == pytest.approx(factor * curvature, abs=1e-5)
    working = family.working_response(np.array([y]), np.array([margin]), np.ones(1), 100.0)
    assert working.weights[0] == pytest.approx(curvature)
    assert working.targets[0] == pytest.approx(margin + gradient / curvature)
