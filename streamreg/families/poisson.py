"""The deviance of counts, with the log link."""

from streamreg.core.jit import inline
from streamreg.core.simd import Lanes
from streamreg.families.tweedie import Tweedie


class Poisson(Tweedie):
    name = "poisson"
    code = 3
    learners = {"poisson": 0.0}
    parameter_name, parameter = None, 1.0
    has_dispersion = False

    @staticmethod
    @inline
    def gradient(power: float, y: float, mean: Lanes) -> Lanes:
        return y - mean

    @staticmethod
    @inline
    def curvature(power: float, mean: Lanes) -> Lanes:
        return mean


FAMILY = Poisson()
