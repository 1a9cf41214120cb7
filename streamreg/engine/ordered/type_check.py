"""A feed must answer its first record at once, so its column types start as guesses from that record.

Its first pieces are kept, and the types are inferred again as they come. If they change, the model starts
afresh and relearns those pieces, and so ends as it would have from a file.
"""

import copy

from streamreg.engine.settings import Settings
from streamreg.features.kinds import UNKNOWN
from streamreg.features.leading import settle
from streamreg.features.schema import Schema
from streamreg.sources.base import Batch, Piece
from streamreg.sources.long_text import shortened

_PIECES, _ROWS = 256, 2000  # relearning more would keep a record waiting
_CHECK_EVERY = 16  # batches, after each of the first so many


class TypeCheck:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.request = settings, settings.schema().first_request()
        self.pieces: list[Piece] = []
        self.batches: list[Batch] = []
        self.rows = 0

    @property
    def is_over(self) -> bool:
        return len(self.pieces) >= _PIECES or self.rows >= _ROWS

    @property
    def is_due(self) -> bool:
        count = len(self.batches)
        return count > 1 and (count <= _CHECK_EVERY or count % _CHECK_EVERY == 0 or self.is_over)

    def keep(self, piece: Piece) -> None:
        self.pieces.append(piece)
        if (batch := piece.read(self.request)) is not None and batch.rows:
            self.batches.append(shortened(batch, self.request))
            self.rows += batch.rows

    def better_schema(self, schema: Schema) -> Schema | None:
        """One to use instead of this, if the rows so far call for it."""
        inferred = self.settings.schema()
        settle(inferred, list(map(copy.copy, self.batches)), strict=False)
        schema.like_codes = inferred.like_codes  # only the summary reads it, so the workers are not disturbed
        decided = [name for name, kind in schema.kinds.items() if kind != UNKNOWN] + list(schema.left_out)
        differs = any(_type_of(inferred, name) != _type_of(schema, name) for name in decided)
        if schema.labels is not None and inferred.labels is not None:
            differs |= schema.labels.is_open != inferred.labels.is_open
        if schema.sparse or inferred.sparse:
            differs |= inferred.sparse != schema.sparse or inferred.kinds.keys() != schema.kinds.keys()
        return inferred if differs else None


def _type_of(schema: Schema, name: str) -> tuple[object, ...]:
    levels = schema.meaningful.get(name), schema.code_widths.get(name), name in schema.cased
    return schema.kinds.get(name), name in schema.left_out, levels
