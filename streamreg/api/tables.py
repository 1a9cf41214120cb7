"""Tables to Blocks, for a learner that has left its run."""

from dataclasses import dataclass

import numpy as np

from streamreg.api.keywords import SourceLike, reader_from
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.engine.decoding import Purpose
from streamreg.features.encoder import Encoder


@dataclass(frozen=True)
class TableEncoder:
    """It holds the levels and the formula, so they go wherever the learner is pickled to."""

    encoder: Encoder

    def __call__(self, table: SourceLike) -> list[Block]:
        if isinstance(table, np.ndarray):
            raise StreamregError("this learner has a run's levels or formula; give a table with the run's columns")
        with reader_from({"source": table}) as reader:
            return [block for block, _ in reader.chunks(self.encoder, Purpose.PREDICT)]
