import numba
import numpy as np

from streamreg.core.simd import exp, lane, splat


@numba.njit
def both(x):
    return exp(x), lane(exp(splat(x)), 5)


def test_exp_is_within_two_ulps_on_floats_and_vectors():
    for x in np.random.default_rng(0).uniform(-1, 1, 2000) ** 3 * 700:
        np.testing.assert_allclose(both(x), np.exp(x), rtol=4.5e-16)
