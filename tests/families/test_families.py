"""What each family says of its loss must agree with the loss."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numba import njit

from streamreg.families import BY_NAME, FAMILIES, switch

STEP = 1e-4
OF_ONE_MARGIN = [family for family in FAMILIES if not family.is_multiclass]


@njit
def at_margin(key, y, margin):
    mean = switch.mean(key, margin)
    loss = switch.row_scores(key, y, mean, y, y, 1)[0]
    return loss, switch.gradient(key, y, mean), switch.curvature(key, mean)


def test_codes_and_names_are_distinct():
    learners = [name for family in FAMILIES for name in family.learners]
    assert len({family.code for family in FAMILIES}) == len({family.name for family in FAMILIES}) == len(FAMILIES)
    assert len(set(learners)) == len(learners)


def slopes(loss_at, margin):
    """Minus the first derivative, and the second."""
    below, here, above = (loss_at(margin + shift) for shift in (-STEP, 0, STEP))
    return (below - above) / (2 * STEP), (below - 2 * here + above) / STEP**2


@given(st.sampled_from(OF_ONE_MARGIN), st.sampled_from([0.0, 0.3, 1.0, 7.0]), st.floats(-4, 4))
def test_gradient_and_newtons_step_are_those_of_the_loss(family, y, margin):
    least, most = family.target_range
    assume(least <= y <= most and not (family.is_kinked and abs(y - margin) < 2 * STEP))
    targets, ones = np.array([y]), np.ones(1)
    gradient, curvature = slopes(lambda at: family.losses(targets, at * ones, 100.0)[0], margin)
    assert at_margin(family.key, y, margin)[1] == pytest.approx(gradient, rel=1e-6, abs=1e-6)
    if y in (0, 1) or not family.has_classes:
        reported = slopes(lambda at: at_margin(family.key, y, at)[0], margin)[0]
        assert reported == pytest.approx(family.reported_factor * gradient, rel=1e-6, abs=1e-6)
    if not family.is_kinked:
        working = family.working_response(targets, margin * ones, ones, 100.0)
        assert working.weights[0] == pytest.approx(curvature, rel=1e-4, abs=1e-5)
        assert working.pulls(margin)[0] == pytest.approx(gradient, rel=1e-6, abs=1e-6)


@given(st.sampled_from([family for family in OF_ONE_MARGIN if not family.is_kinked]), st.floats(-4, 4))
def test_curvature_is_that_at_a_target_equal_to_the_mean(family, margin):
    mean = {"identity": margin, "log": np.exp(margin), "logit": 1 / (1 + np.exp(-margin))}[family.link]
    curvature = slopes(lambda at: family.losses(np.array([mean]), np.array([at]), 100.0)[0], margin)[1]
    assert at_margin(family.key, mean, margin)[2] == pytest.approx(curvature, rel=1e-4, abs=1e-5)


@given(st.sampled_from([0.01, 0.5, 0.9]), st.floats(-4, 4), st.sampled_from([0.1, 3.0]))
def test_a_smoothed_loss_has_its_own_gradient_and_no_less_curvature(level, margin, width):
    family, ones = BY_NAME["quantile"].with_parameter(level), np.ones(1)
    gradient, curvature = slopes(lambda at: family.working_response(ones, at * ones, ones, width).loss, margin)
    working = family.working_response(ones, margin * ones, ones, width)
    assert working.pulls(margin)[0] == pytest.approx(gradient, abs=1e-6)
    assert working.weights[0] >= curvature - 1e-5
