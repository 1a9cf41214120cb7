"""Loading all that a feed's first record would otherwise have to wait for."""

import functools
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from streamreg.core.forecasts import FIELDS, LateLabels
from streamreg.engine import summary, tables
from streamreg.engine.decoding import Purpose
from streamreg.engine.ordered.answers import answer_columns
from streamreg.engine.ordered.learning import Learning
from streamreg.engine.reader import Reader
from streamreg.engine.settings import Settings
from streamreg.engine.state import State
from streamreg.monitor.intervals import Intervals
from streamreg.sources.base import Piece, Reading, Request, Source
from streamreg.sources.files.text import Text
from streamreg.sources.position import Position

# Between them, they take each way through the readers: CSV, clean and unclean JSON, numbers and classes.
_SAMPLES = (
    b"x,c,y,id\n" + b'1,"a",0,1\nNA,a,1,2\n3,b,1,3\n' * 8,  # enough rows for the holdout to begin
    b'{"x":1,"c":"a","y":false,"id":1}\n{"x":2,"c":"a","y":true,"id":2}\n',
    b'{"x":1,"c":"a","y":0,"id":1}\n\n{"x":2,"c":"a","y":1,"id":2}\n',
)
_CLASSES = b"x,y,id\n" + b"1,a,1\n2,b,2\n3,c,3\n" * 8


class _Sample(Source):
    rewindable = False

    def __init__(self, data: bytes) -> None:
        self.data = data

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        text = Text(iter([self.data]), Reading(), True, name="sample")
        return (item[0] for item in text.pieces(request, None) if item)


def warm_up(settings: Settings) -> None:
    samples = (*_SAMPLES, _CLASSES) if settings.model == "softmax" else _SAMPLES
    _fit_samples(samples, settings.lr == "auto", settings.reference, settings.interval is not None)
    if settings.formula and settings.schema().pasts:
        _recall_sample()


@functools.cache
def _recall_sample() -> None:
    reader = Reader(_Sample(_SAMPLES[0]), Reading())
    encoder = reader.first_look(Settings("fit", formula="y ~ lag(y, 1)").schema())
    decoder = reader.decoder(encoder.schema, Purpose.LEARN)
    for piece in filter(None, reader.source.pieces(decoder.request, Position())):
        decoder.decode(piece, encoder)


@functools.cache
def _fit_samples(samples: tuple[bytes, ...], auto: bool, reference: bool, interval: bool) -> None:
    """On this thread: Dask's callbacks should see only the user's own tasks."""
    settings = Settings("fit", "y", lr="auto" if auto else 0.01, id="id", reference=reference)
    if interval:
        Intervals(0.9).add(np.empty(0), LateLabels(np.empty((0, FIELDS)), np.empty(0, np.intp)), 0)
    for data in samples:
        reader = Reader(_Sample(data), Reading(on_error="skip"))
        state = State.for_learning(settings, reader.first_look(settings.schema()))
        learning, decoder = Learning(state, lambda alerts: None), reader.decoder(state.encoder.schema, Purpose.LEARN)
        with closing(learning.sums):
            for piece in filter(None, reader.source.pieces(decoder.request, Position())):
                parsed = decoder.complete(decoder.parse(piece), state.encoder)
                columns = answer_columns(learning.learn(piece, parsed, decoder), state)
                tables.csv_lines(list(columns.values()), ",")
        summary.view(state, state.solved())
