"""The weights of a model of several classes."""

from dataclasses import dataclass

import numpy as np

from streamreg.core.block import Block
from streamreg.core.linear import Linear


@dataclass(frozen=True, eq=False)
class Classwise:
    """A linear model for each class, in order of arrival. A block's target is an index into them."""

    classes: list[Linear]

    def margins(self, block: Block) -> np.ndarray:
        """A row for each class."""
        return np.array([weights.margins(block) for weights in self.classes])
