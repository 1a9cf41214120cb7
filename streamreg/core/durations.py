"""Durations as users write them, such as 15min or 7d."""

import re

_UNITS = {
    0.001: ("ms",),
    1: ("s", "sec", "second"),
    60: ("m", "min", "minute"),
    3600: ("h", "hr", "hour"),
    86400: ("d", "day"),
    604800: ("w", "week"),
}
_SECONDS = {word: seconds for seconds, words in _UNITS.items() for word in words}


def seconds(text: str) -> float | None:
    """None unless the text is a duration above zero."""
    parts = re.fullmatch(r"(\d+\.?\d*) ?(ms|[a-z]+?)s?", text.strip().lower())
    if not parts or parts[2] not in _SECONDS:
        return None
    return float(parts[1]) * _SECONDS[parts[2]] or None
