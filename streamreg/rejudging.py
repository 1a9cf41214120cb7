"""A feed must answer its first record at once, so its column types start as guesses from that record.

Its first pieces are kept, and the types are judged again as they come. If the judgement changes, the model
starts afresh and relearns them, and so ends as it would have from a file.
"""

import copy

from streamreg.features.kinds import UNKNOWN
from streamreg.features.schema import Schema
from streamreg.settings import Settings
from streamreg.sources.base import Batch, Piece

_PIECES, _ROWS = 256, 2000  # relearning more would keep a record waiting


class Probation:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.request = settings, settings.schema().first_request()
        self.pieces: list[Piece] = []
        self.batches: list[Batch] = []
        self.rows = 0

    @property
    def is_over(self) -> bool:
        return len(self.pieces) >= _PIECES or self.rows >= _ROWS

    def admit(self, piece: Piece) -> bool:
        """Keep a piece. Returns whether a judgement is due."""
        self.pieces.append(piece)
        if (batch := piece.read(self.request)) is not None and batch.rows:
            self.batches.append(batch)
            self.rows += batch.rows
        return len(self.batches) > 1 and (len(self.batches) <= 16 or len(self.batches) % 16 == 0 or self.is_over)

    def verdict(self, schema: Schema) -> Schema | None:
        """A schema to use instead of this one, if the rows so far call for it."""
        judged = self.settings.schema()
        judged.start(list(map(copy.copy, self.batches)), strict=False)
        return judged if any(_view(judged, name) != _view(schema, name) for name in _decided(schema)) else None


def _decided(schema: Schema) -> list[str]:
    return [*(name for name, kind in schema.kinds.items() if kind != UNKNOWN), *schema.left_out]


def _view(schema: Schema, name: str) -> tuple[object, ...]:
    return schema.kinds.get(name), name in schema.left_out, schema.meaningful.get(name)
