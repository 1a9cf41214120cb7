"""Each group's least-squares fit, from its sums."""

import numpy as np

from streamreg.core.block import Block
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.core.terms import Term
from streamreg.exact import solvers
from streamreg.exact.group_fits import GroupFits
from streamreg.exact.groups.design import Design
from streamreg.exact.groups.sums import GroupSums
from streamreg.exact.groups.system import Systems, batches
from streamreg.exact.solution import Solution


def unfitted(design: Design, pooled: Linear) -> GroupFits:
    plain, count = design.plain, len(design.plain)
    coef, stderr = np.full((2, count, len(design)), np.nan)
    ranks, freedom, loss, pooled_loss = np.full((4, count), np.nan)
    return GroupFits(
        *(Groupwise.like(pooled, count), [term.name for term in design.terms], coef, stderr),
        *(plain.rows[:count].copy(), plain.weights(), ranks, freedom, loss, pooled_loss, np.zeros(count, bool)),
    )


def with_rows(sums: GroupSums) -> np.ndarray:
    """A group that so far has only rows that wait for their labels has no fit."""
    return np.flatnonzero(sums.sums[: len(sums), 0, 0] > 0)


def put_solution(fits: GroupFits, design: Design, group: int, solution: Solution) -> None:
    """Of one group, from the solver that takes every kind of fit."""
    fits.weights.put(group, solution.linear)
    is_met, _ = design.presence(np.array([group]))
    coef = [solution.intercept, *(solution.coef.get(name, 0.0) for name in fits.terms)]
    fits.coef[group] = np.where(is_met[0], coef, np.nan)
    fits.stderr[group] = [solution.intercept_stderr, *(solution.stderr.get(name, np.nan) for name in fits.terms)]
    fits.loss[group], fits.separation[group] = solution.loss, solution.separation
    fits.ranks[group], fits.freedom[group] = solution.rank, solution.rows - solution.rank
    if solution.l2 and solution.sigma2 > 0:  # a ridge fit has fewer effective terms than its rank
        fits.freedom[group] = solution.loss * fits.weight[group] / solution.sigma2


def put_systems(fits: GroupFits, systems: Systems) -> None:
    systems.put_into(fits.weights)
    fits.coef[systems.groups] = np.where(systems.is_met, systems.coefficients(), np.nan)
    fits.ranks[systems.groups] = systems.ranks
    fits.freedom[systems.groups] = fits.rows[systems.groups] - systems.ranks


def conclude(fits: GroupFits, design: Design, pooled: Solution) -> GroupFits:
    """Keep the columns that the pooled fit has, and decide which groups predict for themselves."""
    is_listed = np.array([name in pooled.coef for name in fits.terms], bool)
    is_listed |= (np.nan_to_num(fits.coef[:, 1:]) != 0).any(axis=0)
    columns = np.append(True, is_listed)
    fits.terms = [name for name, listed in zip(fits.terms, is_listed, strict=True) if listed]
    fits.coef, fits.stderr = fits.coef.compress(columns, axis=1), fits.stderr.compress(columns, axis=1)
    if not design.plain.intercept:
        fits.coef[:, 0] = 0
    fits.choose()
    return fits


def least_squares(sums: GroupSums, terms: list[Term], pooled: Solution) -> GroupFits:
    l1, l2 = pooled.l1, pooled.l2
    design = Design(sums, terms, bool(l1 or l2))
    fits = unfitted(design, pooled.linear)
    groups = with_rows(sums)
    is_plain = ~design.shares_indicators(groups) & (not l1)
    _solve_together(fits, design, groups[is_plain], l2)
    for group in groups[~is_plain].tolist():
        put_solution(fits, design, group, solvers.solve(design.alone(group), l1, l2))
    fits.pooled_loss = sums.mse(fits.weights, are_pooled=True)
    return conclude(fits, design, pooled)


@np.errstate(all="ignore")
def _solve_together(fits: GroupFits, design: Design, solved: np.ndarray, l2: float) -> None:
    for groups in batches(design, solved):
        systems = Systems(design, design.plain, groups, l2)
        put_systems(fits, systems)
        kept = systems.kept() if l2 else None
        if kept is not None:
            fits.freedom[groups] = fits.rows[groups] - kept.trace(axis1=1, axis2=2)
        fits.loss[groups], fits.stderr[groups] = systems.residuals, systems.errors(np.ones(len(groups)), kept)
    if l2:
        fits.loss[solved] = design.plain.mse(fits.weights)[solved]
    fits.stderr *= np.sqrt(noise_variances(fits))[:, None]


@np.errstate(all="ignore")
def noise_variances(fits: GroupFits) -> np.ndarray:
    return np.where(fits.freedom > 1e-6, fits.loss * fits.weight / fits.freedom, np.nan)


def variances(design: Design, fits: GroupFits, l2: float, block: Block) -> np.ndarray:
    """Of new targets about the predictions of their groups' own fits."""
    assert block.groups is not None
    leverages = np.empty(len(block))
    for rows in batches(design, np.argsort(block.groups, kind="stable")):
        groups, places = np.unique(block.groups[rows], return_inverse=True)
        leverages[rows] = Systems(design, design.plain, groups.astype(np.int64), l2).leverages(block.take(rows), places)
    return noise_variances(fits)[block.groups] * (1 + leverages)
