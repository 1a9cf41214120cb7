"""Rewriting a record whose quotes follow another custom than RFC 4180."""

import re

_ESCAPED_FIELD = re.compile(rb'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_ESCAPE = re.compile(rb'\\(["\\])')
_QUOTED_FIELD = re.compile(rb'"(?:[^"]|"")*"')


def requoted(record: bytes, delimiter: bytes, width: int) -> bytes | None:
    """The record as RFC 4180 has it. None if no custom makes it a whole row."""
    if b'\\"' in record:
        outside_quotes = _ESCAPED_FIELD.sub(b"", record)
        if b'"' not in outside_quotes and outside_quotes.count(delimiter) == width - 1:
            return _ESCAPED_FIELD.sub(_unescaped, record)
    if delimiter == b"\t":  # where a quote may be a character like any other
        cells = record.rstrip(b"\r\n").split(delimiter)
        if len(cells) == width:
            return delimiter.join(cell if _QUOTED_FIELD.fullmatch(cell) else _quoted(cell) for cell in cells) + b"\n"
    return None


def _unescaped(field: re.Match[bytes]) -> bytes:
    return _quoted(_ESCAPE.sub(rb"\1", field[1]))


def _quoted(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'
