"""The errors of a run with groups on later rows, each in units of its group's usual error."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from streamreg.core.block import Block
from streamreg.monitor import drift
from streamreg.monitor.groups import GroupMonitor
from streamreg.monitor.holdout import LATEST_ROWS, Holdout

_FEWEST_ROWS, _FEWEST_TICKS = 10, 2  # the first tick has the errors of a learner that knew nothing
_MEAN_OF_NORMAL = math.sqrt(2 / math.pi)  # absolute error, in standard deviations


@dataclass
class GroupHoldout(Holdout):
    groups: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # of the latest judged rows

    def _judge(self, block: Block, judged: np.ndarray, online: np.ndarray) -> np.ndarray:
        assert block.groups is not None
        self.groups = np.append(self.groups, block.groups[judged])[-LATEST_ROWS:]
        return super()._judge(block, judged, online)

    def in_units(self, usual_errors: np.ndarray) -> Holdout:
        """A copy whose errors are divided by those of their groups."""
        scaled = replace(self)
        scaled.set_latest(self.latest() / usual_errors[self.groups[len(self.groups) - self.latest().shape[1] :]])
        return scaled


def usual_errors(monitor: GroupMonitor, groups: int, pooled_mse: float) -> np.ndarray:
    """Each group's mean absolute error, and last that of an unseen one. A young group's is from its loss."""
    rows, losses = monitor.losses(groups + 1)
    errors = _MEAN_OF_NORMAL * np.sqrt(np.where(rows >= _FEWEST_ROWS, losses, pooled_mse))
    settled = np.flatnonzero(monitor.states[:groups, drift.TICKS] >= _FEWEST_TICKS)
    errors[settled] = monitor.states[settled, drift.LEVEL]
    return np.maximum(errors, 1e-150)
