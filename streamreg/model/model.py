"""All that a prediction needs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamreg.core.block import Block
from streamreg.core.linear import Linear
from streamreg.families import switch
from streamreg.families.base import Family
from streamreg.features.encoder import Encoder

WeightsSource = Literal["online", "reference"]


@dataclass(frozen=True, eq=False)
class Model:
    """How columns become terms, a family and weights. Nothing changes it: its encoder is only ever read."""

    encoder: Encoder
    family: Family
    weights: Linear
    source: WeightsSource

    def predict(self, block: Block) -> np.ndarray:
        return switch.predict(self.family, self.weights, block)
