"""The deviance of amounts whose variance is a power of their mean, with the log link."""

import math

import numpy as np

from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.jit import inline, kernel
from streamreg.core.simd import Lanes, exp, raised
from streamreg.families.base import Family, NullFit, WorkingResponse
from streamreg.families.scores import DevianceScores

_LEAST_MEAN = 1e-300
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-290, 1e290  # leave room for sums
_MANY_EVENTS = 1e4  # in a row's amount, from which the saddlepoint approximation has five digits


@inline
def unit_deviance(power: float, y: float, mean: float) -> float:
    mean = max(mean, _LEAST_MEAN)
    if power == 1:
        return 2 * ((y * math.log(y / mean) if y else 0.0) - y + mean)
    if power == 2:
        return 2 * (y / mean - math.log(y / mean) - 1)
    saturated = y ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (saturated - y * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power))


@inline
def _growth(rate: float, x: float) -> float:
    """(e^(rate·x) − 1) / rate, which is x at a rate of zero."""
    return math.expm1(min(rate * x, 600.0)) / rate if rate else x


@inline
def _half_deviance(power: float, y: float, margin: float) -> float:
    """From the logarithm of mean / y, so that it keeps its digits where the two are close."""
    if y <= 0:
        return exp((2 - power) * margin) / (2 - power)
    log_y = math.log(y)
    excess = margin - log_y
    return exp((2 - power) * log_y) * (_growth(2 - power, excess) - _growth(1 - power, excess))


@kernel
def _half_deviances(power: float, y: np.ndarray, margins: np.ndarray) -> np.ndarray:
    out = np.empty(len(y))
    for i in range(len(y)):
        out[i] = min(_half_deviance(power, y[i], margins[i]), _MOST_WEIGHT)
    return out


@kernel
def _expand(power: float, y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's Newton step and curvature. With the expected curvature, the steps would converge only linearly."""
    steps, curvatures = np.empty(len(y)), np.empty(len(y))
    for i in range(len(y)):
        ratio = min(y[i] * exp(-margins[i]), _MOST_WEIGHT)
        # The floors bound the working target. They change the step's length, not where the steps end.
        relative = max(2 - power + (power - 1) * ratio, 1e-4, 1e-9 * ratio)
        steps[i] = (ratio - 1) / relative
        curvature = weights[i] * exp((2 - power) * margins[i]) * relative
        curvatures[i] = min(max(curvature, _LEAST_WEIGHT), _MOST_WEIGHT)
    return steps, curvatures


@kernel
def _pearson(power: float, y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for i in range(len(y)):
        error = y[i] * exp(-margins[i]) - 1
        total += weights[i] * exp((2 - power) * margins[i]) * error * error
    return total


@kernel
def _totals(power: float, y: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The two sums whose ratio is the best constant, the part of a constant's loss that does not depend on it, and
    for counts the saturated log-likelihood.
    """
    totals = np.zeros(4)
    for i in range(len(y)):
        totals[0] += weights[i] * y[i] * exp((1 - power) * offsets[i])
        totals[1] += weights[i] * exp((2 - power) * offsets[i])
        if y[i] <= 0:
            continue
        log_y = math.log(y[i])
        if power == 1:
            totals[2] += weights[i] * y[i] * (log_y - offsets[i] - 1)
            totals[3] += weights[i] * (y[i] * (log_y - 1) - math.lgamma(y[i] + 1))
        elif power == 2:
            totals[2] += weights[i] * (offsets[i] - log_y - 1)
        else:
            totals[2] += weights[i] * exp((2 - power) * log_y) / ((1 - power) * (2 - power))
    return totals


@kernel
def _saturated_likelihood(power: float, y: np.ndarray, weights: np.ndarray, dispersion: float) -> float:
    """An amount is the sum of a Poisson number of gamma events. The series over that number is summed from its peak."""
    shape, total = (2 - power) / (power - 1), 0.0
    for i in range(len(y)):
        if y[i] <= 0:
            continue
        events = weights[i] * y[i] ** (2 - power) / (dispersion * (2 - power))
        total -= math.log(y[i])
        if events > _MANY_EVENTS:
            total += math.log(events * (2 - power) / (2 * math.pi)) / 2
            continue
        slope, peak = math.log(events) + shape * math.log(shape * events), max(round(events), 1)
        largest = peak * slope - math.lgamma(peak + 1) - math.lgamma(peak * shape)
        series = 1.0
        for direction in (-1, 1):
            count, term = peak + direction, 1.0
            while count >= 1 and term > 1e-12:
                term = exp(count * slope - math.lgamma(count + 1) - math.lgamma(count * shape) - largest)
                series += term
                count += direction
        total += largest + math.log(series) - events * (1 + shape)
    return total


class Tweedie(Family):
    name = "tweedie"
    code = 5
    learners = {"tweedie": 0.0}
    link = "log"
    parameter_name: str | None = "power"
    parameter = 1.5
    target_range = (0.0, math.inf)
    is_steep = True
    has_dispersion = True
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
        return math.log(mean_target) if mean_target > 0 else 0.0

    def losses(self, y: np.ndarray, margins: np.ndarray, scale: float) -> np.ndarray:
        return _half_deviances(self.parameter, y, margins)

    def working_response(
        self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray, scale: float | np.ndarray
    ) -> WorkingResponse:
        steps, curvatures = _expand(self.parameter, y, margins, weights)
        with np.errstate(over="ignore"):
            loss, quadratic = weights @ self.losses(y, margins, 1.0), curvatures @ steps**2 / 2
        return WorkingResponse(margins + steps, curvatures, float(loss), float(quadratic))

    def loss_unit(self, mean_target: float, mean_loss: float = math.inf) -> float:
        curvature = mean_target ** (2 - self.parameter) if mean_target > 0 else 1.0
        return min(max(mean_loss, 1e-6 * curvature), curvature)

    def totals(self, block: Block) -> np.ndarray:
        offsets = np.zeros(len(block)) if block.offsets is None else block.offsets
        return _totals(self.parameter, block.target, offsets, block.row_weights())

    def null_fit(self, totals: np.ndarray, mean_target: float, weight: float) -> NullFit:
        amount, exposure, fixed_loss, saturated = totals.tolist()

        def integral(exponent: float, mean: float) -> float:
            return mean**exponent / exponent if exponent else math.log(mean)

        def loss_of(mean: float) -> float:
            power = self.parameter
            return fixed_loss + exposure * integral(2 - power, mean) - amount * integral(1 - power, mean)

        rate = amount / exposure if exposure else math.nan
        return NullFit(rate, loss_of(rate) if rate else 0.0, loss_of(1.0), 0.0, saturated)

    def pearson(self, y: np.ndarray, margins: np.ndarray, weights: np.ndarray) -> float:
        return _pearson(self.parameter, y, margins, weights)

    def guess(self, y: np.ndarray, weights: np.ndarray, mean_target: float) -> WorkingResponse:
        means = y + mean_target / 10 if mean_target > 0 else np.ones(len(y))
        margins = np.log(means)
        return WorkingResponse(margins + y / means - 1, self.information(margins, weights))

    def information(self, margins: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights * np.exp(((2 - self.parameter) * margins).clip(-650, 650))

    def saturated_likelihood(self, y: np.ndarray, weights: np.ndarray, dispersion: float) -> float:
        return _saturated_likelihood(self.parameter, y, weights, dispersion) if 0 < dispersion < math.inf else math.nan


FAMILY = Tweedie()
