"""A learner's state: the arrays that the compiled step works on."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamreg.core.block import Block, address, aligned
from streamreg.core.checks import require, shaped
from streamreg.core.errors import StreamregError, check_penalty
from streamreg.core.forecasts import LateLabels
from streamreg.core.linear import Linear
from streamreg.core.simd import WIDTH
from streamreg.core.sparse import SparseRows
from streamreg.families.base import Family
from streamreg.families.quantile import Quantile
from streamreg.online import fields as f
from streamreg.online.pinball import gain_and_stretch
from streamreg.online.readout import read_auto, read_fixed
from streamreg.online.scaling import scale_sparse
from streamreg.online.step import run_auto, run_fixed


def check_options(lr: Any, l1: Any, l2: Any, batch_size: Any, delay: Any = None) -> None:
    if delay is not None and not (isinstance(delay, Integral) and int(delay) >= 0):
        raise StreamregError(f"delay must be a whole number of rows that is at least 0, not {delay!r}")
    if lr != "auto" and not (isinstance(lr, Real) and 0 < float(lr) < math.inf):
        raise StreamregError(f"lr must be 'auto' or a positive number, not {lr!r}")
    check_penalty(l1, l2)
    if not (isinstance(batch_size, Integral) and int(batch_size) >= 1):
        raise StreamregError(f"batch_size must be a whole number that is at least 1, not {batch_size!r}")
    if lr != "auto" and lr * l2 >= 1:
        raise StreamregError(f"lr × l2 is {lr * l2:g}, so the decay would diverge; lower lr, or use --lr auto")


class Weights:
    def __init__(
        self,
        family: Family,
        lr: float | str,
        l1: float,
        l2: float,
        batch_size: int,
        intercept: bool,
        standardize: bool,
        delay: int | None = None,
    ) -> None:
        check_options(lr, l1, l2, batch_size, delay)
        self.family, self.width = family, 0
        self.started: list[bool] = []  # for each categorical column, whether a level of it has been learned
        head = self.head = np.zeros(f.HEAD)
        rate = 0.0 if lr == "auto" else float(lr)
        scaled = standardize or not rate
        head[f.FAMILY], head[f.PARAMETER], head[f.HAS_RESIDUALS] = *family.key, family.has_residuals
        head[f.ROBUST_THRESHOLD], head[f.GAIN] = family.threshold, family.step_gain
        head[f.IS_LOG_LINK], head[f.STRETCH] = family.link == "log", 1
        if isinstance(family, Quantile):
            head[f.LOSS_GAIN], head[f.STRETCH] = gain_and_stretch(family.parameter)
        head[f.LR], head[f.BATCH], head[f.INTERCEPT] = rate, batch_size, bool(intercept)
        head[f.L1], head[f.L2], head[f.LOG_KEEP] = l1, l2, math.log1p(-rate * l2)
        head[f.SCALED], head[f.RAW_PENALTY] = scaled, scaled and not standardize
        head[f.RATE] = head[f.SLOT_RATE] = rate
        head[f.BIAS_RATE] = rate * bool(intercept)
        head[f.HORIZON] = delay or 0
        head[f.DAMPING : f.DAMPING + WIDTH] = head[f.MEAN_WEIGHT] = 1
        head[f.PATIENCE : f.PATIENCE + WIDTH] = np.where(np.arange(WIDTH) == f.WATCH, 4.0, np.inf)
        head[f.BLEND + f.BASE] = head[f.LASTING + f.BASE] = 1
        head[f.IS_AVERAGE + f.AVERAGE] = head[f.FRESH_SHARE] = 1
        self.columns = np.zeros((f.COLUMN_FIELDS, 0))
        self.dense = np.zeros((f.PLANES, 0, self.lanes))
        self.gaps, self.levels, self.typical = np.zeros((3, 0, self.record_size))
        self.units = np.zeros(0)  # of the slots that have values, as far as there are any; otherwise 0
        self.bind()

    @property
    def lanes(self) -> int:
        return 1 if self.head[f.LR] else WIDTH

    @property
    def record_size(self) -> int:
        head = self.head
        last_part = f.TERM_SNAPSHOT
        if head[f.BATCH] > 1:
            last_part = f.TERM_THRESHOLD_SERVED
        elif head[f.L1] or head[f.L2]:
            last_part = f.TERM_THRESHOLD if head[f.L1] else f.TERM_RATE
        return f.TERM_COUNTERS + (last_part + 1) * self.lanes

    @property
    def rows(self) -> int:
        return int(self.head[f.ROWS])

    def bind(self) -> None:
        """Check the arrays, take copies of them, and point the kernels at those."""
        padded = -(-self.width // WIDTH) * WIDTH
        require(self.width >= 0 and shaped(self.head, (f.HEAD,)) and self.head[f.BATCH] >= 1)
        require(shaped(self.columns, (f.COLUMN_FIELDS, padded)))
        require(shaped(self.dense, (f.PLANES, padded, self.lanes)))
        require(shaped(self.gaps, (self.width, self.record_size)))
        require(shaped(self.levels, (len(self.levels), self.record_size)))
        require(shaped(self.typical, (len(self.typical), self.record_size)))
        for name in "head", "columns", "dense":
            moved = aligned(*getattr(self, name).shape)
            moved[...] = getattr(self, name)
            setattr(self, name, moved)
        self.gaps, self.levels, self.typical = self.gaps.copy(), self.levels.copy(), self.typical.copy()
        self.units = self.units.copy()
        self._store = self.levels
        self.call = np.zeros(f.CALL, np.int64)
        tables = self.head, self.columns, self.dense, self.gaps, self.levels, self.typical
        self.call[: f.AT_SCRATCH] = list(map(address, tables))
        self.call[f.WIDTH_OF : f.ROW_COUNT] = self.width, padded, self.record_size, len(self.levels), len(self.typical)
        self._scratch = np.empty(0)
        self.run = run_fixed if self.head[f.LR] else run_auto

    def __getstate__(self) -> dict[str, Any]:
        """Without the addresses, which a copy must find anew."""
        names = "family", "width", "head", "columns", "dense", "gaps", "levels", "typical", "units"
        return {name: getattr(self, name) for name in names} | {"started": list(self.started)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"units": np.zeros(0)} | state)
        self.bind()

    def snapshot(self) -> dict[str, Any] | None:
        """A copy of the state for `restored`, unless there are too many levels to copy cheaply."""
        if self.levels.nbytes > 1 << 20:
            return None
        return {name: copy.copy(value) for name, value in self.__getstate__().items()}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Weights":
        weights = cls.__new__(cls)
        weights.__setstate__(state)
        return weights

    def forget_rows(self) -> None:
        """Clear the few values of single rows that the start needed."""
        head = self.head
        if self.rows >= 3:
            head[f.FIRST_TARGET] = head[f.SECOND_TARGET] = 0.0
        is_starting = head[f.IS_LOG_LINK] and not head[f.CURVATURE]
        if 0 < head[f.LARGEST_TARGET] < 1e300 and not is_starting:  # only its order of size matters
            head[f.LARGEST_TARGET] = 2.0 ** math.ceil(math.log2(head[f.LARGEST_TARGET]))
        is_settled = self.columns[f.TRIAL] == 0
        self.columns[f.LOW, is_settled] = self.columns[f.HIGH, is_settled] = 0.0

    def reserve(self, width: int, levels: int, slot_columns: int, zeroed: Sequence[int] = ()) -> None:
        """Make room for columns and levels that have just appeared."""
        if width > self.width:
            self._widen(width, zeroed)
        if levels > len(self.levels):
            if levels > len(self._store):
                self._store = np.zeros((levels + levels // 2, self.record_size))
                self._store[: len(self.levels)] = self.levels
            self.levels = self._store[:levels]
            self.call[f.AT_LEVELS], self.call[f.LEVEL_COUNT] = address(self.levels), levels
        if (needed := (f.TILE + 2) * (self.columns.shape[1] + WIDTH) + 2 * slot_columns + 1) > len(self._scratch):
            self._scratch = aligned(needed)
            self.call[f.AT_SCRATCH] = address(self._scratch)

    def reserve_typical(self, columns: int) -> None:
        """A fixed rate starts a new level from zero, as the textbook does, and a penalty makes zero the average."""
        head = self.head
        if columns > len(self.typical) and not (head[f.LR] or head[f.L1] or head[f.L2]):
            self.typical = np.pad(self.typical, [(0, columns - len(self.typical)), (0, 0)])
            self.call[f.AT_TYPICAL], self.call[f.TYPICAL_COUNT] = address(self.typical), columns

    def _widen(self, width: int, zeroed: Sequence[int]) -> None:
        new, head = slice(self.width, width), self.head
        more = -(-width // WIDTH) * WIDTH - self.columns.shape[1]
        columns = self.columns = np.pad(self.columns, [(0, 0), (0, more)])
        self.dense = np.pad(self.dense, [(0, 0), (0, more), (0, 0)])
        self.gaps = np.pad(self.gaps, [(0, width - self.width), (0, 0)])
        columns[f.INVERSE, new], columns[f.GATE, new], columns[f.BOUND, new] = 1, -1, f.MIN_BOUND
        columns[f.ABSENT, new] = head[f.ROWS] - head[f.REFRESHED]
        if self.width:  # a late column has shared in the penalty all along, like any other without values
            self.dense[f.KEEP : f.PULL + 1, new] = self.dense[f.KEEP : f.PULL + 1, :1]
            self.dense[f.THRESHOLD, new] = self.dense[f.THRESHOLD, :1]
            self.dense[f.THRESHOLD_SERVED, new] = self.dense[f.THRESHOLD_SERVED, :1]
        elif self.rows:
            head[f.NEXT_REFRESH] = 0
        for j in zeroed:
            if j >= self.width and self.rows:
                columns[[f.COUNT, f.ABSENT, f.GATE], j] = head[f.REFRESHED], 0, 0
        self.width, head[f.GATED] = width, 1
        self.bind()

    def learn(
        self,
        block: Block,
        watched: np.ndarray | None = None,
        ahead: np.ndarray | None = None,
        late: LateLabels | None = None,
    ) -> np.ndarray:
        """Predict each row and then learn it, if it has a target. Returns the predictions.

        `watched` is filled with those of the watch lane, or of a fixed rate again. `ahead` gets, for a sample of the
        rows, those of the lasting weights as they were some way back.
        """
        with self.pointed_at(block, watched, ahead, late) as out:
            self.run(self.call)
        if self.call[f.DIVERGED_AT] >= 0:
            raise self.diverged()
        return out

    @contextmanager
    def pointed_at(
        self, block: Block, watched: np.ndarray | None, ahead: np.ndarray | None, late: LateLabels | None
    ) -> Iterator[np.ndarray]:
        """Within this, `call` describes the block's rows. Gives the array for their predictions."""
        most_slots = len(block.slots) + (0 if block.sparse is None else block.sparse.longest)
        self.reserve(block.width, block.layout.slot_count, most_slots, block.layout.zeroed)
        require(block.width == self.width)
        self.reserve_typical(len(block.slots))
        out, slots = np.empty(len(block)), block.slots
        if len(slots) > sum(self.started):
            slots = self._from_first_level(block)
        sparse = None if block.sparse is None else self._scaled(block.sparse, block)
        self.call[f.ROW_COUNT :] = (
            *(len(block), address(block.addresses), block.stride),
            *(address(slots) if len(slots) else 0, len(slots)),
            *((0, 0, 0) if sparse is None else map(address, (sparse.starts, sparse.slots, sparse.values))),
            most_slots,
            *(address(block.target), address(block.weights), address(block.offsets)),
            *(address(out), address(watched), address(ahead)),
            *((0, 0, 0) if late is None else (address(late.forecasts), address(late.origins), late.first_row)),
            -1,
        )
        yield out

    def _scaled(self, sparse: SparseRows, block: Block) -> SparseRows:
        if not self.head[f.SCALED]:
            return sparse
        if len(self.units) < len(self.levels):
            self.units = np.pad(self.units, (0, len(self.levels) - len(self.units)))
        learned = np.isfinite(block.target) & (block.row_weights() > 0)
        return replace(sparse, values=scale_sparse(sparse.starts, sparse.slots, sparse.values, learned, self.units))

    def _from_first_level(self, block: Block) -> np.ndarray:
        """The slots, less the "missing" ones before a column's first level: until then it might not exist."""
        slots, learned = block.slots.copy(), np.isfinite(block.target)
        self.started += [False] * (len(slots) - len(self.started))
        for c, blank in enumerate(block.layout.blanks):
            if not self.started[c]:
                first = np.append((slots[c] != blank) & learned, True).argmax()
                slots[c, :first], self.started[c] = -1, bool(first < len(block))
        return slots

    def follows_order(self) -> bool:
        """Whether the predictions rest on the lanes that track drift, or a change has made it start again."""
        head = self.head
        steady_share = head[f.BLEND : f.BLEND + f.WATCH + 1].sum()
        return not head[f.LR] and (steady_share < 0.8 or head[f.FRESH_SHARE] < 1)

    def diverged(self) -> StreamregError:
        return StreamregError(
            f"the learner diverged at row {self.rows + 1:,} with lr={self.head[f.LR]:g}; "
            "use --lr auto (lr='auto'), or a smaller rate"
        )

    def close_batch(self) -> None:
        """Take the step of a mini-batch that the end of the data cut short."""
        head = self.head
        if not head[f.IN_BATCH]:
            return
        if head[f.LR]:  # its gradient was divided by the full batch size
            more, keep = head[f.BATCH] / head[f.IN_BATCH] - 1, math.exp(head[f.LOG_KEEP])
            head[f.BIAS] += more * (head[f.BIAS] - head[f.BIAS_SERVED])
            self.dense[f.VALUE] += more * (self.dense[f.VALUE] - keep * self.dense[f.VALUE_SERVED])
            value, before = f.TERM_COUNTERS + f.TERM_VALUE, f.TERM_COUNTERS + f.TERM_VALUE_SERVED
            for table in self.gaps, self.levels:
                used = table[:, f.SERVED_IN] == head[f.BATCHES] + 1
                table[used, value] += more * (table[used, value] - keep * table[used, before])
        head[f.IN_BATCH] = 0
        head[f.BATCHES] += 1

    def swap_classes(self) -> None:
        """Make it as if the other class had been the positive one from the start."""
        self.head[f.BIAS : f.BIAS_SNAPSHOT + WIDTH] *= -1
        self.head[[f.RESIDUAL, f.TRACKING_MIX + f.NEW_ERRORS, f.LASTING_MIX + f.NEW_ERRORS]] *= -1
        self.head[f.RUN_ERRORS : f.RUN_ERRORS + WIDTH] *= -1
        self.head[f.TARGET_SUM] = self.rows - self.head[f.TARGET_SUM]
        self.dense[[f.VALUE, f.VALUE_SERVED, f.WEIGHT_SNAPSHOT]] *= -1
        for table in self.gaps, self.levels, self.typical:
            for which in f.TERM_VALUE, f.TERM_VALUE_SERVED, f.TERM_SNAPSHOT:
                table[:, f.TERM_COUNTERS + which * self.lanes :][:, : self.lanes] *= -1

    def linear(
        self, slot_columns: int = 0, *, ended: bool = False, levels: int | None = None, tracking: bool = False
    ) -> Linear:
        """The lasting weights in the user's units, or with `tracking` those that predict the stream's next row.

        `ended` counts an open mini-batch in, and leaves it open. `levels` keeps to the first so many slots.
        """
        head = self.head
        if ended and head[f.IN_BATCH]:
            closed = copy.copy(self)
            closed.close_batch()
            return closed.linear(slot_columns, tracking=tracking)
        blend_at = f.LASTING
        if tracking:
            blend_at = f.BLEND_SERVED if head[f.IN_BATCH] else f.BLEND
        width, typical_count = self.width, len(self.typical)
        slot_count = len(self.levels) if levels is None else min(levels, len(self.levels))
        out = np.empty(1 + 2 * width + typical_count + slot_count)
        (read_fixed if head[f.LR] else read_auto)(self.call, blend_at, typical_count, out)
        intercept, dense, missing, typical, slots = np.split(out, np.cumsum([1, width, width, typical_count]))
        if tracking:
            intercept += head[f.CARRY] * head[f.RESIDUAL]
        unseen = np.zeros(max(slot_columns, typical_count))
        unseen[:typical_count] = typical
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.flatnonzero(self.units[:slot_count])
            slots[scaled] /= self.units[scaled]
            dense = dense * self.columns[f.INVERSE, :width]
            at_mean = dense * self.columns[f.MEAN, :width]
            return Linear(float(intercept[0] - at_mean.sum()), dense, missing + at_mean, slots, unseen)

    def clipped(self, block: Block) -> Block:
        """With the values as `auto` reads those of a stream."""
        if self.head[f.LR]:
            return block
        mean, bound, inverse = self.columns[[f.MEAN, f.BOUND, f.INVERSE], : self.width, None]
        values = np.array(block.dense).reshape(self.width, len(block))
        clipped = np.where(np.isfinite(values), values.clip(mean - bound / inverse, mean + bound / inverse), np.nan)
        return replace(block, dense=clipped)

    def unlearned_slots(self) -> np.ndarray:
        return np.flatnonzero(self.levels[:, f.SEEN] == 0)

    def scales(self) -> np.ndarray:
        """Each dense column's mean, standard deviation and recent mean; 0, 1 and 0 if it is not standardised."""
        mean, inverse, recent = self.columns[[f.CENTRE, f.INVERSE, f.RECENT], : self.width]
        return np.array([mean, 1 / inverse, recent])
