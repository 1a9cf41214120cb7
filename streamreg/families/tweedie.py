"""The deviance of amounts whose variance is a power of their mean, with the log link."""

import math

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.jit import inline
from streamreg.core.simd import Lanes, exp, raised
from streamreg.families.base import Family, WorkingResponse
from streamreg.families.scores import DevianceScores

_LEAST_MEAN = 1e-300


@inline
def unit_deviance(power: float, y: float, mean: float) -> float:
    mean = max(mean, _LEAST_MEAN)
    if power == 1:
        return 2 * ((y * math.log(y / mean) if y else 0.0) - y + mean)
    if power == 2:
        return 2 * (y / mean - math.log(y / mean) - 1)
    saturated = y ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (saturated - y * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power))


class Tweedie(Family):
    name = "tweedie"
    code = 5
    learners = {"tweedie": 0.0}
    link = "log"
    parameter_name: str | None = "power"
    parameter = 1.5
    target_range = (0.0, math.inf)
    scores = DevianceScores()
    prior_precision = 0.01  # keeps a level of zeros finite

    def check_parameter(self, value: float) -> None:
        if not 1 < value < 2:
            raise StreamregError(f"--power must lie between 1 and 2, not {value:g}; 1 is poisson, and 2 is gamma")

    @staticmethod
    @inline
    def mean(power: float, margin: Lanes) -> Lanes:
        return exp(margin)

    @staticmethod
    @inline
    def gradient(power: float, y: float, mean: Lanes) -> Lanes:
        return (y - mean) * raised(mean, 1 - power)

    @staticmethod
    @inline
    def curvature(power: float, mean: Lanes) -> Lanes:
        return raised(mean, 2 - power)

    @staticmethod
    @inline
    def row_scores(power: float, y: float, prediction: float, mean: float, last: float, rows: int) -> tuple[float, ...]:
        constant = mean if mean > 0 else 1 / (rows + 1)
        # A last target of zero would have an infinite deviance, so it is judged by its absolute error.
        return (
            unit_deviance(power, y, prediction),
            unit_deviance(power, y, constant),
            abs(y - last),
            abs(y - prediction),
        )

    def start(self, mean_target: float) -> float:
        return math.log(max(mean_target, _LEAST_MEAN))

    def losses(self, y: np.ndarray, margins: np.ndarray, scale: float) -> np.ndarray:
        means = np.exp(margins.clip(-700, 700))
        return np.array([unit_deviance.py_func(self.parameter, *pair) for pair in zip(y, means, strict=True)]) / 2

    def working_response(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, scale: float | np.ndarray
    ) -> WorkingResponse:
        means = np.exp(margins.clip(-700, 700))
        steps, curvatures = y / means - 1, weights * means ** (2 - self.parameter)
        loss = float(weights @ self.losses(y, margins, 1.0))
        return WorkingResponse(margins + steps, curvatures, loss, float(curvatures @ steps**2) / 2)


FAMILY = Tweedie()
