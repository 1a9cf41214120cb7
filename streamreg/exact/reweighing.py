"""What the fits know of a pass over the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamreg.core.block import Block
from streamreg.exact.accumulator import Accumulator

# Turns rows into the rows to accumulate, and into figures that add up over blocks.
Reweigh = Callable[[Block], tuple[Block, np.ndarray]]
# Makes one pass. It gives the moments of the reweighed rows, and the sum of their figures.
Pass = Callable[[Reweigh], tuple[Accumulator, np.ndarray]]


@dataclass
class PassInMemory:
    """Over rows that stand for all those of `plain`."""

    rows: Block
    plain: Accumulator

    def __call__(self, reweigh: Reweigh) -> tuple[Accumulator, np.ndarray]:
        block, figures = reweigh(self.rows)
        moments = Accumulator(self.plain.intercept, self.plain.standardize)
        moments.add(block)
        moments.rows = self.plain.rows
        return moments.named(self.plain.terms), figures


@dataclass
class WithFigures:
    """Gathers further figures on the way, after those of `reweigh`."""

    reweigh: Reweigh
    gather: Callable[[Block], np.ndarray]

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        rows, figures = self.reweigh(block)
        return rows, np.concatenate([figures, self.gather(block)])
