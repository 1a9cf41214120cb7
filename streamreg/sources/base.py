"""What all sources have in common."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple

import pyarrow as pa

from streamreg.core.errors import StreamregError
from streamreg.sources.position import Position

FORMATS = ("csv", "parquet", "jsonl")
CELL_BYTES = 8  # what a cell is taken to cost in memory
_FORMAT_ALIASES = {"json": "jsonl", "ndjson": "jsonl", "tsv": "csv"}
_CHUNK_CELLS = 1 << 20  # stay in the processor's last cache
_FEWEST_CHUNK_ROWS = 2048
_MOST_CHUNK_ROWS = 1 << 17
_MOST_CHUNKS = 16  # of that size in one piece, whatever was asked for
_FEWEST_WIDE_ROWS = 200  # however wide the rows are


@dataclass(frozen=True)
class Reading:
    """How to read. None of it changes a model, so a resumed run may differ in it."""

    chunk_rows: int | None = None
    scheduler: Any = None
    on_error: str | None = None
    real: Any = None  # numbers that only look like codes for a missing value
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    follow: bool = False
    kafka_config: Any = None
    resume: bool = False  # whether a later run will read what is not yet whole
    resumable: bool = False  # whether one could
    overlap: str | None = None

    def __post_init__(self) -> None:
        if self.chunk_rows is not None and not (isinstance(self.chunk_rows, Integral) and self.chunk_rows > 0):
            raise StreamregError(f"--chunk-rows must be a positive whole number, not {self.chunk_rows!r}")
        if self.format:
            name = self.format.lower()
            object.__setattr__(self, "format", _FORMAT_ALIASES.get(name, name))
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        object.__setattr__(self, "real", _real_numbers(self.real))
        _check_choice("--on-error", self.on_error, ("stop", "skip"))
        _check_choice("--format", self.format, FORMATS)
        _check_choice("--decimal", self.decimal, (".", ","))
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise StreamregError(f"--delimiter must be one ASCII character, or tab, not {self.delimiter!r}")
        try:
            b"  ".decode(self.encoding or "utf-8", "replace")
        except LookupError:
            raise StreamregError(f"{self.encoding!r} is not an encoding; try utf-8, utf-16 or cp1252") from None


def _real_numbers(given: Any) -> tuple[float, ...]:
    if given is None:
        return ()
    try:
        return tuple(map(float, [given] if isinstance(given, str | Real) else given))
    except (TypeError, ValueError):
        raise StreamregError(f"--real must be a number, such as --real=-9999, not {given!r}") from None


def _check_choice(flag: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise StreamregError(f"{flag} must be {' or '.join(map(repr, choices))}, not {value!r}")


@dataclass(frozen=True)
class Request:
    """Which columns to read."""

    columns: tuple[str, ...] = ()
    numeric: frozenset[str] = frozenset()  # a text reader may parse these itself, where that is fastest
    others: bool = False  # all other columns too
    new_keys: bool = False  # all other keys too, if the rows are records
    packs: bool = False  # those keys are wanted in one column, as `packing.py` makes it
    ignored: frozenset[str] = frozenset()
    na: frozenset[str] = frozenset()  # the user's own spellings of missing, in lower case
    own_names: bool = False  # name the columns as the source spells them
    counted: bool = False  # each piece must know how many rows it has
    predicting: bool = False  # whatever can be a row needs an answer, even a total
    remote: bool = False  # pieces will be pickled

    def chunk_rows(self, reading: Reading, width: int) -> int:
        """By default, as many rows as stay in the processor's last cache."""
        rows_in_cache = _CHUNK_CELLS // max(width, 1)
        default = min(max(rows_in_cache, _FEWEST_CHUNK_ROWS), _MOST_CHUNK_ROWS)
        limit = max(_MOST_CHUNKS * rows_in_cache, _FEWEST_WIDE_ROWS)
        return min(reading.chunk_rows or default, limit)


class Fault(NamedTuple):
    """Why a row cannot be read."""

    reason: str  # that it is counted under
    message: str  # what is wrong, and the remedy


@dataclass
class Batch:
    """The rows of a piece, as Arrow columns."""

    name: str  # of its file or feed
    columns: dict[str, pa.Array]
    rows: int
    where: Callable[[int], str]  # a row's place, in words
    untyped: frozenset[str] = frozenset()  # text columns that may really hold numbers
    records: bool = False  # whether columns may come and go
    decimals: dict[str, str] = field(default_factory=dict)  # decimal marks, by column
    faults: dict[int, Fault] = field(default_factory=dict)  # by row


@dataclass
class Place:
    """Names rows that are numbered from `first` on."""

    name: str
    unit: str
    first: int

    def __call__(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.first + row}"


@dataclass(kw_only=True)
class Piece:
    """A stretch of a source that any worker can read. As it is, one without rows."""

    marks: dict[str, Any] = field(default_factory=dict)  # what the position becomes once it is learned
    size: int = 0  # roughly, in bytes of memory
    rows: int | None = 0
    progress: float | None = None
    lag: int | None = None  # rows or bytes that the source holds beyond it
    lost: dict[str, int] = field(default_factory=dict)  # rows before it that can no longer be read, by reason
    notes: list[str] = field(default_factory=list)

    def read(self, request: Request) -> Batch | None:
        return None


class Source:
    """Plans pieces in order. Reading them is left to workers."""

    live = False  # bad records are skipped by default
    rewindable = True
    endless = False
    name = "the table"

    @property
    def is_feed(self) -> bool:
        """A list of dicts is read as a feed is, but it has an end, and so a reference to predict with."""
        return self.live and not self.rewindable

    @property
    def is_stored(self) -> bool:
        """Whether it is files or tables, whose rows a resumed run knows again."""
        return self.rewindable and not self.live

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        """The pieces after `position`. A feed gives None when it is quiet, so it never blocks for long."""
        raise NotImplementedError

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        """Pieces from the start, for a look at about this many rows. `pieces` will give them again."""
        return self.pieces(request, Position())

    def check_marks(self, request: Request, position: Position) -> tuple[set[str], dict[str, str]]:
        """The keys of the files that still fit their marks, and by key the names of those that do not."""
        return set(position.marks), {}

    def can_mend(self, request: Request, position: Position) -> bool:
        """Whether a line has grown since it was read, and the source is still just the files that were read."""
        return False

    def holds(self, path: str) -> bool:
        """Whether a file at this path is, or would become, input."""
        return False

    def may_hold_records(self) -> bool:
        return self.live

    def close(self) -> None:
        pass


class OneShot(Source):
    """A source that cannot be read twice, so it keeps the pieces that were sampled."""

    rewindable = False

    def __init__(self) -> None:
        self._stream: Iterator[Piece | None] | None = None
        self._sampled: list[Piece] = []

    def stream(self, request: Request, position: Position) -> Iterator[Piece | None]:
        raise NotImplementedError

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        self._stream = self.stream(request, Position())
        for piece in self._stream:
            if piece is not None:
                self._sampled.append(piece)
            yield piece

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        while self._sampled:
            yield self._sampled.pop(0)
        yield from self._stream or self.stream(request, position)


def tidy(name: object) -> str:
    """A column's name without padding or a byte order mark, and with its accents composed."""
    return unicodedata.normalize("NFC", " ".join(str(name).replace("\ufeff", "").split()))


def folded(name: object) -> str:
    """The form in which names are compared."""
    return tidy(name).casefold()


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in one chunk, copied only if it has several."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
