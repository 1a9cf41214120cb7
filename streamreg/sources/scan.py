"""Finding where records end, so that pieces can be parsed independently and no quote swallows rows."""

import numpy as np

from streamreg.core.jit import inline, kernel

_QUOTE, _NEWLINE, _RETURN, _SPACE, _TAB, _HASH, _BRACE, _BRACKET, _BACKSLASH = b'"\n\r \t#{[\\'
# What `records` gives in place of a number of fields. UNCLOSED stands for any quote that RFC 4180 cannot close.
REORDERED_HEADER, UNDECODABLE, UNCLOSED, NOT_A_ROW = -3, -2, -1, 0
_INCOMPLETE = -1  # in place of a record's end, if more data must come
_LONGEST_QUOTE = 1 << 20  # bytes, of a quoted field that spans lines
_MOST_NESTING = 200


def as_array(data: bytes | memoryview) -> np.ndarray:
    array = np.frombuffer(data, np.uint8)
    array.flags.writeable = False  # each value of this flag would be compiled separately
    return array


@kernel
def count_lines(data: np.ndarray) -> int:
    lines = 0
    for i in range(len(data)):
        lines += data[i] == _NEWLINE
    return lines


@kernel
def flat_objects(data: np.ndarray) -> int:
    """The number of lines if each starts a JSON object and none could nest deeply; otherwise 0."""
    lines, opened = 1, 0
    for i in range(len(data) - 1):
        if data[i] == _NEWLINE:
            if data[i + 1] != _BRACE:
                return 0
            lines, opened = lines + 1, 0
        elif data[i] == _BRACE or data[i] == _BRACKET:
            opened += 1
            if opened > _MOST_NESTING:
                return 0
    return lines if len(data) and data[0] == _BRACE else 0


@inline
def _quoted_field(
    data: np.ndarray, opened: int, delimiter: int, width: int, field: int, first_newline: int, escapes: bool
) -> tuple[int, bool, int]:
    """Scan the record's field number `field`, whose quote is at `opened`.

    Returns where the scan stopped, whether a quote closes the field there, and the record's first newline (or -1).
    """
    size = len(data)
    newlines = 0
    # Were the quote a stray one: the fields so far in this line, and whether all lines before would be whole rows.
    fields_in_line = field
    lines_are_rows = True
    i = opened + 1
    while i < size and (first_newline < 0 or i - opened < _LONGEST_QUOTE):
        if data[i] == _QUOTE:
            if i + 1 == size or data[i + 1] != _QUOTE:
                break
            i += 1  # a doubled quote
        elif escapes and data[i] == _BACKSLASH and i + 1 < size and data[i + 1] in (_QUOTE, _BACKSLASH):
            i += 1
        elif data[i] == delimiter:
            fields_in_line += 1
        elif data[i] == _NEWLINE:
            if first_newline < 0:
                first_newline = i
            lines_are_rows = lines_are_rows and fields_in_line == width
            fields_in_line = 1
            newlines += 1
        i += 1
    closed = i < size and data[i] == _QUOTE
    if closed and newlines:
        ends_field = i + 1 == size or data[i + 1] in (delimiter, _NEWLINE, _RETURN)
        # Two stray quotes in one column make one valid field of the whole rows between them.
        # Only tab-separated text is commonly written with no regard for quotes.
        swallows_rows = delimiter == _TAB and width > 1 and lines_are_rows and fields_in_line == field
        closed = ends_field and not swallows_rows
    return i, closed, first_newline


@inline
def _record(data: np.ndarray, start: int, delimiter: int, width: int, final: bool, escapes: bool) -> tuple[int, int]:
    """The end of the record at `start`, and its number of fields. With `escapes`, a backslash escapes a quote."""
    size = len(data)
    fields = 1
    first_newline = -1  # within quotes
    at_field_start = True
    blank = True
    closes_early = False
    i = start
    while i < size and data[i] != _NEWLINE:
        byte = data[i]
        if byte == delimiter:
            fields += 1
            at_field_start = True
        elif byte == _QUOTE and at_field_start:
            blank = False
            at_field_start = False
            i, closed, first_newline = _quoted_field(data, i, delimiter, width, fields, first_newline, escapes)
            if i + 1 >= size and not final:
                return _INCOMPLETE, 0
            if not closed:
                end = size if first_newline < 0 else first_newline + 1
                return end, UNCLOSED
            if i + 1 < size and data[i + 1] not in (delimiter, _NEWLINE, _RETURN):
                closes_early = closes_early or delimiter == _TAB or data[i - 1] == _BACKSLASH
        else:
            at_field_start = at_field_start and byte == _SPACE
            blank = blank and (byte in (_SPACE, _RETURN, _TAB))
        i += 1
    if i >= size and not final:
        return _INCOMPLETE, 0
    end = min(i + 1, size)
    if fields != width and (blank or data[start] == _HASH):
        return end, NOT_A_ROW
    if fields != width and first_newline >= 0:
        return first_newline + 1, UNCLOSED
    return end, UNCLOSED if closes_early else fields


@kernel
def _escaped_record_end(data: np.ndarray, start: int, delimiter: int, width: int, final: bool) -> int:
    """Where the record ends if backslashes escape its quotes, as Spark's do. 0 if that gives no whole row."""
    end, fields = _record(data, start, delimiter, width, final, True)
    return end if fields == width or end == _INCOMPLETE else 0


@kernel
def records(data: np.ndarray, lines: int, delimiter: int, width: int, final: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where each whole record ends, and how many fields it has. An unclosed quote costs only its own line."""
    ends, fields = np.empty(lines + 1, np.int64), np.empty(lines + 1, np.int64)
    count = start = 0
    while start < len(data):
        end, found = _record(data, start, delimiter, width, final, False)
        if found != width and found != NOT_A_ROW:
            escaped_end = _escaped_record_end(data, start, delimiter, width, final)
            if escaped_end:
                end, found = escaped_end, UNCLOSED
        if end == _INCOMPLETE:
            break
        ends[count], fields[count] = end, found
        start = end
        count += 1
    return ends[:count], fields[:count]
