"""The deviance of positive amounts whose spread is in step with their mean, with the log link."""

import math

import numpy as np

from streamreg.core.jit import inline
from streamreg.core.simd import Lanes, like
from streamreg.families.tweedie import Tweedie


class Gamma(Tweedie):
    name = "gamma"
    code = 4
    learners = {"gamma": 0.0}
    parameter_name, parameter = None, 2.0
    target_range = (math.ulp(0.0), math.inf)
    prior_precision = 0.0

    @staticmethod
    @inline
    def gradient(power: float, y: float, mean: Lanes) -> Lanes:
        return y / mean - 1.0

    @staticmethod
    @inline
    def curvature(power: float, mean: Lanes) -> Lanes:
        return like(1.0, mean)

    def saturated_likelihood(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> float:
        from scipy.special import gammaln

        if not 0 < dispersion < math.inf:
            return math.nan
        shapes = weights / dispersion
        return float(np.sum(shapes * (np.log(shapes) - 1) - gammaln(shapes) - np.log(y)))


FAMILY = Gamma()
