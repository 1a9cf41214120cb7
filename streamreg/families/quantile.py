"""The pinball loss, whose best prediction is a quantile of the target."""

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.jit import inline
from streamreg.core.simd import Lanes, if_less
from streamreg.families.base import Family
from streamreg.families.scores import QuantileScores


@inline
def _pinball(level: float, error: float) -> float:
    return error * (level if error > 0 else level - 1)


class Quantile(Family):
    name = "quantile"
    code = 6
    learners = {"quantile": 0.0}
    parameter_name, parameter = "quantile", 0.5
    scores = QuantileScores()
    reported_factor = 1.0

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


FAMILY = Quantile()
