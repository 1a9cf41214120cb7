"""Tables to Blocks, for a learner that has left its run."""

from dataclasses import dataclass

from streamreg.api.keywords import SourceLike, reader_from
from streamreg.core.block import Block
from streamreg.engine.decoding import Purpose
from streamreg.features.encoder import Encoder


@dataclass(frozen=True)
class TableEncoder:
    """It holds the levels and the formula, so they go wherever the learner is pickled to."""

    encoder: Encoder

    def __call__(self, table: SourceLike) -> list[Block]:
        with reader_from({"source": table}) as reader:
            return [block for block, _ in reader.chunks(self.encoder, Purpose.PREDICT)]
