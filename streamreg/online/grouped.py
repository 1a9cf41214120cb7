"""The learners of `--by`: one for each group, and a pooled one, which predicts until a group's own is better."""

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.forecasts import LateLabels
from streamreg.core.grouping import by_group
from streamreg.core.groupwise import Groupwise
from streamreg.core.growing import with_rows
from streamreg.core.linear import Linear
from streamreg.core.readings import Readings
from streamreg.online import fields as f
from streamreg.online import group_step as g
from streamreg.online.slabs import Slabs
from streamreg.online.weights import Weights

_ROWS_FOR_A_THREAD = 4096
_OF_THE_POOLED = frozenset(["family", "rows", "width", "levels", "scales", "unlearned_slots", "linear"])


def _shares(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows by group, in so many parts of about one size. No group is in two."""
    order, ends = by_group(groups)
    return np.split(order, ends[ends.searchsorted(np.arange(1, count) * len(order) // count)])


def _unread(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The places and values of no readings."""
    return np.full(len(block), -1), np.empty((0, 0, 0))


class GroupedWeights:
    """It has the methods of `Weights`. Those that read one learner read the pooled one."""

    def __init__(self, blank: Weights) -> None:
        self.pooled, self.members = blank, Slabs(copy.copy(blank))
        self.members.blank.head[f.IS_SPARING] = 1
        self._guides: list[Weights] = []  # one for each thread. They learn nothing, and only describe blocks.
        self.contests = np.zeros((0, g.FIELDS))  # with spare rows
        self.run = np.zeros(3, np.int64)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_POOLED:
            return getattr(self.pooled, name)
        raise AttributeError(name)

    def reserve(self, groups: int, zeroed: list[int]) -> None:
        self.members.reserve(groups, self.pooled, zeroed)
        self.contests = with_rows(self.contests, groups)

    def learn_own(
        self, block: Block, late: LateLabels | None = None, readings: Readings | None = None, threads: int = 1
    ) -> np.ndarray:
        """Run each row on its group's learner. Returns a row of results for each, which `learn` takes.

        They need nothing of the pooled learner. So each group runs all its rows of a block together, while its
        learner is in cache, however often the pooled one pauses for a report.
        """
        assert block.groups is not None
        self.pooled.reserve(block.width, block.layout.slot_count, 0, block.layout.zeroed)
        self.pooled.reserve_typical(len(block.slots))
        self.reserve(int(block.groups.max(initial=-1)) + 1, block.layout.zeroed)
        groups, own = block.groups, np.full((len(block), 3), np.nan)
        places, values = _unread(block) if readings is None else (readings.places, readings.values)
        shares = _shares(groups, min(threads, len(block) // _ROWS_FOR_A_THREAD + 1))
        self._guides += [copy.copy(self.members.blank) for _ in shares[len(self._guides) :]]

        def run(guide: Weights, order: np.ndarray) -> int:
            guide.started = list(self.pooled.started)
            with guide.pointed_at(block, None, own, late):
                g.run_members(guide.call, self.members.calls, groups, order, fc.OWN, own, places, values)
            return int(guide.call[f.DIVERGED_AT])

        with ThreadPoolExecutor(len(shares)) as pool:
            others = pool.map(run, self._guides[1:], shares[1:])
            diverged_at = max([run(self._guides[0], shares[0]), *others])
        if diverged_at >= 0:
            raise StreamregError(f"in one group of --by, {self.members.member(int(groups[diverged_at])).diverged()}")
        return own

    def learn(
        self,
        block: Block,
        watched: np.ndarray | None = None,
        ahead: np.ndarray | None = None,
        late: LateLabels | None = None,
        own: np.ndarray | None = None,
    ) -> np.ndarray:
        """As `Weights.learn`, for rows that have their `own` results already, or else for new ones.

        `watched` is of each row's own group, and a late label gets the prediction that its row was given.
        """
        own = self.learn_own(block, late) if own is None else own
        pooled_watched = np.empty(len(block))
        with self.pooled.pointed_at(block, pooled_watched, ahead, late) as predictions:
            rows = self.pooled.call
            if late is None:
                self.pooled.run(rows)
            else:  # its forecasts are a section of a wider table
                results, members = np.empty_like(own), np.zeros(len(block), np.int32)
                g.run_members(rows, rows[None], members, np.arange(len(block)), fc.POOLED, results, *_unread(block))
                predictions[:], pooled_watched[:] = results[:, g.PREDICTED], results[:, g.WATCHED]
                if ahead is not None:
                    ahead[:] = results[:, g.AHEAD]
            if rows[f.DIVERGED_AT] >= 0:
                raise self.pooled.diverged()
            g.choose(rows, self.pooled.family.key, block.groups, own, self.contests, self.run, predictions)
        if watched is not None:
            watched[:] = own[:, g.WATCHED]
        return predictions

    def groupwise(self, pooled: Linear, groups: int, slot_columns: np.ndarray, ended: bool) -> Groupwise:
        """The lasting weights of so many groups. `slot_columns` has the categorical column of each slot."""
        members, width, typical_count = self.members, self.pooled.width, len(self.pooled.typical)
        weights = Groupwise.like(pooled, groups)
        won = self.contests[: len(members), [g.STREAM + g.IS_WON, g.LASTING + g.IS_WON, g.HAD_RUN]]
        weights.own[: len(members)] = won.any(axis=1)
        for numbers, slab in members:
            out = np.empty((len(slab.head), 1 + 2 * width + typical_count + members.level_count))
            g.read_members(members.calls[numbers], typical_count, out)
            intercepts, dense, missing, typical, slots = np.split(out, np.cumsum([1, width, width, typical_count]), 1)
            with np.errstate(over="ignore", invalid="ignore"):
                dense = dense * slab.columns[:, f.INVERSE, :width]
                at_mean = dense * slab.columns[:, f.MEAN, :width]
                weights.intercepts[numbers] = intercepts[:, 0] - at_mean.sum(axis=1)
                weights.dense[numbers], weights.missing[numbers] = dense, missing + at_mean
            weights.slot[numbers], weights.unseen[numbers, :typical_count] = slots, typical
            if ended:
                for number in (numbers.start + np.flatnonzero(slab.head[:, f.IN_BATCH])).tolist():
                    weights.put(number, members.member(number).linear(len(pooled.unseen), ended=True))
            if typical_count:  # a level that a group has not met counts as its average one
                averages = weights.unseen[numbers][:, slot_columns[: members.level_count]]
                np.copyto(weights.slot[numbers], averages, where=slab.levels[:, :, f.SEEN] == 0)
        for number in np.flatnonzero(members.heads(f.ROWS) == 0).tolist():  # their rows all wait for labels
            weights.put(number, pooled)
        return weights

    def snapshot(self) -> None:
        """They are too many to copy."""

    def close_batch(self) -> None:
        self.pooled.close_batch()
        self.members.apply(Weights.close_batch, np.flatnonzero(self.members.heads(f.IN_BATCH)))

    def swap_classes(self) -> None:
        self.pooled.swap_classes()
        self.members.apply(Weights.swap_classes, np.flatnonzero(self.members.heads(f.ROWS)))

    def __copy__(self) -> "GroupedWeights":
        """For saving. The groups' learners are too many to copy, so it shares them."""
        shared = GroupedWeights.__new__(GroupedWeights)
        vars(shared).update(vars(self), pooled=copy.copy(self.pooled))
        return shared

    def forget_rows(self) -> None:
        """Of the shared learners, it clears only values that no step will read again."""
        self.pooled.forget_rows()
        for _, slab in self.members:
            slab.head[slab.head[:, f.ROWS] >= 3, f.FIRST_TARGET : f.SECOND_TARGET + 1] = 0.0
            for field in f.LOW, f.HIGH:
                slab.columns[:, field][slab.columns[:, f.TRIAL] == 0] = 0.0
