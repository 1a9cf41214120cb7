"""How a text file was saved: its encoding, and for CSV its delimiter and header row."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import charset_normalizer

from streamreg.core.errors import StreamregError
from streamreg.sources.base import folded, tidy

# Left to choose among all code pages, the library takes short Western text for Central European.
_NARROW, _WIDE = ["ascii", "utf_8", "cp1252"], ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", " ": "spaces"}
_TITLE_ROWS = 1000
NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?%?")


def encoding_of(data: bytes, wide: bool = False) -> str:
    among = _WIDE if wide else _NARROW
    best = charset_normalizer.from_bytes(data, cp_isolation=among, threshold=9, preemptive_behaviour=False).best()
    return "utf_8" if best is None else best.encoding


@dataclass
class Dialect:
    delimiter: str
    names: list[str]
    lines: int  # up to and including the header
    found: bool = True  # whether the header holds a name that was asked for
    decimals: dict[str, str] = field(default_factory=dict)  # by "column 0" and so on
    notes: list[str] = field(default_factory=list)


def _rows(text: str, delimiter: str, most: int) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, each with the number of its last line."""
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # a very long field: the rows before it must do
        rows.extend((reader.line_num, row) for row in itertools.islice(reader, most) if any(map(str.strip, row)))
    return rows


def _candidates(text: str, wanted: set[str], delimiters: Sequence[str], most: int) -> tuple[tuple, Dialect] | None:
    """The row that looks most like the header, with its score."""
    best = None
    for delimiter in delimiters:
        rows = _rows(text, delimiter, most)
        widths = Counter(len(row) for _, row in rows[-20:] if not row[0].startswith("#"))
        usual = widths.most_common(1)[0][0] if widths else 0
        for index, (line, row) in enumerate(rows):
            names = [tidy(cell) for cell in row]
            comment = names[0].startswith("#") and names[0].casefold() not in wanted
            names[0] = re.sub(r"^# ", "", names[0]) if comment else names[0]
            hits = len(wanted.intersection(name.casefold() for name in names))
            filled = sum(map(bool, names))
            fits = abs(len(row) - usual) <= 1 and (delimiter != " " or bool(hits))
            body = [other for _, other in rows[index + 1 : index + 3]]
            follows = len(row) > 1 and all(len(other) == len(row) for other in body)
            score = (hits, fits, filled if hits else min(filled, 2), follows, not comment)
            if best is None or score > best[0]:
                if len(body) > 1 and all(len(other) == len(row) + 1 for _, other in rows[index + 1 : index + 21]):
                    if not any(other[-1].strip() for other in body):
                        names.append("")  # each row ends in a delimiter
                    elif all(str(k) == other[0] for k, other in enumerate(body, 1)):
                        names.insert(0, "")  # R's row numbers
                best = score, Dialect(delimiter, names, line, bool(hits))
    return best


def find_header(text: str, wanted: Sequence[str], delimiter: str | None) -> Dialect | None:
    """The header is the row that holds the names that were asked for; it also shows the delimiter."""
    names = set(map(folded, wanted))
    delimiters = [delimiter] if delimiter else list(_DELIMITERS)
    start = "\n".join(text.split("\n", 3)[:3])
    best = _candidates(start, names, [d for d in delimiters[:4] if d in start], 3)
    if best is None or best[0][0] < max(len(names), 1) or not all(best[0]) or best[0][2] < len(best[1].names):
        best = _candidates(text, names, [d for d in delimiters if d in text or d == delimiters[0]], _TITLE_ROWS)
    if best is None:
        return None
    dialect = best[1]
    if dialect.delimiter != ",":
        dialect.notes.append(f"separated by {_DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))}")
    if dialect.lines > 1:
        dialect.notes.append(f"header on line {dialect.lines}")
    return dialect


def check_header(dialect: Dialect, name: str) -> None:
    cells = [cell for cell in dialect.names if cell]
    if not dialect.found and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= len(cells):
        raise StreamregError(f"{name} has no header: line {dialect.lines} holds numbers; add a row of column names")


_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?", re.IGNORECASE)


def footer_start(data: bytes, dialect: Dialect, opening: bytes) -> int:
    """Where the notes below the data begin, in the last stretch of a file. `opening` is its first rows."""
    lines = data[-(1 << 14) :].splitlines(keepends=True)[len(data) > 1 << 14 :]
    width, end, start, noted = len(dialect.names), len(data), len(data), False
    first = next(iter(_rows(opening[:4096].decode(errors="replace"), dialect.delimiter, 5)), (0, [""]))[1][0]
    numbers_lead = bool(NUMBER.match(first.strip()))
    for line in reversed(lines if width > 1 else []):
        start -= len(line)
        text = line.decode(errors="replace")
        cells = [cell.strip() for _, row in _rows(text, dialect.delimiter, 1) for cell in row]
        if not cells:
            end = start if noted else end
            continue
        lead, rest = cells[0], [cell for cell in cells[1:] if cell]
        if _TOTAL.fullmatch(lead) and opening.count(lead.encode()) <= (line in opening):
            note = True
        elif line.count(b'"') % 2 or NUMBER.fullmatch(lead):
            note = False
        elif len(cells) < width or not rest:
            # A lone word could be the start of a row that was cut off, where rows start with words.
            prose = (numbers_lead and not NUMBER.match(lead)) or bool(re.search(r"^\W|: | .* ", lead))
            spaced = bool(re.search(rb"\n[\s,;|]*\n$", data[max(start - 256, 0) : start]))
            whole = line.endswith(b"\n") and not rest and len(cells) < width
            note = spaced or whole or (prose and not (rest and NUMBER.fullmatch(rest[0]) and ":" not in lead))
        else:
            note = numbers_lead and " " in lead and not any(NUMBER.match(cell) for cell in cells)
        if not note:
            break
        end, noted = start, True
    return end
