"""The first look at a source, which `fit`, `solve` and `iter_rows` share."""

from collections.abc import Callable

from streamreg.core.errors import StreamregError, shown
from streamreg.features.encoder import Encoder
from streamreg.features.schema import Schema
from streamreg.monitor import words
from streamreg.run import Run
from streamreg.sources.base import Piece, Reading, Request, Source
from streamreg.sources.opening import leading
from streamreg.sources.position import Position


def skips(source: Source, reading: Reading) -> bool:
    """Whether a bad row is counted and passed over. By default that is so on a feed alone."""
    return source.live if reading.on_error is None else reading.on_error == "skip"


def first_look(schema: Schema, source: Source, stopped: Callable[[], bool] = bool) -> Encoder:
    batches = leading(source, schema.first_request(), schema.needs_rows, stopped)
    rows = sum(batch.rows for batch in batches)
    if not rows and not stopped():
        raise StreamregError(f"{source.name} has no rows; it needs a header and at least one row of data")
    schema.start(batches, strict=not source.is_feed)
    if schema.wants_time and not schema.time and not source.live:
        raise StreamregError("a window by duration needs a time column; name it with --time")
    labels = schema.labels
    if labels is not None and len(labels.names) < 2 and source.rewindable:
        # Which class is positive depends on both, and the first predictions must already be of that one.
        request = Request((schema.target,))
        for piece in source.pieces(request, Position()):
            if piece is not None and (batch := piece.read(request)) is not None:
                labels.meet(schema.coded(batch, schema.target).take(None).names, schema.target)
            if len(labels.names) == 2 or stopped():
                break
    return Encoder(schema)


def account(run: Run, piece: Piece) -> None:
    """Note what a piece tells beside its rows."""
    run.position.advance(piece.marks)
    run.read_as += [note for note in piece.notes if note not in run.read_as and len(run.read_as) < 20]
    for reason, rows in piece.lost.items():
        run.tally.read += rows
        run.tally.skip(reason, rows)


def check_used(run: Run) -> None:
    if not run.tally.used:
        examples = [example for found in run.tally.examples.values() for example in found]
        empty = [name for name, why in run.encoder.left_out().items() if why == "empty"]
        name = empty[0] if empty and "missing feature" in run.tally.skipped else run.encoder.schema.target
        hint = examples[0] if examples else f"check the column {shown(name)} and --missing"
        raise StreamregError(f"no row could be used ({words.rows_line(run.rows)}); {hint}")
