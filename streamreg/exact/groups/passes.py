"""Each group's fit of a loss that is not quadratic, by passes that all groups share."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from streamreg.core.block import Block, joined
from streamreg.core.errors import StreamregError
from streamreg.core.groupwise import Groupwise
from streamreg.core.terms import Term
from streamreg.exact import passes
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.group_fits import GroupFits
from streamreg.exact.groups import fits as results
from streamreg.exact.groups.design import Design
from streamreg.exact.groups.sums import GroupSums
from streamreg.exact.groups.system import Systems, batches
from streamreg.exact.reweighing import PassInMemory, Reweigh
from streamreg.exact.solution import Solution
from streamreg.families import switch
from streamreg.families.base import Family

Read = Callable[[], Iterator[Block]]  # makes one pass
_HELD_CELLS = 1 << 23  # of the rows that are in memory at a time
_TOLERANCE, _MOST_STEPS, _SHORTENING = 1e-13, 100, 0.3


def solve(plain: GroupSums, terms: list[Term], pooled: Solution, read: Read) -> GroupFits:
    family, design = pooled.family, Design(plain, terms, bool(pooled.l1 or pooled.l2))
    fits = results.unfitted(design, pooled.linear)
    fits.weights.own[:] = True
    if family.has_residuals or pooled.l1 or design.shares_indicators(results.with_rows(plain)).any():
        _solve_each(fits, design, pooled, read)
    else:
        _Newton(family, design, fits, pooled.l2, read).run()
    own_losses, pooled_losses = np.zeros((2, len(plain)))
    for block in read():
        for total, weights in (own_losses, fits.weights), (pooled_losses, pooled.linear):
            total += _by_group(
                block, switch.losses(family, block.target, switch.predict(family, weights, block))[0], len(plain)
            )
    with np.errstate(all="ignore"):
        fits.loss = np.where(np.isnan(fits.freedom), np.nan, own_losses / fits.weight)
        fits.pooled_loss = pooled_losses / fits.weight
    return results.conclude(fits, design, pooled)


def _by_group(block: Block, values: np.ndarray, count: int) -> np.ndarray:
    assert block.groups is not None
    return np.bincount(block.groups, values * block.row_weights(), count)


def _rows_of(read: Read, is_chosen: np.ndarray) -> Iterator[Block]:
    for block in read():
        rows = is_chosen[block.groups]
        if rows.any():
            yield block if rows.all() else block.take(rows)


class _Newton:
    """Damped Newton steps on a likelihood. Each group stops by itself, and one that does not converge has no fit."""

    def __init__(self, family: Family, design: Design, fits: GroupFits, l2: float, read: Read) -> None:
        self.family, self.design, self.fits, self.l2, self.read = family, design, fits, l2, read
        self.count = len(design.plain)
        self.sizes = np.zeros((self.count, len(design)))  # the weights as the penalty sees them
        self.mean_targets = design.plain.spreads(np.arange(self.count))[:, 0, 0]

    @np.errstate(all="ignore")
    def run(self) -> None:
        fits, is_open = self.fits, self.fits.weight > 0
        self._start(is_open)
        moving = [*_tables(fits.weights), self.sizes]
        accepted, least = [table.copy() for table in moving], np.full(self.count, np.inf)
        gains, slow_steps = np.full(self.count, np.inf), np.zeros(self.count, np.int64)
        for _ in range(_MOST_STEPS):
            if not is_open.any():
                break
            sums, losses = self._expand(is_open)
            penalties = self._penalties()
            has_overshot = is_open & ~(losses + penalties <= least + 1e-13 * np.abs(least))
            stepping = np.flatnonzero(is_open & ~has_overshot)
            least[stepping] = (losses + penalties)[stepping]
            for table, before in zip(moving, accepted, strict=True):
                table[has_overshot] = before[has_overshot] + _SHORTENING * (table - before)[has_overshot]
                before[stepping] = table[stepping]
            share = sums.weights() / fits.weight / 2
            old = sums.mse(fits.weights) * share
            self._step(sums, stepping)
            gain = (old + penalties - sums.mse(fits.weights) * share - self._penalties())[stepping]
            # Near an optimum the gains collapse. Where there is none, each is a steady share of the last.
            slow_steps[stepping] = np.where(gain > gains[stepping] / 10, slow_steps[stepping] + 1, 0)
            gains[stepping] = gain
            units = list(map(self.family.loss_unit, self.mean_targets[stepping].tolist(), losses[stepping].tolist()))
            is_open[stepping] = ~(gain <= np.maximum(_TOLERANCE * np.array(units), 4e-16 * old[stepping]))
        fits.separation[:] = (slow_steps >= 3) & (not self.l2)
        fits.freedom[is_open] = fits.coef[is_open] = np.nan
        self._find_errors(~np.isnan(fits.freedom))

    def _start(self, is_open: np.ndarray) -> None:
        for table in _tables(self.fits.weights):
            table[:] = 0
        if not self.family.is_steep:
            return
        sums, mean_target = self.design.plain.emptied(), float(np.median(self.mean_targets[is_open]))
        for block in self.read():
            sums.add(self.family.guess(block.target, block.row_weights(), mean_target).rows_of(block))
        self._step(sums, np.flatnonzero(is_open))

    def _penalties(self) -> np.ndarray:
        return self.l2 / 2 * (self.sizes**2).sum(axis=1) if self.l2 else np.zeros(self.count)

    def _expand(self, is_open: np.ndarray) -> tuple[GroupSums, np.ndarray]:
        """The sums of the working responses, and the mean losses."""
        sums, losses = self.design.plain.emptied(), np.zeros(self.count)
        for block in _rows_of(self.read, is_open):
            margins = self.fits.weights.margins(block)
            sums.add(self.family.working_response(block.target, margins, block.row_weights(), 1.0).rows_of(block))
            losses += _by_group(block, self.family.losses(block.target, margins, 1.0), self.count)
        return sums, losses / self.fits.weight

    def _step(self, sums: GroupSums, stepping: np.ndarray) -> None:
        for groups in batches(self.design, stepping):
            systems = Systems(self.design, sums, groups, self.l2)
            results.put_systems(self.fits, systems)
            self.sizes[groups] = systems.sizes()

    def _find_errors(self, is_fitted: np.ndarray) -> None:
        family, fits, sigmas = self.family, self.fits, np.ones(self.count)
        if family.has_dispersion:
            sums, pearson = self.design.plain.emptied(), np.zeros(self.count)
            for block in _rows_of(self.read, is_fitted):
                margins = fits.weights.margins(block)
                information = block.retarget(block.target, family.information(margins, block.row_weights()))
                sums.add(information)
                pearson += _by_group(information, (block.target / np.exp(margins) - 1) ** 2, self.count)  # log link
            sigmas = np.sqrt(np.where(fits.freedom > 0, pearson / fits.freedom, np.nan))
        else:
            sums, _ = self._expand(is_fitted)
        for groups in batches(self.design, np.flatnonzero(is_fitted)):
            fits.stderr[groups] = Systems(self.design, sums, groups, self.l2).errors(sigmas[groups])


def _tables(weights: Groupwise) -> list[np.ndarray]:
    return [weights.intercepts, weights.dense, weights.missing, weights.slot, weights.unseen]


def _solve_each(fits: GroupFits, design: Design, pooled: Solution, read: Read) -> None:
    """For fits whose steps need a median, a smoothing width or the lasso, which each group has to itself."""
    for group, rows in _gathered(design.plain, read):
        plain = design.alone(group)
        one_pass = _Streamed(read, len(design.plain), group, plain) if rows is None else PassInMemory(rows, plain)
        with suppress(StreamregError):  # it did not converge; a fault of the source is met again by the last pass
            results.put_solution(
                fits, design, group, passes.solve(pooled.family, plain, one_pass, pooled.l1, pooled.l2)
            )


def _gathered(plain: GroupSums, read: Read) -> Iterator[tuple[int, Block | None]]:
    """Each group with its rows, or None if they are too many to hold. A pass gathers as many groups as fit."""
    rows, most_rows = plain.rows[: len(plain)], _HELD_CELLS // (plain.width + plain.slot_columns + 3)
    is_large = rows > most_rows
    yield from ((group, None) for group in np.flatnonzero(is_large).tolist())
    is_small = ~is_large & (rows > 0)
    turns = np.cumsum(rows * is_small) // most_rows
    for turn in np.unique(turns[is_small]):
        held = joined(list(_rows_of(read, is_small & (turns == turn))))
        assert held.groups is not None
        order = np.argsort(held.groups, kind="stable")
        groups, starts = np.unique(held.groups[order], return_index=True)
        for group, own_rows in zip(groups.tolist(), np.split(order, starts[1:]), strict=True):
            yield group, replace(held.take(own_rows), groups=None)


class _Streamed:
    """Passes over the rows of one large group."""

    def __init__(self, read: Read, count: int, group: int, plain: Accumulator) -> None:
        self.read, self.is_chosen, self.plain = read, np.arange(count) == group, plain

    def __call__(self, reweigh: Reweigh) -> tuple[Accumulator, np.ndarray]:
        moments, figures = Accumulator(self.plain.intercept, self.plain.standardize), np.zeros(1)
        for block in _rows_of(self.read, self.is_chosen):
            rows, more = reweigh(block)
            moments.add(rows)
            figures = figures + more
        return moments.named(self.plain.terms), figures
