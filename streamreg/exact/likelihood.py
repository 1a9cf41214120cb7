"""The start and the statistics of a maximum-likelihood fit. They follow statsmodels' GLM, with variance weights."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streamreg.core.block import Block
from streamreg.core.linear import Linear
from streamreg.exact import newton, solvers
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.reweighing import Pass, Reweigh, WithFigures
from streamreg.exact.solution import Solution
from streamreg.exact.system import System
from streamreg.families.base import TOTALS, Family


@dataclass(frozen=True)
class Evidence:
    """What the statistics need of the rows, beside the fit's last expansion."""

    totals: np.ndarray = field(default_factory=lambda: np.zeros(TOTALS))  # as `Family.totals` has them
    pearson: float = 0.0  # χ²
    information: Accumulator | None = None  # Fisher's, where it is not the loss's own curvature
    saturated: float = math.nan  # the log-likelihood of a perfect fit, where it depends on the dispersion

    def discounted(self, factor: float) -> "Evidence":
        information = self.information and self.information.copy()
        if information is not None:
            information.discount(factor)
        return Evidence(self.totals * factor, self.pearson * factor, information)

    def with_block(self, family: Family, block: Block, model: Linear, plain: Accumulator) -> "Evidence":
        """With more rows, which `plain` has already."""
        margins, weights, information = model.margins(block), block.row_weights(), None
        if family.has_dispersion:
            information = (
                self.information.copy() if self.information else Accumulator(plain.intercept, plain.standardize)
            )
            information.add(block.retarget(block.target, family.information(margins, weights)))
        pearson = self.pearson + family.pearson(block.target, margins, weights)
        return Evidence(self.totals + family.totals(block), pearson, information)


@dataclass
class TotallingPass:
    """A pass that also sums the family's totals, the first time that it is made."""

    family: Family
    read: Pass
    totals: np.ndarray | None = None

    def __call__(self, reweigh: Reweigh) -> tuple[Accumulator, np.ndarray]:
        if self.totals is not None:
            return self.read(reweigh)
        moments, figures = self.read(WithFigures(reweigh, self.family.totals))
        self.totals = figures[-TOTALS:]
        return moments, figures[:-TOTALS]


@dataclass
class _GuessStep:
    family: Family
    mean_target: float

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        return self.family.guess(block.target, block.row_weights(), self.mean_target).rows_of(block), np.zeros(1)


@dataclass
class _InformationStep:
    family: Family
    model: Linear
    dispersion: float

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        family, y, margins, weights = self.family, block.target, self.model.margins(block), block.row_weights()
        figures = [family.pearson(y, margins, weights), family.saturated_likelihood(y, weights, self.dispersion)]
        return block.retarget(y, family.information(margins, weights)), np.array(figures)


def first_model(family: Family, plain: Accumulator, read: Pass, l1: float, l2: float) -> Linear:
    """Where Newton's method starts. From a constant, a steep loss would send its first step far too far."""
    if not family.is_steep:
        return newton.starting_point(family, plain, l1, l2)
    moments, _ = read(_GuessStep(family, newton.mean_target(plain)))
    system = System(moments, bool(l1 or l2), plain=plain)
    return system.linear(system.solve(l1, l2).weights)


def gather(family: Family, outcome: newton.Outcome, evidence: Evidence, read: Pass) -> Evidence:
    """Complete the evidence on a fit. A family with a dispersion takes a pass for it."""
    if not family.has_dispersion:
        return evidence
    information, figures = read(_InformationStep(family, outcome.model, _dispersion(family, outcome, evidence)))
    return Evidence(evidence.totals, float(figures[0]), information, float(figures[1]))


def _dispersion(family: Family, outcome: newton.Outcome, evidence: Evidence) -> float:
    if not family.has_dispersion:
        return 1.0
    freedom = outcome.system.plain.rows - outcome.fit.rank
    return evidence.pearson / freedom if freedom > 0 else math.nan


def describe(
    family: Family, outcome: newton.Outcome, loss: float, evidence: Evidence, l1: float, l2: float
) -> Solution:
    """`loss` is the mean of the one that was minimised."""
    system, fit, plain = outcome.system, outcome.fit, outcome.system.plain
    solution = solvers.describe(system, fit, l1, l2)
    null = family.null_fit(evidence.totals, newton.mean_target(plain), plain.weight)
    summed_loss, dispersion = loss * plain.weight, _dispersion(family, outcome, evidence)
    solution.family, solution.loss, solution.sigma2 = family, loss * family.reported_factor, math.nan
    solution.constant, solution.dispersion, solution.pearson_chi2 = null.constant, dispersion, evidence.pearson
    solution.deviance = 2 * max(summed_loss - null.least_loss, 0.0)
    solution.null_deviance = 2 * max(null.loss - null.least_loss, 0.0)
    null_loss = null.loss if system.spans_constant else null.loss_at_zero
    solution.r2 = 1 - summed_loss / null_loss if null_loss > 0 else math.nan

    saturated = evidence.saturated if family.has_dispersion else null.saturated_likelihood
    has_likelihood = dispersion > 0 and not (l1 or l2)
    solution.log_likelihood = saturated - solution.deviance / dispersion / 2 if has_likelihood else math.nan
    if evidence.information is not None and fit.root is not None:
        information = evidence.information.copy().named(system.moments.terms)
        system = System(information, bool(l1 or l2), plain=plain)
        fit = replace(system.eliminate(outcome.l2), unidentified=fit.unidentified)
    return solvers.attach_errors(solution, system, fit, math.sqrt(dispersion))
