"""Planning a stream of bytes, CSV or JSON Lines, into pieces that end where records end."""

import itertools
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from streamreg.core import limits
from streamreg.core.errors import StreamregError, excerpt
from streamreg.sources import scan
from streamreg.sources.base import Piece, Reading, Request
from streamreg.sources.csv.decimals import find_decimals
from streamreg.sources.csv.dialect import Dialect
from streamreg.sources.csv.footer import FOOTER_BYTES, find_footer, leading_total
from streamreg.sources.csv.header import check_header, find_header
from streamreg.sources.csv.new_header import HeaderWatch, begins_with_row, with_names
from streamreg.sources.csv.piece import CsvPiece
from streamreg.sources.csv.records import find_records
from streamreg.sources.csv.second_table import check_one_table
from streamreg.sources.files.buffer import OPENING_BYTES, Buffer
from streamreg.sources.files.file import File
from streamreg.sources.files.marks import FileMark, Planned
from streamreg.sources.files.writers import is_open_for_writing
from streamreg.sources.hive import HiveColumns
from streamreg.sources.jsonl import JsonPiece
from streamreg.sources.lines import ByteRange, LinesPiece
from streamreg.sources.matching import match
from streamreg.sources.position import HELD_LINE, HalfLine, Rewritten

CHUNK_BYTES = 4 << 20
_START_BYTES = 1 << 14  # at most, of the first rows that a mark's `start` is a hash of
_QUOTE_WAIT = 2.0  # seconds that a feed waits for a quote to close
_WRITER_WAIT = 3600.0  # seconds without a change, after which a file is taken to be whole
_FEED_TITLE_LINES = 50  # that a feed may send before its header
_JSON_PROBE_CHARACTERS = 4096
_JSON_OBJECT = re.compile(r'\A\s*\{|^\{\s*"[^"]', re.MULTILINE)  # though the first line may be broken
_JSON_ARRAY = re.compile(r"\s*\[\s*\{")


class _Cut(NamedTuple):
    """Where a piece ends in the buffer."""

    end: int
    rows: int | None = None
    has_unclosed_quote: bool = False


class Text:
    """`chunks` gives None while a `live` stream is quiet. `origin` is a file whose bytes are exactly the chunks."""

    def __init__(
        self,
        chunks: Iterator[bytes | None],
        reading: Reading,
        live: bool,
        name: str,
        hive: HiveColumns | None = None,
        origin: File | None = None,
    ) -> None:
        self.buffer = Buffer(chunks)
        self.reading = reading
        self.live = live
        self.name = name
        self.hive = hive or HiveColumns()
        self.origin = origin
        self.dialect: Dialect | None = None  # None for JSON Lines
        self.notes: list[str] = []  # for the next piece
        self.start_digest = ""
        self.headers = HeaderWatch()
        self.later_header: list[str] | None = None  # the names that have replaced the first ones

    def pieces(self, request: Request, mark: FileMark | None) -> Iterator[Planned | None]:
        """Each piece after `mark`, with the mark of the position after it."""
        buffer = self.buffer
        yield from self._open(request, mark or {})
        first_rows = buffer.data[:_START_BYTES].split(b"\n", 2)[:2]
        self.start_digest = xxhash.xxh3_64_hexdigest(b"".join(first_rows))
        if self.live and mark and mark["offset"]:  # the first rows stand in for those just above the mark
            self.headers.passed(buffer.data[: min(max(mark["offset"] - buffer.offset, 0), OPENING_BYTES)])
        if mark and mark["offset"] and not buffer.skip_to(mark["offset"], mark["digest"]):
            if buffer.digest.hexdigest() != mark["digest"]:
                raise Rewritten(self.name)
            if not (self.live or self.reading.overlap):
                raise HalfLine(self.name, buffer.line)
            yield from self._drop_line("end of a line that was learned before it was whole")
        is_held = is_unended = False
        if self.dialect and mark and (names := mark.get("later_header")):
            self.dialect, self.later_header = with_names(self.dialect, names), names
        opening = buffer.data[:OPENING_BYTES]
        waiting_since = time.monotonic()
        while True:
            if buffer.ended and not self.live:
                self._drop_footer(opening, request)
                is_held = self._hold_last_line(mark or {})
                is_unended = buffer.data[-1:] not in (b"", b"\n")
            quote_is_overdue = self.live and time.monotonic() - waiting_since > _QUOTE_WAIT
            for piece in self._take_pieces(request, quote_is_overdue):
                waiting_since = time.monotonic()
                yield Planned(piece, self._mark())
            if buffer.ended:
                break
            if len(buffer.data) > limits.LINE_BYTES + FOOTER_BYTES:
                yield from self._drop_long_line()
            elif not buffer.read_more():
                if not buffer.data:
                    waiting_since = time.monotonic()
                yield None
        ending = FileMark(held=True) if is_held else FileMark(finished=True)
        if is_unended:
            ending["unended"] = True
        yield Planned(Piece(notes=self._take_notes()), self._mark() | ending)

    def _mark(self) -> FileMark:
        header = [self.dialect.delimiter, self.dialect.names] if self.live and self.dialect else None
        digest = self.buffer.digest.hexdigest()
        mark = FileMark(offset=self.buffer.offset, digest=digest, start=self.start_digest, header=header)
        if self.later_header:
            mark["later_header"] = self.later_header
        return mark

    def _take_notes(self) -> list[str]:
        notes, self.notes = self.notes, []
        return notes

    # The opening: encoding, format and header.

    def _open(self, request: Request, mark: FileMark) -> Iterator[None]:
        buffer = self.buffer
        yield from self._wait_for_lines(1)
        encoding = buffer.settle_encoding(self.reading.encoding)
        if encoding not in ("ascii", "utf_8"):
            self.notes.append(f"encoded as {encoding.replace('_', '-')}")
        # A file's opening is there at once. A feed is looked at again with each line, until its header has come.
        for lines in itertools.count(1 if self.live else 2):
            yield from self._wait_for_lines(lines)
            is_short = buffer.ended and len(buffer.data) < OPENING_BYTES
            end = len(buffer.data) if is_short else buffer.end_of_opening()
            text = buffer.data[:end].decode(buffer.encoding, "replace")
            if self._is_json(text):
                return
            dialect = self._find_dialect(text, request, mark)
            has_header = dialect is not None and dialect.has_wanted_name
            if has_header or buffer.ended or not self.live or text.count("\n") > _FEED_TITLE_LINES:
                break
        if dialect is None:
            buffer.data = b""
            self.notes = ["an empty file was passed over"]
        else:
            self._take_header(dialect, end, request)

    def _wait_for_lines(self, wanted: int) -> Iterator[None]:
        """Read until there are this many lines, and of a file, its whole opening."""
        buffer = self.buffer
        while not buffer.ended:
            lines = buffer.data.count(b"\n", 0, limits.LINE_BYTES)
            if not lines:  # a carriage return at the very end may yet get its newline
                lines = buffer.data.count(b"\r", 0, len(buffer.data) - 2)
            if lines >= wanted and (self.live or len(buffer.data) >= OPENING_BYTES):
                return
            if len(buffer.data) > limits.LINE_BYTES:
                raise self._line_too_long()
            if not buffer.read_more():
                yield None

    def _is_json(self, text: str) -> bool:
        if self.reading.format is None:
            is_json = _JSON_OBJECT.search(text[:_JSON_PROBE_CHARACTERS]) is not None
        else:
            is_json = self.reading.format == "jsonl"
        if is_json and not self.live and _JSON_ARRAY.match(text):
            raise StreamregError(f"{self.name} is a JSON array; save it as JSON Lines, one object a line")
        return is_json

    def _find_dialect(self, text: str, request: Request, mark: FileMark) -> Dialect | None:
        dialect = find_header(text, request.columns, self.reading.delimiter, request.na)
        if dialect and (header := mark.get("header")):  # a truncated log goes on without one
            delimiter, names = header
            earlier = Dialect(delimiter, names, header_lines=0)
            if not dialect.has_wanted_name or begins_with_row(text, earlier):
                return earlier
        return dialect

    def _take_header(self, dialect: Dialect, opening_end: int, request: Request) -> None:
        check_header(dialect, self.name)
        header_end = 0
        for _ in range(dialect.header_lines):
            header_end = self.buffer.end_of_line(header_end)
        sample = self.buffer.data[header_end:opening_end]
        is_whole_file = self.buffer.ended and opening_end == len(self.buffer.data)
        if not self.live and (label := leading_total(sample, dialect, is_whole_file, request.predicting)):
            dialect.notes.append(f"the first row, {label!r}, is a total")
            header_end = self.buffer.end_of_line(header_end)
            sample = self.buffer.data[header_end:opening_end]
        self.buffer.consume(header_end)
        self.dialect = dialect
        self.notes += dialect.notes
        dialect.is_feed = self.live
        if self.reading.chunk_rows and not self.live:  # small pieces would part a second header from its title
            check_one_table(sample, dialect, self.name, self.buffer.line)
        cells_may_hold_commas = dialect.delimiter != "," or b'"' in sample
        if sample and cells_may_hold_commas and not self.reading.decimal:
            dialect.decimals = find_decimals(self._csv_piece(sample, has_quotes=True, has_unclosed_quote=True))
            if "," in dialect.decimals.values():
                self.notes.append("decimal commas")

    # The body: cutting whole records into pieces.

    def _take_pieces(self, request: Request, quote_is_overdue: bool) -> Iterator[Piece]:
        """On a feed, the rows below a new header are read by its names."""
        buffer = self.buffer
        while self.live and self.dialect:
            header = self.headers.find(buffer.data, self._end_of_whole_lines(), self.dialect)
            if header is None:
                break
            yield from self._take_until(header.start, request, quote_is_overdue=True)
            place = f"{self.name}, from its new header at line {buffer.line},"
            match(header.names, self.hive.remove_from(request), place)  # stops the run if a column is gone
            self.notes.append(f"a new header at line {buffer.line}")
            self.dialect, self.later_header = with_names(self.dialect, header.names), header.names
            buffer.consume(header.end - header.start)
        yield from self._take_until(self._end_of_whole_lines(), request, quote_is_overdue)

    def _take_until(self, end: int, request: Request, quote_is_overdue: bool) -> Iterator[Piece]:
        buffer = self.buffer
        data = buffer.data
        if not end:
            return
        has_quotes = self.dialect is not None and data.find(b'"', 0, end) >= 0
        if has_quotes or self.reading.chunk_rows or request.counted:
            cuts = self._cuts_by_records(data[:end], request, final=buffer.ended or quote_is_overdue)
        else:
            cuts = [_Cut(end)]
        # Saves each worker a guess at the encoding. JSON is UTF-8 by its standard.
        is_utf8 = buffer.encoding == "ascii" and (self.dialect is None or data.isascii())
        start = 0
        for cut in cuts:
            lines = memoryview(data)[start : cut.end]
            if self.dialect is None:
                piece = self._json_piece(lines)
            else:
                piece = self._csv_piece(lines, has_quotes, cut.has_unclosed_quote)
            piece.rows = cut.rows
            piece.notes = self._take_notes()
            if is_utf8:
                piece.encoding = "utf_8"
            if self.origin and not buffer.converted:
                piece.byte_range = ByteRange(
                    self.origin.system, self.origin.path, buffer.offset, buffer.offset + len(lines)
                )
            if self.live:
                self.headers.passed(lines)
            buffer.count(lines)
            start = cut.end
            yield piece
        buffer.data = data[start:]

    def _end_of_whole_lines(self) -> int:
        """A file's last lines wait, since they may be its footer."""
        data = self.buffer.data
        if self.buffer.ended:
            return len(data)
        held_back = 0 if self.live else FOOTER_BYTES
        return data.rfind(b"\n", 0, max(len(data) - held_back, 0)) + 1

    def _cuts_by_records(self, data: bytes, request: Request, final: bool) -> list[_Cut]:
        if self.dialect:
            _, ends, fields = find_records(data, self.dialect, final, find_headers=request.counted)
        else:
            lines = data.removesuffix(b"\n").split(b"\n")
            ends = np.minimum(np.cumsum([len(line) + 1 for line in lines]), len(data))
            fields = np.array([1 if line.strip() else scan.NOT_A_ROW for line in lines], np.int64)
        step = self.reading.chunk_rows or max(len(ends), 1)
        cuts = []
        for first in range(0, len(ends), step):
            group = slice(first, first + step)
            rows = np.count_nonzero(fields[group] != scan.NOT_A_ROW)
            has_unclosed_quote = (fields[group] == scan.UNCLOSED).any()
            cuts.append(_Cut(int(ends[group][-1]), int(rows), bool(has_unclosed_quote)))
        return cuts

    def _csv_piece(self, data: bytes | memoryview, has_quotes: bool, has_unclosed_quote: bool) -> CsvPiece:
        assert self.dialect is not None
        return CsvPiece(
            name=self.name,
            hive=self.hive,
            data=data,
            size=len(data),
            first_line=self.buffer.line,
            encoding=self.buffer.encoding,
            dialect=self.dialect,
            decimal=self.reading.decimal,
            has_quotes=has_quotes,
            has_unclosed_quote=has_unclosed_quote,
        )

    def _json_piece(self, data: memoryview) -> LinesPiece:
        return JsonPiece(
            name=self.name,
            hive=self.hive,
            data=data,
            size=len(data),
            first_line=self.buffer.line,
            encoding=self.buffer.encoding,
        )

    # What is no record.

    def _drop_footer(self, opening: bytes, request: Request) -> None:
        if self.dialect is None:
            return
        data = self.buffer.data
        start, kept_label = find_footer(data, self.dialect, opening, keep_totals=request.predicting)
        if kept_label:
            self.notes.append(f"the last row, {kept_label!r}, is data; remove it if it is a total")
        if lines := data[start:].strip(b" \t\r\n,;|").splitlines():
            first = excerpt(lines[0].decode(errors="replace"))
            self.notes.append(f"{len(lines)} line(s) of notes below the data, from {first}")
        self.buffer.data = data[:start]

    def _hold_last_line(self, mark: FileMark) -> bool:
        """Leave a line that may be half written to the next run, which takes it if nothing writes the file."""
        file, data = self.origin, self.buffer.data
        if not self.reading.resumable or file is None or not file.local:
            return False
        start = data.rfind(b"\n") + 1
        line = data[start:]
        is_whole_object = self.dialect is None and line.count(b"{") == line.count(b"}")
        if not line.strip() or line.endswith(b"\r") or is_whole_object:
            return False
        has_stayed = mark.get("held") and mark["size"] == file.size
        is_recent = not has_stayed and time.time() - os.path.getmtime(file.path) <= _WRITER_WAIT
        may_wait = is_recent and (self.reading.resume or self._would_be_skipped(data))
        if not (may_wait or is_open_for_writing(file.path)):
            return False
        if self.dialect is not None and b'"' in data:  # the record may have begun on an earlier line
            records = find_records(data, self.dialect, final=False)
            start = min(start, int(records.ends[-1]) if len(records.ends) else 0)
        self.buffer.data = data[:start]
        self.notes.append(HELD_LINE)
        return True

    def _would_be_skipped(self, data: bytes) -> bool:
        """Whether the last record lacks its end, and would be lost as a bad row."""
        if self.reading.on_error != "skip":
            return False
        if self.dialect is None:
            return True
        fields = find_records(data, self.dialect, final=True).fields[-1]
        return bool(fields != scan.NOT_A_ROW and fields < len(self.dialect.names))

    def _drop_long_line(self) -> Iterator[Planned | None]:
        if not self.live:
            raise self._line_too_long()
        yield from self._drop_line("line too long")

    def _drop_line(self, reason: str) -> Iterator[Planned | None]:
        buffer = self.buffer
        while b"\n" not in buffer.data and not buffer.ended:
            buffer.consume(len(buffer.data))
            if not buffer.read_more():
                yield None
        buffer.consume(buffer.end_of_line())
        yield Planned(Piece(lost={reason: 1}), self._mark())

    def _line_too_long(self) -> StreamregError:
        return StreamregError(
            f"{self.name}, line {self.buffer.line}: the line is longer than the limit of "
            f"{limits.LINE_BYTES >> 20} MiB; check that this is CSV or JSON Lines"
        )
