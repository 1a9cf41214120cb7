"""Loading all that a feed's first record would otherwise have to wait for."""

import functools
from collections.abc import Iterator

from streamreg import starting
from streamreg.features.parse import Parser
from streamreg.learning import Learning, equip
from streamreg.monitor import drift
from streamreg.outputs import csv_lines
from streamreg.run import Run
from streamreg.settings import Settings
from streamreg.sources.base import Piece, Reading, Request, Source
from streamreg.sources.files.text import Text
from streamreg.sources.position import Position

_SAMPLES = (
    b'x,c,y,id\n1,"a",0,1\nNA,a,1,2\n3,b,1,3\n',
    b'{"x":1,"c":"a","y":0,"id":1}\n{"x":2,"c":"a","y":1,"id":2}\n',
    b'{"x":1,"c":"a","y":0,"id":1}\n\n{"x":2,"c":"a","y":1,"id":2}\n',
)


class _Sample(Source):
    def __init__(self, data: bytes) -> None:
        self.data = data

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        text = Text(iter([self.data]), Reading(), False, name="sample")
        return (item[0] for item in text.pieces(request, None) if item)


def warm_up(settings: Settings) -> None:
    _rehearse(settings.lr == "auto", settings.reference)


@functools.cache
def _rehearse(auto: bool, reference: bool) -> None:
    drift.detector()
    for data, model in zip(_SAMPLES, ("lms", "logistic", "lms"), strict=True):
        settings = Settings("fit", "y", model, lr="auto" if auto else 0.01, id="id", reference=reference)
        run = Run(settings, starting.first_look(settings.schema(), _Sample(data)))
        equip(run)
        learning, request = Learning(run, lambda alerts: None), run.encoder.schema.request(True)
        for piece in _Sample(data).pieces(request, Position()):
            if piece and (result := Parser(run.encoder.schema, True)(piece, request)):
                columns = learning.learn(run.encoder.complete(result, True), True)
                csv_lines(list((columns or {}).values()), ",")
        run.view()
        learning.close()
