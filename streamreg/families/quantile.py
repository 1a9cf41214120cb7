"""The pinball loss, whose best prediction is a quantile of the target."""

import math

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.jit import inline, kernel
from streamreg.core.simd import Lanes, if_less
from streamreg.families.base import Family, WorkingResponse
from streamreg.families.scores import QuantileScores


@inline
def _pinball(level: float, error: float) -> float:
    return error * (level if error > 0 else level - 1)


@kernel
def _expand(
    level: float, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The loss as an interior-point method smooths it: a logarithmic barrier keeps each slope off its two bounds."""
    targets, curvatures = np.empty(len(y)), np.empty(len(y))
    loss = quadratic = 0.0
    for i in range(len(y)):
        error, width = y[i] - margins[i], widths[i]
        distance = min(abs(error) / width, 1e100)
        root = math.sqrt(distance * distance + 4)
        slack = (1 + 2 / (root + distance)) / (root + 2)  # between the slope and its nearer bound
        slope = level - slack if error > 0 else level - 1 + slack
        barrier = slack * (1 - slack)
        # The floor keeps a far row's step within a multiple of its error, or a rare level would be thrown far.
        curvature = max(barrier * barrier / (1 - 2 * barrier), 0.02 * abs(slope) * slack) / width
        targets[i] = margins[i] + slope / curvature
        curvatures[i] = weights[i] * curvature
        loss += weights[i] * (slope * error + width * math.log(4 * barrier))
        quadratic += weights[i] * slope * (slope / curvature) / 2
    return targets, curvatures, loss, quadratic


class Quantile(Family):
    name = "quantile"
    code = 6
    learners = {"quantile": 0.0}
    parameter_name, parameter = "quantile", 0.5
    scores = QuantileScores()
    reported_factor = 1.0
    is_kinked = True

    def check_parameter(self, value: float) -> None:
        if not 0 < value < 1:
            raise StreamregError(f"--quantile must lie between 0 and 1, such as 0.9, not {value:g}")

    @staticmethod
    @inline
    def gradient(level: float, y: float, mean: Lanes) -> Lanes:
        return if_less(mean, y, level, level - 1)

    @staticmethod
    @inline
    def row_scores(level: float, y: float, prediction: float, mean: float, last: float, rows: int) -> tuple[float, ...]:
        is_covered = 1.0 if y <= prediction else 0.0
        return _pinball(level, y - prediction), _pinball(level, y - mean), _pinball(level, y - last), is_covered

    def losses(self, y: np.ndarray, margins: np.ndarray, scale: float) -> np.ndarray:
        errors = y - margins
        return errors * (self.parameter - (errors < 0))

    def working_response(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, scale: float | np.ndarray
    ) -> WorkingResponse:
        return WorkingResponse(*_expand(self.parameter, y, margins, weights, np.full(len(y), scale, float)))


FAMILY = Quantile()
