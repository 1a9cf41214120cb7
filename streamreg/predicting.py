"""`predict`: streamed, with one output row for each input row."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg import outputs
from streamreg.core.arrays import to_block
from streamreg.core.errors import StreamregError, shown, suggestion
from streamreg.core.linear import Linear
from streamreg.engine.scheduler import Scheduler
from streamreg.exact.solution import Solution
from streamreg.features.encoder import Encoder
from streamreg.features.parse import Parser
from streamreg.run import Run
from streamreg.settings import as_list
from streamreg.sources.base import Piece, Reading, Request, Source
from streamreg.sources.opening import leading, open_source
from streamreg.sources.position import Position


@dataclass
class _Predictor:
    parser: Parser
    encoder: Encoder
    linear: Linear
    spread: tuple[Solution, float] | None  # for intervals: the fit, and standard errors in half of one

    def __call__(self, piece: Piece, request: Request) -> tuple[dict[str, pa.Array], int] | None:
        if (batch := piece.read(request)) is None or not batch.rows:
            return None
        parsed = self.parser.parse(batch)
        block = self.encoder.encode(parsed, grow=False)
        values = {"prediction": self.linear.predict(block, self.encoder.schema.labels is not None)}
        if self.spread is not None:
            half = self.spread[1] * np.sqrt(self.spread[0].variance(block))
            values |= {"lower": values["prediction"] - half, "upper": values["prediction"] + half}
        columns = {name: outputs.floats(column, parsed.unreadable) for name, column in values.items()}
        return parsed.kept | columns, sum(parsed.tally.skipped.values())


def _spread(run: Run, weights: str | None, level: float) -> tuple[Solution, float]:
    reference = run.reference
    if weights == "online" or reference is None or reference.model != "linear" or reference.l1:
        raise StreamregError("prediction intervals need the reference of a least-squares or ridge fit")
    if reference._spread is None:  # a model file holds the moments, not the covariance
        size = run.settings.best_subset
        reference = run.moments.solve(l2=reference.l2) if size is None else run.moments.best_subset(size)
    return reference, reference.critical(level)


def _check_keys(source: Source, request: Request) -> None:
    """Records may lack a key here and there, but one that none of the leading ones has is an absent column."""
    batches = leading(source, replace(request, new_keys=True, numeric=frozenset()), False)
    names = {name for batch in batches for name in batch.columns}
    for name in request.columns if batches else ():
        if name not in names:
            raise StreamregError(f"{batches[0].name} has no column {shown(name)}; {suggestion(name, names)}")


def _answers(predictor: _Predictor, source: Source, reading: Reading) -> Iterator[tuple[dict[str, pa.Array], int]]:
    with Scheduler(reading.scheduler) as scheduler, closing(source):
        request = predictor.parser.schema.request(False, predictor.parser.keep)
        request = replace(request, remote=scheduler.remote)
        if source.rewindable and source.may_hold_records():
            _check_keys(source, request)
        calls = (None if piece is None else (None, (piece, request)) for piece in source.pieces(request, Position()))
        for _, answer in filter(None, scheduler.ordered(predictor, calls)):
            if answer is not None:
                yield answer


def predict(
    run: Run,
    given: Any,
    weights: str | None,
    interval: float | None,
    keep: Sequence[str],
    out: Any,
    overwrite: bool,
    na: Sequence[str],
    options: dict[str, Any],
) -> Any:
    schema, reading, keep = run.encoder.schema, Reading(**options), list(dict.fromkeys(as_list(keep)))
    if isinstance(given, np.ndarray):
        given = dict(zip(schema.features, to_block(given, width=len(schema.features)).dense, strict=True))
    source = open_source(given, reading)
    outputs.check({"--out": out}, source, overwrite)
    names = ["prediction"] + ["lower", "upper"] * (interval is not None)
    if clash := set(keep) & set(names):
        raise StreamregError(f"--keep {min(clash)} would clash with the output's own column; rename it in the input")
    spread = None if interval is None else _spread(run, weights, interval)
    feed = source.is_feed
    parser = Parser(
        schema.with_na(as_list(na)),
        feed if reading.on_error is None else reading.on_error == "skip",
        False,
        keep,
    )
    answers = _answers(
        _Predictor(parser, run.encoder, spread[0].linear if spread else run.linear(weights), spread),
        source,
        reading,
    )
    empty = dict.fromkeys(keep, pa.nulls(0, pa.string())) | dict.fromkeys(names, outputs.floats(np.empty(0)))
    if out is not None:
        return _write(answers, outputs.table(out, feed), empty)
    batches = [columns for columns, _ in answers] or [empty]
    if not keep and interval is None:
        return np.concatenate([columns["prediction"].to_numpy(zero_copy_only=False) for columns in batches])
    return pa.concat_tables(map(pa.table, batches), promote_options="permissive").to_pandas()


def _write(
    answers: Iterator[tuple[dict[str, pa.Array], int]], table: Any, empty: dict[str, pa.Array]
) -> dict[str, int]:
    counts = {"rows": 0, "unreadable": 0}
    try:
        for columns, unreadable in answers:
            table.add(columns)
            counts = {
                "rows": counts["rows"] + len(columns["prediction"]),
                "unreadable": counts["unreadable"] + unreadable,
            }
        if not counts["rows"]:
            table.add(empty)
        table.finish()
    except BaseException:
        table.abandon(False)
        raise
    return counts
