"""The bytes of a text that have arrived and are not yet in a piece."""

import codecs
from collections.abc import Callable, Iterator

import xxhash

from streamreg.sources import scan
from streamreg.sources.encoding import guess_encoding

OPENING_BYTES = 1 << 20  # the header, the encoding and the decimal marks are found in this much
_WIDE_PROBE_BYTES = 64


class Buffer:
    """`chunks` gives None while a live stream is quiet."""

    def __init__(self, chunks: Iterator[bytes | None]) -> None:
        self._chunks = chunks
        self.data = b""
        self.ended = False
        self.encoding = "utf_8"
        self.converted = False  # whether the bytes differ from the stream's
        # Of what has been consumed:
        self.offset = 0
        self.line = 1
        self.digest = xxhash.xxh3_64()

    def read_more(self) -> bool:
        """False if the stream is quiet."""
        chunk = next(self._chunks, b"")
        self.ended = chunk == b""
        if chunk:
            self.data += chunk
        return chunk is not None

    def count(self, consumed: bytes | memoryview) -> None:
        """Move the position past these bytes, which the caller removes from `data`."""
        self.digest.update(consumed)
        self.offset += len(consumed)
        self.line += scan.count_lines(scan.as_array(consumed))

    def consume(self, size: int) -> bytes:
        consumed = self.data[:size]
        self.data = self.data[size:]
        self.count(consumed)
        return consumed

    def end_of_line(self, start: int = 0) -> int:
        newline = self.data.find(b"\n", start)
        return len(self.data) if newline < 0 else newline + 1

    def end_of_opening(self) -> int:
        """After the opening's last whole line, or after a first line that is longer. 0 if no line is whole."""
        newline = self.data.rfind(b"\n", 0, OPENING_BYTES)
        if newline < 0:
            newline = self.data.find(b"\n")
        return newline + 1

    def settle_encoding(self, given: str | None) -> str:
        """The stream's encoding. From here on a newline is one byte, and a worker can decode its piece alone."""
        encoding = codecs.lookup(given or self._guess_encoding()).name.replace("-", "_").removesuffix("_sig")
        if "\n".encode(encoding) == b"\n":
            self.encoding = encoding
        else:
            decoder = codecs.getincrementaldecoder(encoding)("replace")
            self._convert(lambda chunk: decoder.decode(chunk).encode())
        if self.data.startswith(codecs.BOM_UTF8):
            self.consume(len(codecs.BOM_UTF8))
        if b"\n" not in self.data and b"\r" in self.data:
            self._convert(lambda chunk: chunk.replace(b"\r", b"\n"))
        return encoding

    def _guess_encoding(self) -> str:
        wide = b"\0" in self.data[:_WIDE_PROBE_BYTES]
        if wide:
            available = min(len(self.data), OPENING_BYTES)
            end = available - available % 4  # whole characters, even of UTF-32
        else:
            end = self.end_of_opening()
        return guess_encoding(self.data[: end or OPENING_BYTES], wide)

    def _convert(self, change: Callable[[bytes], bytes]) -> None:
        def convert(chunk: bytes | None) -> bytes | None:
            if not chunk:
                return chunk
            return change(chunk) or None  # half a character gives nothing, and that must not look like the end

        self.data = change(self.data)
        self._chunks = map(convert, self._chunks)
        self.converted = True

    def skip_to(self, offset: int, digest: str) -> bool:
        """Pass over what an earlier run learned. Returns whether it is still the same."""
        last_byte = b"\n"
        while self.offset < offset and (self.data or not self.ended):
            if not self.data and not self.read_more():
                break
            last_byte = self.consume(offset - self.offset)[-1:] or last_byte
        if not (self.data or self.ended):
            self.read_more()
        last_line_has_grown = last_byte != b"\n" and self.data[:1] not in (b"", b"\n", b"\r")
        return not last_line_has_grown and self.digest.hexdigest() == digest
