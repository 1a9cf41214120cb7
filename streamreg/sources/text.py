"""Planning a stream of bytes, CSV or JSON Lines, into pieces that end where records end."""

import codecs
import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from streamreg.core import limits
from streamreg.core.errors import StreamregError, shown
from streamreg.sources import scan, spelling
from streamreg.sources.base import Piece, Reading, Request
from streamreg.sources.delimited import CsvPiece, find_records
from streamreg.sources.dialect import Dialect, check_header, encoding_of, find_header
from streamreg.sources.footer import REACH, footer_start
from streamreg.sources.position import Rewritten
from streamreg.sources.records import JsonPiece
from streamreg.sources.stretch import Stretch

CHUNK_BYTES = 4 << 20
_OPENING = 1 << 20  # the header, the encoding and the decimal marks are found in this much
_QUOTE_WAIT = 2.0  # seconds that a feed waits for a quote to close

_OBJECT = re.compile(r'\A\s*\{|^\{\s*"[^"]', re.MULTILINE)  # JSON, though its first line may be broken


class Text:
    """`chunks` gives None while a live stream is quiet. `shared` is passed on to each piece."""

    def __init__(
        self, chunks: Iterator[bytes | None], reading: Reading, live: bool, origin: Any = None, **shared: Any
    ) -> None:
        self.chunks, self.reading, self.live, self.origin, self.shared = chunks, reading, live, origin, shared
        self.name: str = shared["name"]
        self.buffer, self.ended = b"", False
        self.offset, self.line, self.digest = 0, 1, xxhash.xxh3_64()
        self.encoding, self.notes = "utf_8", list[str]()
        self.dialect: Dialect | None = None
        self.start = ""  # a hash of the first rows, which stays as a file grows

    def pieces(self, request: Request, mark: dict[str, Any] | None) -> Iterator[tuple[Piece, dict[str, Any]] | None]:
        """Each piece, with the mark of the position after it."""
        yield from self._open(request, (mark or {}).get("header"))
        self.start = xxhash.xxh3_64_hexdigest(b"".join(self.buffer[:REACH].split(b"\n", 2)[:2]))
        if mark and mark["offset"]:
            self._skip(mark)
        opening, waiting = self.buffer[:_OPENING], time.monotonic()
        while True:
            if self.ended and self.dialect and not self.live:
                end = footer_start(self.buffer, self.dialect, opening)
                if notes := self.buffer[end:].strip(b" \t\r\n,;|").splitlines():
                    self.notes.append(
                        f"{len(notes)} line(s) of notes below the data, from {shown(notes[0].decode(errors='replace'))}"
                    )
                self.buffer = self.buffer[:end]
            stale = self.live and time.monotonic() - waiting > _QUOTE_WAIT
            for piece in self._cut(request, stale):
                waiting = time.monotonic()
                yield piece, self._mark()
            if self.ended:
                break
            if len(self.buffer) > limits.LINE_BYTES + REACH:
                yield from self._drop_long_line()
            elif not self._more():
                waiting = waiting if self.buffer else time.monotonic()
                yield None
        yield Piece(notes=self._take_notes()), self._mark() | {"finished": True}

    def _mark(self) -> dict[str, Any]:
        header = [self.dialect.delimiter, self.dialect.names] if self.live and self.dialect else None
        return {"offset": self.offset, "digest": self.digest.hexdigest(), "start": self.start, "header": header}

    def _take_notes(self) -> list[str]:
        notes, self.notes = self.notes, []
        return notes

    def _more(self) -> bool:
        chunk = next(self.chunks, b"")
        self.ended = chunk == b""
        if chunk:
            self.buffer += chunk
        return chunk is not None

    def _consume(self, data: bytes | memoryview) -> None:
        self.digest.update(data)
        self.offset += len(data)
        self.line += scan.count_lines(scan.as_array(data))

    def _too_long(self) -> StreamregError:
        return StreamregError(
            f"{self.name}, line {self.line}: the line is longer than the limit of {limits.LINE_BYTES >> 20} MiB; "
            "check that this is CSV or JSON Lines"
        )

    def _drop_long_line(self) -> Iterator[tuple[Piece, dict[str, Any]] | None]:
        if not self.live:
            raise self._too_long()
        while (end := self.buffer.find(b"\n")) < 0 and not self.ended:
            self._consume(self.buffer)
            self.buffer = b""
            if not self._more():
                yield None
        end = end + 1 or len(self.buffer)
        self._consume(self.buffer[:end])
        self.buffer = self.buffer[end:]
        yield Piece(lost={"line too long": 1}), self._mark()

    def _fill(self, lines: int) -> Iterator[None]:
        """Read the opening of a file, or on a feed until it has this many lines."""
        while not self.ended:
            has = self.buffer.count(b"\n", 0, limits.LINE_BYTES) or self.buffer.count(b"\r", 0, len(self.buffer) - 2)
            if has >= lines and (self.live or len(self.buffer) >= _OPENING):
                return
            if len(self.buffer) > limits.LINE_BYTES:
                raise self._too_long()
            if not self._more():
                yield None

    def _open(self, request: Request, header: list[Any] | None) -> Iterator[None]:
        yield from self._fill(1)
        self._decode()
        for lines in itertools.count(1):
            yield from self._fill(lines + (not self.live))
            end = len(self.buffer) if self.ended and len(self.buffer) < _OPENING else self._opening_end()
            text = self.buffer[:end].decode(self.encoding, "replace")
            if self.reading.format == "jsonl" or (self.reading.format is None and _OBJECT.search(text[:4096])):
                if re.match(r"\s*\[\s*\{", text) and not self.live:
                    raise StreamregError(f"{self.name} is a JSON array; save it as JSON Lines, one object a line")
                self.dialect = None
                return
            self.dialect = find_header(text, request.columns, self.reading.delimiter)
            if header and self.dialect and not self.dialect.found:  # a log that was truncated goes on without one
                self.dialect = Dialect(header[0], header[1], 0)
            if self.ended or not self.live or (self.dialect and self.dialect.found) or text.count("\n") > 50:
                break
        if self.dialect is None:
            self.buffer, self.notes = b"", ["an empty file was passed over"]
            return
        check_header(self.dialect, self.name)
        start = 0
        for _ in range(self.dialect.lines):
            start = self.buffer.find(b"\n", start) + 1 or len(self.buffer)
        self._consume(self.buffer[:start])
        sample, self.buffer = self.buffer[start:end], self.buffer[start:]
        self.notes += self.dialect.notes
        if sample and not self.reading.decimal and (self.dialect.delimiter != "," or b'"' in sample):
            self._find_decimals(sample)

    def _opening_end(self) -> int:
        return self.buffer.rfind(b"\n", 0, _OPENING) + 1 or self.buffer.find(b"\n") + 1

    def _decode(self) -> None:
        """Settle the encoding. From here on a newline is one byte, and a worker can decode its piece alone."""
        wide = b"\0" in self.buffer[:64]
        end = min(len(self.buffer), _OPENING) & ~3 if wide else self._opening_end()
        self.encoding = self.reading.encoding or encoding_of(self.buffer[: end or _OPENING], wide)
        self.encoding = codecs.lookup(self.encoding).name.replace("-", "_").removesuffix("_sig")
        if self.encoding not in ("ascii", "utf_8"):
            self.notes.append(f"encoded as {self.encoding.replace('_', '-')}")
        if "\n".encode(self.encoding) != b"\n":
            decoder = codecs.getincrementaldecoder(self.encoding)("replace")
            self._transform(lambda chunk: decoder.decode(chunk).encode())
            self.encoding = "utf_8"
        if self.buffer.startswith(codecs.BOM_UTF8):
            self._consume(codecs.BOM_UTF8)
            self.buffer = self.buffer[3:]
        if b"\n" not in self.buffer and b"\r" in self.buffer:
            self._transform(lambda chunk: chunk.replace(b"\r", b"\n"))

    def _transform(self, change: Any) -> None:
        self.buffer, self.origin = change(self.buffer), None
        self.chunks = (chunk and (change(chunk) or None) for chunk in self.chunks)

    def _find_decimals(self, sample: bytes) -> None:
        assert self.dialect is not None
        numbers = [f"column {i}" for i in range(len(self.dialect.names))]
        piece = self._piece(sample, True, True)
        assert isinstance(piece, CsvPiece)
        piece.dialect, piece.partition = replace(self.dialect, names=numbers), {}
        columns = piece.read(Request(others=True)).columns
        # A few rows usually show the mark. Only columns where they do not are read to the end.
        marks = spelling.decimal_marks(
            {name: column[:200] for name, column in columns.items()}, piece.dialect.delimiter
        )
        sure = {name for name, mark in marks.items() if mark != spelling.AMBIGUOUS}
        if len(sure) < len(columns):
            columns = {name: column[:200] if name in sure else column for name, column in columns.items()}
            marks = spelling.decimal_marks(columns, piece.dialect.delimiter)
        self.dialect.decimals = marks
        if "," in marks.values():
            self.notes.append("decimal commas")

    def _skip(self, mark: dict[str, Any]) -> None:
        """Pass over what an earlier run learned, and make sure that it is still the same."""
        last = b"\n"
        while self.offset < mark["offset"] and (self.buffer or not self.ended):
            if not self.buffer and not self._more():
                break
            known, self.buffer = (
                self.buffer[: mark["offset"] - self.offset],
                self.buffer[mark["offset"] - self.offset :],
            )
            self._consume(known)
            last = known[-1:] or last
        if not (self.buffer or self.ended):
            self._more()
        grown = last != b"\n" and self.buffer[:1] not in (b"", b"\n", b"\r")
        if grown or self.digest.hexdigest() != mark["digest"]:
            raise Rewritten(self.name)

    def _cut(self, request: Request, stale: bool) -> Iterator[Piece]:
        """Pieces of the whole records in the buffer. A file's last lines wait, since they may be notes."""
        buffer, final = self.buffer, self.ended
        limit = len(buffer) if final else buffer.rfind(b"\n", 0, max(len(buffer) - REACH * (not self.live), 0)) + 1
        chunk_rows = self.reading.chunk_rows
        cuts: list[tuple[int, int | None, bool]] = [(limit, None, False)]
        quoted = self.dialect is not None and buffer.find(b'"', 0, limit) >= 0
        if limit and (chunk_rows or request.counted or quoted):
            if self.dialect:
                _, ends, fields = find_records(buffer[:limit], self.dialect, final or stale, request.counted)
            else:
                lines = buffer[:limit].removesuffix(b"\n").split(b"\n")
                ends = np.minimum(np.cumsum([len(line) + 1 for line in lines]), limit)
                fields = np.array([bool(line.strip()) for line in lines], np.int64)
            step = chunk_rows or max(len(ends), 1)
            groups = [(ends[k : k + step], fields[k : k + step]) for k in range(0, len(ends), step)]
            cuts = [(int(e[-1]), int(np.count_nonzero(n)), bool((n == scan.UNCLOSED).any())) for e, n in groups]
        start, is_ascii = 0, self.encoding == "ascii" and (self.dialect is None or buffer.isascii())
        for end, rows, suspect in cuts if limit else []:
            data = memoryview(buffer)[start:end]
            piece = self._piece(data, quoted, suspect)
            piece.encoding = "utf_8" if is_ascii else piece.encoding
            piece.rows, piece.notes = rows, self._take_notes()
            if self.origin:
                piece.extent = (self.origin[0], self.origin[1], self.offset, self.offset + len(data))
            self._consume(data)
            start = end
            yield piece
        self.buffer = buffer[start:]

    def _piece(self, data: bytes | memoryview, quoted: bool, suspect: bool) -> Stretch:
        shared = {
            "data": data,
            "line": self.line,
            "encoding": self.encoding,
            "size": len(data),
            **self.shared,
        }
        if self.dialect is None:
            return JsonPiece(**shared)
        return CsvPiece(dialect=self.dialect, decimal=self.reading.decimal, quoted=quoted, suspect=suspect, **shared)
