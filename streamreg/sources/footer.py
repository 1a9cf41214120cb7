"""Notes and totals below the data. A line that could be a row is never taken for one."""

import re
from contextlib import suppress

from streamreg.sources.dialect import NUMBER, Dialect, rows_of

REACH = 1 << 14  # bytes from the end
_TOTAL = re.compile(r"((grand )?totals?|sum(me)?|average|mean|all|(ins)?gesamt):?", re.IGNORECASE)
_REMARK = re.compile(r"^[*©#_†]|: ")


def footer_start(data: bytes, dialect: Dialect, opening: bytes) -> int:
    """Where the footer begins in `data`, the end of a file. `opening` is the start of its rows."""
    width, end, start = len(dialect.names), len(data), len(data)
    first = [row[0].strip() for _, row in rows_of(opening[:REACH].decode(errors="replace"), dialect.delimiter, 20)]
    numbers_lead = 2 * sum(bool(re.fullmatch(r"[\d.,:/TZ+-]+( [\d:]+)?", cell)) for cell in first) > len(first)
    for line in reversed(data[-REACH:].splitlines(keepends=True)[len(data) > REACH :] if width > 1 else []):
        start -= len(line)
        cells = [
            cell.strip() for _, row in rows_of(line.decode(errors="replace"), dialect.delimiter, 1) for cell in row
        ]
        if not cells:
            end = start if end < len(data) else end
            continue
        lead, rest = cells[0], [cell for cell in cells[1:] if cell]
        apart = bool(re.search(rb"\n[\s,;|]*\n$", data[max(start - 256, 0) : start]))
        if any(map(_TOTAL.fullmatch, cells[:3])) and len(cells) == width:
            note = _is_total(cells, data[:start], dialect, opening, opening == data)
        elif line.count(b'"') % 2 or NUMBER.fullmatch(lead):
            note = False
        elif len(cells) < width:  # it is no whole row, but a last line could be one that was cut off
            prose = _REMARK.search(lead) or (" " in lead and not any(map(NUMBER.fullmatch, rest)))
            note = bool(apart or prose or (line.endswith(b"\n") and not rest))
        else:
            note = not rest and bool(_REMARK.search(lead) or (" " in lead and (apart or numbers_lead)))
        if not note:
            break
        end = start
    return end


def _is_total(cells: list[str], above: bytes, dialect: Dialect, opening: bytes, is_whole: bool) -> bool:
    """In a small file, a number must be its column's sum or mean. In a large one, the label must be new."""
    if not is_whole:
        label = next(filter(_TOTAL.fullmatch, cells)).encode()
        return label not in opening[: len(opening) // 2] and label not in above
    rows = [row for _, row in rows_of(above.decode(errors="replace"), dialect.delimiter, len(above))]
    labelled = [any(_TOTAL.fullmatch(cell.strip()) for cell in row[:3]) for row in rows]
    while labelled and labelled[-1]:  # the other lines of the footer
        del rows[-1], labelled[-1]
    for j, cell in enumerate(cells if len(rows) > 1 and not any(labelled) else []):
        for grouping in ",.":
            values = [v for row in rows if len(row) > j and (v := _number(row[j], grouping)) is not None]
            if (found := _number(cell, grouping)) and len(set(values)) > 1:
                wanted = sum(values) / (len(values) if re.search("(?i)average|mean", " ".join(cells[:3])) else 1)
                if abs(found - wanted) <= 0.005 * abs(wanted):
                    return True
    return False


def _number(cell: str, grouping: str) -> float | None:
    with suppress(ValueError):
        return float(re.sub(rf"[\s$€£'{grouping}]", "", cell).replace(",", "."))
    return None
