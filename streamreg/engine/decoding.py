"""The one way from a piece of a source to a Block. Every verb takes it, so all treat a row alike."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamreg.core.block import Block
from streamreg.core.tally import Tally
from streamreg.engine.recalling import recalled_for
from streamreg.features import inference, sentinels
from streamreg.features.encoder import Encoder
from streamreg.features.history import History
from streamreg.features.lending import Recalled
from streamreg.features.parse import Parsed, Parser
from streamreg.features.schema import Schema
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
    with_target: bool = False  # whether rows to predict have targets, for `lag` and `trailing`
    request: Request = field(init=False)

    def __post_init__(self) -> None:
        self.request = self.schema.request(self.purpose is not Purpose.PREDICT, self.keep, self.with_target)

    @property
    def parsers(self) -> list[Parser]:
        return [self._parser(self.schema)]

    def following(self, encoder: Encoder) -> "Decoder":
        """A decoder for all that the encoder has learned of the columns."""
        return self if encoder.schema is self.schema else replace(self, schema=encoder.schema)

    def parse(self, piece: Piece) -> Parsed | Batch | None:
        """A batch comes back unparsed if the schema must learn from it first: that has to happen in order."""
        batch = piece.read(self.request)
        if batch is None or not batch.rows:
            return None
        return self.parse_batch(batch, recalled_for(piece))

    def parse_batch(self, batch: Batch, recalled: Recalled | None = None) -> Parsed | Batch:
        if self.purpose is Purpose.LEARN and inference.is_informative(self.schema, batch):
            return batch
        return self._parser(self.schema).parse(batch, recalled)

    def _parser(self, schema: Schema) -> Parser:
        return Parser(schema, self.skips_bad_rows, self.purpose is not Purpose.PREDICT, self.keep, self.codes)

    def complete(
        self, result: Parsed | Batch | None, encoder: Encoder, history: History | None = None
    ) -> Parsed | None:
        """The steps that depend on earlier rows. A bad row stops them before it can harm the encoder.

        Only the `history` changes, which by default is the encoder's.
        """
        if result is None:
            return None
        new_schema = inference.observed(encoder.schema, result) if isinstance(result, Batch) else None
        parser, screen = self._parser(new_schema or encoder.schema), None
        parsed = parser.parse(result) if isinstance(result, Batch) else result
        if parsed.unscreened is not None and self.codes is not None:  # a feed's codes are judged by the values before
            batch, numbers = parsed.unscreened
            screen, found = encoder.screen.after(numbers, self.codes.real)
            if found:
                parser.codes = self.codes._replace(found=found)
                parsed = parser.parse(batch)
        if parsed.lent is not None:
            history = history or encoder.history
            assert history is not None
            parsed = parser.parse(parsed.lent.batch, history.advance(parsed.lent))
        parsed.unscreened, parsed.screen, parsed.new_schema = None, screen, new_schema
        return parsed

    def encode(self, parsed: Parsed, encoder: Encoder) -> Chunk:
        return Chunk(encoder.encode(parsed, grow=self.purpose is Purpose.LEARN), parsed)

    def decode(self, piece: Piece, encoder: Encoder) -> Chunk | None:
        """All the steps on one thread."""
        result = self.following(encoder).parse(piece)
        if isinstance(result, Batch) and (recalled := recalled_for(piece)) is not None:
            schema = inference.observed(encoder.schema, result)
            return self.encode(replace(self._parser(schema).parse(result, recalled), new_schema=schema), encoder)
        parsed = self.complete(result, encoder)
        return None if parsed is None else self.encode(parsed, encoder)

    def decode_to_predict(self, piece: Piece, encoder: Encoder) -> tuple[Chunk, Unknowns] | None:
        """`decode` for a fixed model, with what it does not know of the rows that get an answer."""
        batch = piece.read(self.request)
        if batch is None or not batch.rows:
            return None
        block, parsed = chunk = self.encode(self._parser(self.schema).parse(batch, recalled_for(piece)), encoder)
        answered = None if parsed.unreadable is None else ~parsed.unreadable
        unknowns = count_unknowns(encoder, batch, parsed, block, answered)
        if (recalled := recalled_for(piece)) is not None:
            unknowns.count_missing_lags(self.schema, recalled, answered)
        return chunk, unknowns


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

    @property
    def parsers(self) -> list[Parser]:
        return [Parser(schema, self.skips_bad_rows) for schema in self.schemas]

    def decode(self, piece: Piece, encoders: Sequence[Encoder]) -> JointChunk | None:
        batch = piece.read(self.request)
        if batch is None or not batch.rows:
            return None
        parses = [parser.parse(batch, recalled_for(piece, model)) for model, parser in enumerate(self.parsers)]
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
