"""The one way from a piece of a source to a Block. Every verb takes it, so all treat a row alike."""

import enum
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streamreg.core.block import Block
from streamreg.features.encoder import Encoder
from streamreg.features.parse import Parsed, Parser
from streamreg.features.schema import Schema
from streamreg.sources.base import Batch, Piece, Request


class Purpose(enum.Enum):
    LEARN = enum.auto()  # rows that can be learned, from which the encoder learns columns and levels
    REVISIT = enum.auto()  # the same rows, for an encoder that stays as it is
    PREDICT = enum.auto()  # all rows, each in its place, without targets


class Chunk(NamedTuple):
    block: Block
    parsed: Parsed  # what came with its rows: counts, times, ids and kept columns


@dataclass
class Decoder:
    """`parse` needs no memory of earlier rows, so any worker can run it. `encode` takes its results in order."""

    schema: Schema
    purpose: Purpose
    skips_bad_rows: bool
    keep: tuple[str, ...] = ()  # columns to pass through
    request: Request = field(init=False)

    def __post_init__(self) -> None:
        self.request = self.schema.request(self.purpose is not Purpose.PREDICT, self.keep)

    def following(self, encoder: Encoder) -> "Decoder":
        """A decoder for all that the encoder has learned of the columns."""
        return self if encoder.schema is self.schema else replace(self, schema=encoder.schema)

    def parse(self, piece: Piece) -> Parsed | Batch | None:
        """A batch comes back unparsed if the schema must learn from it first: that has to happen in order."""
        batch = piece.read(self.request)
        if batch is None or not batch.rows:
            return None
        if self.purpose is Purpose.LEARN and self.schema.is_informative(batch):
            return batch
        return self._parse(batch, self.schema)

    def _parse(self, batch: Batch, schema: Schema) -> Parsed:
        return Parser(schema, self.skips_bad_rows, self.purpose is not Purpose.PREDICT, self.keep).parse(batch)

    def complete(self, result: Parsed | Batch | None, encoder: Encoder) -> Parsed | None:
        """Parse a batch that was handed back. The encoder is left as it is, so a bad row cannot harm it."""
        if not isinstance(result, Batch):
            return result
        schema = encoder.schema.observed(result)
        parsed = self._parse(result, schema)
        parsed.new_schema = schema
        return parsed

    def encode(self, parsed: Parsed, encoder: Encoder) -> Chunk:
        return Chunk(encoder.encode(parsed, grow=self.purpose is Purpose.LEARN), parsed)

    def decode(self, piece: Piece, encoder: Encoder) -> Chunk | None:
        """All the steps on one thread."""
        parsed = self.complete(self.following(encoder).parse(piece), encoder)
        return None if parsed is None else self.encode(parsed, encoder)
