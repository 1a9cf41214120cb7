"""Passes that sum over a source in parallel. Each task reads its own pieces, and only sums come back."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamreg import starting
from streamreg.core.block import Block
from streamreg.core.errors import StreamregError
from streamreg.core.tally import Tally
from streamreg.engine.scheduler import Scheduler
from streamreg.exact import folds
from streamreg.exact.moments import Moments, TooManyTerms
from streamreg.features.encoder import Encoder
from streamreg.features.parse import Parser
from streamreg.reporting import Pace
from streamreg.run import Run
from streamreg.sources.base import Piece, Request, Source
from streamreg.sources.position import Position

_TASK_BYTES, _TASK_PIECES = 24 << 20, 64
# Turns rows into the rows to accumulate, and into figures that add up over blocks.
Reweigh = Callable[[Block], tuple[Block, np.ndarray]]


@dataclass
class Sums:
    """Moments, one set for each fold, with the encoder that names their terms."""

    encoder: Encoder
    parts: list[Moments]
    tally: Tally = field(default_factory=Tally)

    def join(self, other: "Sums") -> None:
        """Add the other's rows, matching terms by name. It is changed too."""
        columns, slots = self.encoder.join(other.encoder, (self.tally.used, other.tally.used))
        for mine, theirs in zip(self.parts, other.parts, strict=True):
            with within_limit(self.encoder):
                mine.extend(len(self.encoder.dense), self.encoder.layout)
                theirs.extend(len(other.encoder.dense), other.encoder.layout)
                mine.absorb(theirs, columns, slots)
        self.tally.merge(other.tally)


@contextmanager
def within_limit(encoder: Encoder) -> Iterator[None]:
    """Name the column that took a design past the limit on terms."""
    try:
        yield
    except TooManyTerms as error:
        raise StreamregError(
            f"{error}, and {encoder.widest()}; leave some out with --drop, or use streamreg fit"
        ) from None


def _first_task(blank: Sums, pieces: list[tuple[Piece, int]], request: Request, skip: bool) -> Sums:
    sums = copy.deepcopy(blank)
    for piece, first in pieces:
        if result := Parser(sums.encoder.schema, skip)(piece, request):
            parsed = sums.encoder.complete(result, skip)
            request = request if parsed is result else sums.encoder.schema.request(True)
            block = sums.encoder.encode(parsed)
            sums.encoder.count(block)
            sums.tally.merge(parsed.tally)
            with within_limit(sums.encoder):
                if len(sums.parts) == 1:
                    sums.parts[0].add(block)
                    continue
                fold = folds.assign(first, parsed.tally.read)[slice(None) if parsed.rows is None else parsed.rows]
                for k, part in enumerate(sums.parts):
                    part.add(block.take(fold == k))
    return sums


def _later_task(
    encoder: Encoder, reweigh: Reweigh, pieces: list[tuple[Piece, int]], request: Request, skip: bool
) -> tuple[Moments, Any]:
    moments, figures = Moments(), 0.0
    for piece, _ in pieces:
        if (batch := piece.read(request)) is not None and batch.rows:
            block = encoder.encode(Parser(encoder.schema, skip).parse(batch), grow=False)
            if block.slots.min(initial=0) < 0:
                raise StreamregError(f"{batch.name} changed between two passes over it; solve a copy that stays still")
            block, more = reweigh(block)
            moments.add(block)
            figures = figures + more  # type: ignore[assignment]
    return moments, figures


class Passes:
    def __init__(self, source: Source, scheduler: Scheduler, skip: bool, progress: Any = None) -> None:
        self.source, self.scheduler, self.skip, self.progress = source, scheduler, skip, progress
        self.pace, self.count, self.rows = Pace(), 0, 0

    def _results(self, task: Any, shared: tuple, request: Request) -> Iterator[tuple[list[Piece], Any]]:
        request = replace(request, remote=self.scheduler.remote)
        self.count += 1

        def calls() -> Iterator[tuple[list[Piece], tuple]]:
            bundle: list[tuple[Piece, int]] = []
            rows, size, most = (
                0,
                0,
                _TASK_BYTES // 16,
            )  # small at first, so that a small source has several tasks
            for piece in filter(None, self.source.pieces(request, Position())):
                bundle.append((piece, rows))
                rows, size = rows + (piece.rows or 0), size + piece.size
                if size >= most or len(bundle) >= _TASK_PIECES:
                    yield [piece for piece, _ in bundle], (*shared, bundle, request, self.skip)
                    bundle, size, most = [], 0, min(2 * most, _TASK_BYTES)
            yield [piece for piece, _ in bundle], (*shared, bundle, request, self.skip)

        for pieces, result in filter(None, self.scheduler.ordered(task, calls())):
            for piece in pieces:
                self.pace.note(piece)
            yield pieces, result

    def _show(self, rows: int, tally: Tally) -> None:
        self.rows += rows
        if self.progress and self.progress.is_due():
            self.progress.show({"rows": tally.summary(), "epoch": self.count, **self.pace.figures(self.rows)})

    def first(self, run: Run, blanks: list[Moments], check: Callable[[Encoder], None]) -> list[Moments]:
        """Count the rows, meet the levels, and fill one accumulator or one for each fold."""
        blank = Sums(run.encoder, blanks)
        total = copy.deepcopy(blank)
        run.encoder, run.tally = total.encoder, total.tally
        request = replace(run.encoder.schema.request(True), counted=len(blanks) > 1)
        for pieces, sums in self._results(_first_task, (blank,), request):
            total.join(sums)
            for piece in pieces:
                starting.account(run, piece)
            check(run.encoder)
            self._show(sums.tally.read, run.tally)
        return total.parts

    def later(self, run: Run, reweigh: Reweigh) -> tuple[Moments, np.ndarray]:
        total, figures = Moments(run.encoder.schema.intercept, run.settings.standardize), np.zeros(1)
        total.extend(len(run.encoder.dense), run.encoder.layout)
        for _, (moments, more) in self._results(_later_task, (run.encoder, reweigh), run.encoder.schema.request(True)):
            total.absorb(moments, np.arange(moments.width))
            figures = figures + more
            self._show(int(moments.rows), run.tally)
        if total.rows != run.tally.used:
            raise StreamregError("the source has other rows than in the pass before; solve a copy that stays still")
        return total.named(run.encoder.terms()), figures
