"""The objective of one block of a one-pass fit: the real loss of its rows, and a quadratic for all earlier ones."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.linear import Linear
from streamreg.exact import newton
from streamreg.exact.accumulator import Accumulator
from streamreg.families.base import Family, WorkingResponse


class ExpandedRows(NamedTuple):
    margins: np.ndarray
    working: WorkingResponse


@dataclass(kw_only=True)
class BlockExpansion(newton.Expansion):
    """With what the reference keeps, if this expansion is the block's last."""

    loss_offset: float
    scale_sums: np.ndarray
    rows: ExpandedRows | None


@dataclass
class BlockObjective:
    family: Family
    block: Block | None
    weight: float  # of all rows, the block's too
    curvature: Accumulator  # this and the next two are of the earlier rows, as `Reference` has them
    loss_offset: float
    scale_sums: np.ndarray
    mean_target: float

    def expand(self, model: Linear, width: float = 1.0) -> BlockExpansion:
        """A kinked loss is smoothed to this `width`."""
        family, block, moments = self.family, self.block, self.curvature.copy()
        loss, loss_offset, scale_sums, rows = self.loss_offset, self.loss_offset, self.scale_sums, None
        if moments.weight and not family.is_robust:
            loss += moments.mse(model)[0] * moments.weight / 2
        if block is not None:
            margins, weights = model.margins(block), block.row_weights()
            if family.is_robust:
                scale_sums = scale_sums + self._scale_sums_of(np.abs(block.target - margins), weights)
            working = family.working_response(block.target, margins, weights, self._scale(scale_sums, width))
            moments.add(working.rows_of(block))
            loss += working.loss
            loss_offset += working.loss - working.quadratic
            if family.is_kinked:  # the smoothing is no part of the loss that is reported
                loss_offset += float(weights @ family.losses(block.target, margins, width)) - working.loss
            rows = ExpandedRows(margins, working)
        scale = self._scale(scale_sums, width)
        return BlockExpansion(
            moments,
            None if family.is_robust else loss,
            scale,
            unit=self._unit(scale, loss),
            loss_offset=loss_offset,
            scale_sums=scale_sums,
            rows=rows,
        )

    def without(self, rows: np.ndarray) -> "BlockObjective":
        """Less the rows of this mask."""
        assert self.block is not None
        return replace(self, block=self.block.take(~rows))

    def _scale(self, scale_sums: np.ndarray, width: float) -> float:
        return float(scale_sums[0]) / self.weight if self.family.is_robust else width

    def _unit(self, scale: float, loss: float) -> float:
        if self.family.is_robust:
            return scale * scale
        return scale if self.family.is_kinked else self.family.loss_unit(self.mean_target, loss / self.weight)

    def _scale_sums_of(self, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of a block whose residuals have these sizes."""
        scale_sum = np.median(sizes) / newton.NORMAL_MAD * weights.sum()
        bound = self.family.threshold * (self.scale_sums[0] + scale_sum) / self.weight
        return np.array([scale_sum, *newton.clipped_sums(sizes, weights, bound)])
