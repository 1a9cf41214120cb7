"""All that a prediction needs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamreg.core.block import Block
from streamreg.core.classwise import Classes, Classwise
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.families import softmax, switch
from streamreg.families.base import Family
from streamreg.features.encoder import Encoder

WeightsSource = Literal["online", "reference"]


@dataclass(frozen=True, eq=False)
class Model:
    """How columns become terms, a family and weights. Nothing changes it: its encoder is only ever read."""

    encoder: Encoder
    family: Family
    weights: Linear | Classwise | Groupwise
    source: WeightsSource

    @property
    def classes(self) -> Classes | None:
        """If it has weights for each of several."""
        labels = self.encoder.schema.labels
        return labels.classes() if labels is not None and labels.is_multiclass else None

    def predict(self, block: Block) -> np.ndarray:
        """A value for each row, or for several classes a row of probabilities for each."""
        if isinstance(self.weights, Classwise):
            return softmax.probabilities(self.weights.margins(block))
        return switch.predict(self.family, self.weights, block)
