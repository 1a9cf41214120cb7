"""The one way from a piece of a source to a Block. Every verb takes it, so all treat a row alike."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.tally import Tally
from streamreg.features import sentinels
from streamreg.features.encoder import Encoder
from streamreg.features.parse import Parsed, Parser
from streamreg.features.schema import Schema
from streamreg.features.screen import Screen
from streamreg.features.unknowns import Unknowns, count_unknowns
from streamreg.sources.base import Batch, Piece, Request, folded

_UNUSABLE_BY_ANOTHER = "unusable by another model"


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
    codes: sentinels.Policy | None = None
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
        return self.parse_batch(batch)

    def parse_batch(self, batch: Batch) -> Parsed | Batch:
        if self.purpose is Purpose.LEARN and self.schema.is_informative(batch):
            return batch
        return self._parse(batch, self.schema)

    def _parse(self, batch: Batch, schema: Schema) -> Parsed:
        learning = self.purpose is not Purpose.PREDICT
        return Parser(schema, self.skips_bad_rows, learning, self.keep, self.codes).parse(batch)

    def complete(self, result: Parsed | Batch | None, encoder: Encoder) -> Parsed | None:
        """Parse a batch that was handed back. The encoder is left as it is, so a bad row cannot harm it."""
        schema = encoder.schema.observed(result) if isinstance(result, Batch) else None
        parsed = self._parse(result, schema or encoder.schema) if isinstance(result, Batch) else result
        if parsed is not None:
            parsed = self._screened(parsed, schema or encoder.schema, encoder.screen)
            parsed.new_schema = schema
        return parsed

    def _screened(self, parsed: Parsed, schema: Schema, screen: Screen) -> Parsed:
        """A feed's codes are judged by the values before them. A batch that has some is parsed again."""
        if parsed.unscreened is None or self.codes is None:
            return parsed
        batch, numbers = parsed.unscreened
        screen, found = screen.after(numbers, self.codes.real)
        if found:
            parsed = replace(self, codes=self.codes._replace(found=found))._parse(batch, schema)
        parsed.unscreened, parsed.screen = None, screen
        return parsed

    def encode(self, parsed: Parsed, encoder: Encoder) -> Chunk:
        return Chunk(encoder.encode(parsed, grow=self.purpose is Purpose.LEARN), parsed)

    def decode(self, piece: Piece, encoder: Encoder) -> Chunk | None:
        """All the steps on one thread."""
        parsed = self.complete(self.following(encoder).parse(piece), encoder)
        return None if parsed is None else self.encode(parsed, encoder)

    def decode_to_predict(self, piece: Piece, encoder: Encoder) -> tuple[Chunk, Unknowns] | None:
        """`decode` for a fixed model, with what it does not know of the rows that get an answer."""
        batch = piece.read(self.request)
        if batch is None or not batch.rows:
            return None
        block, parsed = chunk = self.encode(self._parse(batch, self.schema), encoder)
        answered = None if parsed.unreadable is None else ~parsed.unreadable
        return chunk, count_unknowns(encoder, batch, parsed, block, answered)


class JointChunk(NamedTuple):
    blocks: list[Block]  # the same rows, for each model
    tally: Tally
    unknowns: list[Unknowns]  # for each model


@dataclass
class JointDecoder:
    """Reads a piece once for several fixed models, and keeps the rows that all of them could have learned."""

    schemas: list[Schema]
    skips_bad_rows: bool
    request: Request = field(init=False)

    def __post_init__(self) -> None:
        requests = [schema.request(learning=True) for schema in self.schemas]
        columns = tuple(dict.fromkeys(name for request in requests for name in request.columns))
        # A column that any model takes as it is spelt must not be parsed by the source.
        verbatim = {folded(name) for request in requests for name in request.columns if name not in request.numeric}
        numeric = frozenset(name for name in columns if folded(name) not in verbatim)
        ignored = frozenset.intersection(*(request.ignored for request in requests)) - set(map(folded, columns))
        packs = any(request.packs for request in requests)
        self.request = Request(
            columns, numeric, others=packs, new_keys=packs, packs=packs, ignored=ignored, na=requests[0].na
        )

    def decode(self, piece: Piece, encoders: Sequence[Encoder]) -> JointChunk | None:
        batch = piece.read(self.request)
        if batch is None or not batch.rows:
            return None
        parses = [Parser(schema, self.skips_bad_rows).parse(batch) for schema in self.schemas]
        blocks = [encoder.encode(parsed, grow=False) for encoder, parsed in zip(encoders, parses, strict=True)]
        tally = parses[0].tally
        if len(parses) == 1:
            return JointChunk(blocks, tally, [count_unknowns(encoders[0], batch, parses[0], blocks[0])])
        masks = [_used_rows(parsed) for parsed in parses]
        shared = np.logical_and.reduce(masks)
        tally.skip(_UNUSABLE_BY_ANOTHER, tally.used - int(shared.sum()))
        if examples := _further_examples(parses):
            tally.examples[_UNUSABLE_BY_ANOTHER] = examples
        unknowns = []
        for index, mask in enumerate(masks):
            unknowns.append(count_unknowns(encoders[index], batch, parses[index], blocks[index], shared[mask]))
            if not np.array_equal(mask, shared):
                blocks[index] = blocks[index].take(shared[mask])
        return JointChunk(blocks, tally, unknowns)


def _further_examples(parses: list[Parsed]) -> list[str]:
    """Of the bad rows that only the later models met."""
    own, *others = [[example for found in parsed.tally.examples.values() for example in found] for parsed in parses]
    return list(dict.fromkeys(example for examples in others for example in examples if example not in own))


def _used_rows(parsed: Parsed) -> np.ndarray:
    """A mask of the batch's rows."""
    mask = np.zeros(parsed.tally.read, bool)
    mask[slice(None) if parsed.rows is None else parsed.rows] = True
    return mask
