"""What later records show of the first ones: that a number was a code, or that a row was an early label.

A source that can be read again is looked through beforehand. A feed's first pieces are kept, and learned again.
"""

from collections.abc import Callable
from contextlib import closing, suppress

from streamreg.core.errors import StreamregError
from streamreg.core.tally import Tally
from streamreg.engine.decoding import Purpose
from streamreg.engine.reader import Reader
from streamreg.engine.state import State
from streamreg.features.encoder import Encoder
from streamreg.features.strays import Strays
from streamreg.features.waiting import Waiting
from streamreg.sources.base import Piece

_FIRST_ROWS = 2000  # that are kept whatever they hold


class Hindsight:
    """Keeps a feed's pieces from its start, for as long as some of their records are in doubt."""

    def __init__(self, state: State) -> None:
        self.schema = state.encoder.schema  # from the same start, the columns get the same places again
        self.pieces: list[Piece] = []

    def is_over(self, state: State) -> bool:
        strays = _strays(state)
        doubts_labels = strays is not None and strays.in_labels is None and bool(strays.doubted)
        doubts_codes = any(column.on_trial for column in state.encoder.screen.columns.values())
        most = max(state.settings.hold, _FIRST_ROWS) if doubts_labels or doubts_codes else _FIRST_ROWS
        return state.tally.read > most or len(self.pieces) > most

    def better_start(self, state: State) -> State | None:
        """A state in which to learn the pieces again, if a record was misjudged."""
        strays, screen = _strays(state), state.encoder.screen
        if not screen.missed and not (strays and strays.misjudged):
            return None
        fresh = State.for_learning(state.settings, Encoder(self.schema, screen=screen.in_hindsight()))
        _pass_on(strays, fresh)
        return fresh


def foresee_labels(reader: Reader, state: State, is_stopped: Callable[[], bool]) -> None:
    """Read on until a label has met its row, and tell the new `state` what labels look like."""
    waiting, tally, rows = Waiting(state.settings.hold), Tally(), 0
    chunks = reader.chunks(state.encoder.copy(), Purpose.LEARN)
    with suppress(StreamregError), closing(chunks):  # a fault is met again, and told, in its turn
        for block, parsed in chunks:
            waiting.join(block, None, parsed, tally)
            rows += len(block)
            if waiting.strays.in_labels is not None or rows > state.settings.hold or is_stopped():
                break
    _pass_on(waiting.strays, state)


def tell_if_too_late(state: State) -> None:
    """For a run that can no longer learn its first records again."""
    if (strays := _strays(state)) and strays.misjudged:
        state.notes["labels"] = (
            "The first labels came before their rows, and were learned as rows; read the input again with --overwrite"
        )


def _strays(state: State) -> Strays | None:
    waiting = state.online and state.online.waiting
    return waiting.strays if isinstance(waiting, Waiting) else None


def _pass_on(known: Strays | None, state: State) -> None:
    strays = _strays(state)
    if strays and known and (known.misjudged or known.has_foresight):
        strays.foresee(known)
