"""The names that log rotation gives: a.csv.1, a.csv-20240131.gz, a.1.csv, a-2024-01-31.csv."""

import functools
import os
import re
from typing import NamedTuple

_NAME = re.compile(
    r"""
    (?P<stem>.+?)
    (?:
        (?P<before>\.[a-z]+)[._-](?P<last>\d[\d._:T-]*)
        | (?P<copied>\.(?:csv|tsv|jsonl|ndjson|json|log|txt))[._-](?!(?:gz|bz2|zst|lz4|xz|zip)$)[a-z]+
        | (?P<inner>\.\d+|[._-]\d{4}-?\d\d-?\d\d[\d._:T-]*)(?P<after>\.[a-z]+)
        | [.-](?P<only>\d+)
    )?
    (?P<codec>\.(?:gz|bz2|zst|lz4|xz|zip))?
    """,
    re.VERBOSE,
)
_COUNTER_DIGITS = 4  # a longer number is a date


class RotatedName(NamedTuple):
    log: str  # the path before any rotation or compression
    age: tuple[int, ...]  # sorts the oldest first, and the log itself last
    is_stamped: bool  # whether it has a number or a date, as a copy made by hand has not


@functools.lru_cache(maxsize=1 << 16)
def parse(path: str) -> RotatedName:
    folder, name = os.path.split(path)
    parts = _NAME.fullmatch(name)
    assert parts is not None
    log = os.path.join(folder, parts["stem"] + (parts["before"] or parts["copied"] or parts["after"] or ""))
    stamp = parts["last"] or parts["inner"] or parts["only"]
    if stamp is None:
        return RotatedName(log, (2,), False)
    numbers = re.findall(r"\d+", stamp)
    is_counter = len(numbers) == 1 and len(numbers[0]) <= _COUNTER_DIGITS
    return RotatedName(log, (1, -int(numbers[0])) if is_counter else (0, *map(int, numbers)), True)
