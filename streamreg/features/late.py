"""What the ways of holding rows until their labels come have in common."""

from typing import Protocol, Self

import numpy as np

from streamreg.core.block import Block
from streamreg.core.forecasts import Events
from streamreg.core.tally import Tally
from streamreg.features.parse import Parsed


class LateRows(Protocol):
    """Rows that have been predicted, and whose labels have not come."""

    def __len__(self) -> int: ...

    def join(self, block: Block, times: np.ndarray | None, parsed: Parsed, tally: Tally) -> Events:
        """What the block's records ask to have predicted and learned."""

    def remember(self, events: Events) -> None:
        """Store the forecasts of the rows that the last `join` held."""

    def flush(self, tally: Tally) -> Events | None:
        """The labels that the end of the input brings, if any."""

    def start_classes(self) -> None:
        """The first target has come, and is a class."""

    def swap_classes(self, has_learned: bool) -> None:
        """The other class is the positive one now. Forecasts lean to neither unless the model `has_learned`."""

    def without_past(self) -> Self:
        """A view for saving that tells nothing of the rows that wait no longer."""
