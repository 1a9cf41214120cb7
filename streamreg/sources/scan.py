"""Finding where records end, so that pieces can be parsed apart and no quote swallows rows."""

import numpy as np

from streamreg.core.jit import inline, kernel

_QUOTE, _NEWLINE, _RETURN, _SPACE, _TAB, _HASH, _BRACE = b'"\n\r \t#{'
# What `records` gives in place of a number of fields.
UNDECODABLE, UNCLOSED, NOT_A_ROW = -2, -1, 0
_LONGEST_QUOTE = 1 << 20


def as_array(data: bytes | memoryview) -> np.ndarray:
    array = np.frombuffer(data, np.uint8)
    array.flags.writeable = False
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
        elif data[i] | 32 == _BRACE:  # or a bracket
            opened += 1
            if opened > 200:
                return 0
    return lines if len(data) and data[0] == _BRACE else 0


@inline
def _record(data: np.ndarray, start: int, delimiter: int, width: int, final: bool) -> tuple[int, int]:
    """The end of the record at `start` and its number of fields. The end is -1 if more data must come."""
    n, i, fields, first_break = len(data), start, 1, -1
    at_start, blank = True, True
    while i < n and data[i] != _NEWLINE:
        byte = data[i]
        if byte == delimiter:
            fields, at_start = fields + 1, True
        elif byte == _QUOTE and at_start:
            opened, blank, at_start = i, False, False
            in_line, lines, row_like = fields, 0, True
            i += 1
            while i < n and (first_break < 0 or i - opened < _LONGEST_QUOTE):
                if data[i] == _QUOTE:
                    if i + 1 == n or data[i + 1] != _QUOTE:
                        break
                    i += 1
                elif data[i] == delimiter:
                    in_line += 1
                elif data[i] == _NEWLINE:
                    first_break = i if first_break < 0 else first_break
                    row_like, in_line, lines = row_like and in_line == width, 1, lines + 1
                i += 1
            if i + 1 >= n and not final:
                return -1, 0
            closed = i < n and data[i] == _QUOTE
            if closed and lines:
                after = data[i + 1] if i + 1 < n else _NEWLINE
                closed = after in (delimiter, _NEWLINE, _RETURN)
                # Two stray quotes in one column make one valid field of the whole rows between them.
                if row_like and in_line == fields and width > 1 and (lines > 1 or width > 2):
                    closed = False
            if not closed:
                return first_break + 1 if first_break >= 0 else n, UNCLOSED
        else:
            at_start = at_start and byte == _SPACE
            blank = blank and (byte in (_SPACE, _RETURN, _TAB))
        i += 1
    if i >= n and not final:
        return -1, 0
    if fields != width and (blank or data[start] == _HASH):
        return min(i + 1, n), NOT_A_ROW
    if fields != width and first_break >= 0:
        return first_break + 1, UNCLOSED
    return min(i + 1, n), fields


@kernel
def records(data: np.ndarray, lines: int, delimiter: int, width: int, final: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where each whole record ends, and how many fields it has. An unclosed quote costs only its own line."""
    ends, fields = np.empty(lines + 1, np.int64), np.empty(lines + 1, np.int64)
    count = start = 0
    while start < len(data):
        start, fields[count] = _record(data, start, delimiter, width, final)
        if start < 0:
            break
        ends[count] = start
        count += 1
    return ends[:count], fields[:count]
