"""What a loss must tell the learner, the exact fit and the monitor."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np

from streamreg.core.block import Block
from streamreg.core.jit import inline
from streamreg.core.simd import Lanes, like
from streamreg.families.scores import ErrorScores, Scores

Key = tuple[int, float]  # a family as kernels know it: its code and its parameter
TOTALS = 4  # the length of `Family.totals`


class WorkingResponse(NamedTuple):
    """Rows whose weighted squared error stands for the loss near some margins, as in reweighted least squares."""

    targets: np.ndarray
    weights: np.ndarray
    loss: float = 0.0  # that is minimised, summed at those margins
    quadratic: float = 0.0  # half the rows' weighted squared error there

    def pulls(self, margins: np.ndarray) -> np.ndarray:
        """Minus the derivative of each row's half squared error, at these margins."""
        return self.weights * (self.targets - margins)

    def rows_of(self, block: Block) -> Block:
        """The rows to accumulate. The weights need not explain what the offsets do."""
        targets = self.targets if block.offsets is None else self.targets - block.offsets
        return block.retarget(targets, self.weights)


class NullFit(NamedTuple):
    """What a likelihood's totals tell. The losses are those that are minimised, summed."""

    constant: float  # the best prediction without terms, at an offset of zero
    loss: float  # of that constant
    loss_at_zero: float  # of a margin that is only the offset
    least_loss: float  # of predicting each target itself
    saturated_likelihood: float  # the log-likelihood of doing so, unless it depends on a dispersion


class Family:
    """A loss on a margin, which is the intercept plus the weighted terms. The defaults are those of squared loss.

    The static methods are compiled, and are given the `parameter`. `mean`, `gradient` and `curvature` take one number
    or a vector of them, so they may use only arithmetic and `streamreg.core.simd`.
    """

    name: str  # for `solve --model`, and in the model file
    code: int  # by which kernels know it
    learners: dict[str, float]  # its names for `fit --model`, each with its default L2 penalty
    parameter_name: str | None = None  # the keyword that sets its parameter, if it has one
    parameter = 0.0
    link = "identity"
    has_classes = False
    is_multiclass = False  # whether each class has a margin, so that the weights are a `Classwise`
    target_range = (-math.inf, math.inf)  # a target outside it makes a bad row
    scores: Scores = ErrorScores()
    reported_factor = 2.0  # the reported loss over the one that is minimised, as for the MSE or a deviance
    is_quadratic = False  # whether the moments of the rows hold all of the loss
    is_steep = False  # whether the loss grows exponentially with the margin
    is_kinked = False  # whether the loss has a corner, which Newton's method needs smoothed
    has_dispersion = False  # whether its likelihood has a scale to estimate
    threshold = math.inf  # in residual scales; a larger residual pulls no harder
    step_gain = 1.0  # the factor on `auto`'s rates: about the inverse of a usual curvature, if that has no unit
    prior_precision = 0.0  # on each standardised weight of a one-pass reference that has no penalty

    @property
    def key(self) -> Key:
        return self.code, self.parameter

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def with_parameter(self, value: float) -> Self:
        self.check_parameter(value)
        family = copy.copy(self)
        family.parameter = float(value)
        return family

    def check_parameter(self, value: float) -> None:
        """Refuse a value that this loss cannot take."""

    @property
    def takes_offset(self) -> bool:
        return self.link == "log"

    @property
    def has_residuals(self) -> bool:
        """Whether a margin is in the target's units. Then errors have a scale, and the moments give the MSE."""
        return self.link == "identity"

    @property
    def is_robust(self) -> bool:
        """Whether a fit must estimate the residuals' scale beside the weights."""
        return self.threshold < math.inf

    @staticmethod
    @inline
    def mean(parameter: float, margin: Lanes) -> Lanes:
        """The inverse link: the prediction."""
        return margin

    @staticmethod
    @inline
    def gradient(parameter: float, y: float, mean: Lanes) -> Lanes:
        """Minus the derivative of the loss by the margin, before any threshold."""
        return y - mean

    @staticmethod
    @inline
    def curvature(parameter: float, mean: Lanes) -> Lanes:
        """The expected second derivative of the loss by the margin."""
        return like(1.0, mean)

    @staticmethod
    @inline
    def row_scores(
        parameter: float, y: float, prediction: float, mean: float, last: float, rows: int
    ) -> tuple[float, ...]:
        """The reported loss, the scores of the `mean` of `rows` targets and of the `last` one, and a second score."""
        error, mean_error, last_error = y - prediction, y - mean, y - last
        return error * error, mean_error * mean_error, last_error * last_error, abs(error)

    def start(self, mean_target: float) -> float:
        """The intercept that Newton's method starts from."""
        return mean_target

    def losses(self, y: np.ndarray, margins: np.ndarray, scale: float) -> np.ndarray:
        """Each row's share of the loss that is minimised, before its weight."""
        return (y - margins) ** 2 / 2

    def working_response(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, scale: float | np.ndarray
    ) -> WorkingResponse:
        """The least-squares problem of one Newton step.

        `scale` is that of the residuals for a robust loss, and the width of the smoothing for a kinked one.
        """
        return WorkingResponse(y, weights)

    def loss_unit(self, mean_target: float, mean_loss: float = math.inf) -> float:
        """A usual size of a likelihood's loss, by which tolerances are freed from the target's unit."""
        return 1.0

    def totals(self, block: Block) -> np.ndarray:
        """Sums over a likelihood's rows that need no fit, for `null_fit`."""
        return np.zeros(TOTALS)

    def null_fit(self, totals: np.ndarray, mean_target: float, weight: float) -> NullFit:
        return NullFit(mean_target, math.nan, math.nan, 0.0, math.nan)

    def pearson(self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> float:
        """Pearson's χ² of a likelihood."""
        return math.nan

    def guess(self, y: np.ndarray, weights: np.ndarray, mean_target: float) -> WorkingResponse:
        """For a steep loss: a least-squares problem that needs no margins, and whose fit is near the optimum."""
        return WorkingResponse(y, weights)

    def information(self, margins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For a likelihood with a dispersion: each row's expected curvature."""
        return weights

    def saturated_likelihood(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> float:
        """For a likelihood with a dispersion: its logarithm, were each mean the target itself."""
        return math.nan

    def __repr__(self) -> str:
        return f"<Family {self.name}>"
