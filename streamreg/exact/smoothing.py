"""The fit of a quantile: Newton's method on a smoothed pinball loss, whose width shrinks from stage to stage."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from streamreg.core.block import Block
from streamreg.core.linear import Linear
from streamreg.exact import newton, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.reweighing import Pass, Reweigh, WithFigures
from streamreg.exact.solution import Solution
from streamreg.exact.system import System
from streamreg.families.base import Family

_SHRINK = 0.2
_STAGE_TOLERANCE = 0.03  # a stage's last gain, in widths
_DAMPING = 0.6
_BINS = 4096
_BINS_IN_OCTAVE = 16
_NORMAL = NormalDist()


def stages(
    expand: Callable[[Linear, float], newton.Expansion],
    model: Linear,
    width: float,
    plain: Accumulator,
    l1: float,
    l2: float,
) -> Iterator[newton.Outcome]:
    """The fits at ever smaller widths, down to the rounding of the targets. Each expansion's scale is its width."""
    least = max(1e-15 * math.hypot(*plain.spreads()[:, 0]), 1e-150)
    width, previous = max(width, least), None
    while width >= least:

        def at_width(model: Linear, width: float = width) -> newton.Expansion:
            return expand(model, width)

        outcome = newton.minimise(at_width, model, plain, l1, l2, bool(l1 or l2), _STAGE_TOLERANCE, 60)
        yield outcome
        # The fits lie nearly on a line, along which they move in step with the width.
        model = outcome.model if previous is None else previous.towards(outcome.model, 1 + _SHRINK)
        width, previous = width * _SHRINK, outcome.model


def first_width(family: Family, plain: Accumulator, model: Linear) -> float:
    """About half the mean loss, were this model's errors normal."""
    return math.sqrt(max(plain.mse(model)[0], 0.0)) * normal_density(family) / 2


def normal_density(family: Family) -> float:
    """At the family's quantile. For standard normal errors it is also the least mean loss."""
    return _NORMAL.pdf(_NORMAL.inv_cdf(family.parameter))


@dataclass
class _SmoothedStep:
    """Also gathers the real loss, and a histogram of the residuals' sizes in widths, by their logarithm."""

    family: Family
    model: Linear
    width: float
    damping: float = 0.0  # no row asks for a step longer than its residual over this, so that few steps overshoot

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        y, margins, weights = block.target, self.model.margins(block), block.row_weights()
        working = self.family.working_response(y, margins, weights, self.width)
        sizes, pulls = np.abs(y - margins), working.pulls(margins)
        curvatures = np.maximum(working.weights, self.damping * np.abs(pulls) / (sizes + 2 * self.width))
        working = working._replace(targets=margins + pulls / curvatures, weights=curvatures)
        octaves = np.log2(1 + sizes / self.width)
        bins = np.minimum(octaves * _BINS_IN_OCTAVE, _BINS - 1).astype(np.intp)
        losses = [working.loss, weights @ self.family.losses(y, margins, self.width)]
        return working.rows_of(block), np.concatenate([losses, np.bincount(bins, weights, _BINS)])


@dataclass(kw_only=True)
class _SmoothedExpansion(newton.Expansion):
    real_loss: float
    sizes: np.ndarray

    def residual_size(self, share: float) -> float:
        """That this share of the rows stay within."""
        below = self.sizes.cumsum()
        place = int(below.searchsorted(share * below[-1]))
        return self.scale * (2 ** ((place + 0.5) / _BINS_IN_OCTAVE) - 1)


def fit(family: Family, plain: Accumulator, read: Pass, l1: float, l2: float, start: Linear) -> list[newton.Outcome]:
    """The last stages. The smoothing adds at most one width to the mean loss, and as a rule far less."""

    def expand(model: Linear, width: float) -> newton.Expansion:
        moments, figures = read(_SmoothedStep(family, model, width, _DAMPING))
        loss, real_loss = figures[:2].tolist()
        return _SmoothedExpansion(moments, loss, width, unit=width, real_loss=real_loss, sizes=figures[2:])

    precision = min(max(1e-13 * plain.rows**2, 1e-7), 5e-4)  # passes over few rows cost little
    outcomes: list[newton.Outcome] = []
    for outcome in stages(expand, start, first_width(family, plain, start), plain, l1, l2):
        outcomes = [*outcomes[-1:], outcome]
        expansion = outcome.expansion
        assert isinstance(expansion, _SmoothedExpansion)
        mean_loss = expansion.real_loss / plain.weight
        # Outliers can swamp the mean loss, and ties can make the usual residual vanish.
        usual_loss = min(max(expansion.residual_size(0.75), 1e-9 * mean_loss), mean_loss)
        if expansion.scale <= precision * usual_loss:
            break
    return outcomes


@dataclass(frozen=True)
class _TargetHistogram:
    """The weight and the sum of the targets in each bin. The outer two take all that lie beyond."""

    low: float
    step: float

    def __call__(self, block: Block) -> np.ndarray:
        weights = block.row_weights()
        with np.errstate(over="ignore"):
            bins = np.clip((block.target - self.low) / self.step + 1, 0, _BINS - 1).astype(np.intp)
        return np.concatenate([np.bincount(bins, values, _BINS) for values in (weights, weights * block.target)])


class _QuantileSearch:
    """Passes that also close in on the targets' own quantile, by three digits each."""

    def __init__(self, level: float, plain: Accumulator, read: Pass) -> None:
        self.level, self.read = level, read
        self.quantile, deviation = plain.spreads()[:, 0].tolist()
        reach = deviation / math.sqrt(min(level, 1 - level))  # Cantelli's bound
        self.bins = _TargetHistogram(self.quantile - reach, 2 * reach / (_BINS - 2))
        self.passes_left = 8

    def __call__(self, reweigh: Reweigh) -> tuple[Accumulator, np.ndarray]:
        if not self.passes_left or self.bins.step <= max(1e-16 * abs(self.quantile), 1e-300):
            return self.read(reweigh)
        moments, figures = self.read(WithFigures(reweigh, self.bins))
        weights, sums = figures[-2 * _BINS :].reshape(2, _BINS)
        below = weights.cumsum()
        place = int(below.searchsorted(self.level * below[-1]))
        self.quantile, self.passes_left = float(sums[place] / weights[place]), self.passes_left - 1
        self.bins = _TargetHistogram(self.quantile - self.bins.step, 2 * self.bins.step / (_BINS - 2))
        return moments, figures[: -2 * _BINS]


@dataclass
class _DensityStep:
    """Weighs each row by a kernel of its residual under the first model, and gathers the loss of each model."""

    family: Family
    models: list[Linear]
    constant: float
    bandwidth: float

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        y, weights = block.target, block.row_weights()
        margins = [*(model.margins(block) for model in self.models), np.full(len(y), self.constant), np.zeros(len(y))]
        distances = np.minimum(np.abs(y - margins[0]) / self.bandwidth, 8.0)
        densities = np.exp(-(distances**2) / 2) / (math.sqrt(2 * math.pi) * self.bandwidth)
        losses = [weights @ self.family.losses(y, each, 1.0) for each in margins]
        return block.retarget(y, weights * densities), np.array(losses)


def _squared_weights(block: Block) -> tuple[Block, np.ndarray]:
    return block.retarget(block.target, block.row_weights() ** 2), np.zeros(1)


def _window_share(family: Family, rows: float) -> float:
    """Of the rows, that tell the density at the quantile (Hall and Sheather, 1988)."""
    level, z = family.parameter, _NORMAL.inv_cdf(family.parameter)
    half = (1.96**2 * 1.5 * normal_density(family) ** 2 / (2 * z * z + 1) / rows) ** (1 / 3)
    return 2 * min(half, level, 1 - level)


def solve(family: Family, plain: Accumulator, read: Pass, l1: float, l2: float, start: Linear) -> Solution:
    """The exact fit. Its errors are from Powell's sandwich, which allows for unequal noise."""
    search = _QuantileSearch(family.parameter, plain, read)
    outcomes = fit(family, plain, search, l1, l2, start)
    last, expansion = outcomes[-1], outcomes[-1].expansion
    assert isinstance(expansion, _SmoothedExpansion)
    models = [last.model, last.expanded_at]  # no pass has tried the last step
    if not l1:  # or it would move the lasso's zeros
        models.append(outcomes[0].model.towards(last.model, 1 / (1 - _SHRINK)))  # to a width of zero

    window, fitted_exactly = _window_share(family, plain.rows), last.fit.rank / plain.rows
    reach = expansion.residual_size(min(window + fitted_exactly, 1.0))
    density, losses = read(_DensityStep(family, models, search.quantile, 0.75 * reach))
    losses = losses / plain.weight
    system = last.system
    penalties = [newton.penalty(system, system.weights_of(model), l1, l2) for model in models]
    best = int(np.argmin(losses[:-2] + penalties))
    solution = describe(family, last.moved_to(models[best]), float(losses[best]), l1, l2)
    null_loss = float(losses[-2] if system.spans_constant else losses[-1])
    solution.constant, solution.r2 = search.quantile, 1 - solution.loss / null_loss if null_loss else math.nan

    # Ties have no density, and too few rows cannot show it.
    is_tied = expansion.residual_size(min(window / 2 + fitted_exactly, 1.0)) < max(10 * expansion.scale, reach / 100)
    if l1 or l2 or is_tied or window < 2 * fitted_exactly:
        return solution
    is_unweighted = plain.log_weights == 0 and plain.weight == plain.rows
    meat = plain if is_unweighted and plain.full else read(_squared_weights)[0]
    system = System(density, False, plain=plain)
    bread = system.eliminate(0.0)
    if bread.root is not None:
        bread.root = solvers.sandwich(bread.root, system.matrix(np.arange(system.size), meat))
    solution.errors = "Powell"
    return solvers.attach_errors(solution, system, bread, math.sqrt(family.parameter * (1 - family.parameter)))


def quadratic(family: Family, read: Pass, solution: Solution, width: float) -> tuple[Accumulator, float]:
    """The moments that stand for the rows near this fit, and their summed loss less that quadratic."""
    moments, figures = read(_SmoothedStep(family, solution.linear, width))
    return moments, float(figures[1] - moments.mse(solution.linear)[0] * moments.weight / 2)


def describe(family: Family, outcome: newton.Outcome, loss: float, l1: float, l2: float) -> Solution:
    """With no standard errors."""
    solution = solvers.describe(outcome.system, outcome.fit, l1, l2)
    solution.family, solution.loss = family, loss
    solution.r2 = solution.sigma2 = solution.log_likelihood = solution.constant = math.nan
    return solution
