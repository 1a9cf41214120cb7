"""What all sources have in common."""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import pyarrow as pa

from streamreg.core import limits
from streamreg.core.errors import StreamregError, shown, suggestion
from streamreg.sources.position import Position

FORMATS = ("csv", "parquet", "jsonl")
CELL_BYTES = 8  # what a cell is taken to cost in memory
_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class Reading:
    """How to read. None of it changes a model, so a resumed run may differ in it."""

    chunk_rows: int | None = None
    scheduler: Any = None
    on_error: str | None = None
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    follow: bool = False
    kafka_config: Any = None

    def __post_init__(self) -> None:
        if self.chunk_rows is not None and not (isinstance(self.chunk_rows, Integral) and self.chunk_rows > 0):
            raise StreamregError(f"--chunk-rows must be a positive whole number, not {self.chunk_rows!r}")
        if self.format:
            name = self.format.lower()
            object.__setattr__(self, "format", {"json": "jsonl", "ndjson": "jsonl", "tsv": "csv"}.get(name, name))
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        for flag, choices in ("on_error", ("stop", "skip")), ("format", FORMATS), ("decimal", (".", ",")):
            if getattr(self, flag) not in (None, *choices):
                wanted = " or ".join(map(repr, choices))
                raise StreamregError(f"--{flag.replace('_', '-')} must be {wanted}, not {getattr(self, flag)!r}")
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise StreamregError(f"--delimiter must be one ASCII character, or tab, not {self.delimiter!r}")
        try:
            b"  ".decode(self.encoding or "utf-8", "replace")
        except LookupError:
            raise StreamregError(f"{self.encoding!r} is not an encoding; try utf-8, utf-16 or cp1252") from None


@dataclass(frozen=True)
class Request:
    """Which columns to read."""

    columns: tuple[str, ...] = ()
    numeric: frozenset[str] = frozenset()  # a text reader may parse these itself, where that is fastest
    others: bool = False  # all other columns too
    new_keys: bool = False  # all other keys too, if the rows are records
    ignored: frozenset[str] = frozenset()
    own_names: bool = False  # name the columns as the source spells them
    counted: bool = False  # each piece must know how many rows it has
    remote: bool = False  # pieces will travel to a cluster

    def chunk_rows(self, reading: Reading, width: int) -> int:
        """By default, as many rows as stay in the processor's last cache."""
        fitting = _CHUNK_CELLS // max(width, 1)
        return min(reading.chunk_rows or min(max(fitting, 2048), 1 << 17), max(16 * fitting, 200))


@dataclass
class Batch:
    name: str  # of its file or feed
    columns: dict[str, pa.Array]
    rows: int
    where: Callable[[int], str]  # a row's place, in words
    untyped: frozenset[str] = frozenset()  # text columns that may really hold numbers
    records: bool = False  # whether columns may come and go
    decimals: dict[str, str] = field(default_factory=dict)
    faults: dict[int, tuple[str, str]] = field(default_factory=dict)  # row: (reason, what is wrong and the remedy)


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
    live = False  # bad records are skipped by default
    rewindable = True
    endless = False
    name = "the table"

    @property
    def is_feed(self) -> bool:
        """A list of dicts is read as a feed is, but it has an end, and so a reference to predict with."""
        return self.live and not self.rewindable

    def pieces(self, request: Request, position: Position) -> Iterator[Piece | None]:
        """The pieces after `position`. A feed gives None when it is quiet, so it never blocks for long."""
        raise NotImplementedError

    def sample(self, request: Request, rows: int) -> Iterator[Piece | None]:
        """Pieces from the start, for a look at about this many rows. `pieces` will give them again."""
        return self.pieces(request, Position())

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
    return unicodedata.normalize("NFC", " ".join(str(name).replace("\ufeff", "").split()))


def folded(name: object) -> str:
    return tidy(name).casefold()


def match(names: Sequence[Any], request: Request, source: str, records: bool = False) -> dict[str, int]:
    """Where each requested column is among a source's `names`, whatever their padding and letter case."""
    try:
        return _match(tuple(map(str, names)), request, records)
    except StreamregError as error:
        raise StreamregError(f"{source} {error}") from None


@functools.lru_cache(8)  # each piece of each file asks
def _match(names: tuple[str, ...], request: Request, records: bool) -> dict[str, int]:
    if len(names) > limits.COLUMNS:
        raise StreamregError(f"has {len(names):,} columns, and the limit is {limits.COLUMNS:,}")
    exact = _places(map(tidy, names))
    loose: dict[str, list[int]] = {}
    found: dict[str, list[int]] = {}
    for column in request.columns:
        if column not in exact:
            loose = loose or _places(map(folded, names))
        places = exact.get(column) or exact.get(tidy(column)) or loose.get(folded(column))
        if records and places and column not in exact and tidy(names[places[0]]) in request.columns:
            continue  # keys that differ only in case are two columns
        if places:
            found[column] = places
        elif not records:
            raise StreamregError(f"has no column {shown(column)}; {suggestion(column, filter(None, exact))}")
    if request.others or (records and request.new_keys):
        taken = {places[0] for places in found.values()}
        rest = {name: places for name, places in exact.items() if name and places[0] not in taken}
        found |= {name: places for name, places in rest.items() if folded(name) not in request.ignored}
        found = dict(sorted(found.items(), key=lambda item: item[1]))
    for column, places in found.items():
        if len(places) > 1 and folded(column) not in request.ignored:
            raise StreamregError(
                f"has two columns named {shown(column)} (numbers {places[0] + 1} and {places[1] + 1}); rename one"
            )
    return {tidy(names[at[0]]) if request.own_names else column: at[0] for column, at in found.items()}


def _places(names: Iterable[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        places.setdefault(name, []).append(index)
    return places


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
