"""Whether a column of whole numbers looks like codes, whose order means nothing. It only ever leads to a hint."""

import re

import numpy as np

JUDGED_ROWS = 2000
_FEWEST_ROWS = 30
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CODE_WORD = re.compile(  # as the last word of a name
    r"id|key|cd|\w*code|zip|postal|fips|plz|sku|naics|sic|type|kind|category|cat|group|segment|cluster|region|state"
    r"|county|country|city|district|zone|store|shop|branch|site|station|dept|department|product|brand|vendor|channel"
    r"|occupation|industry|sector|race|ethnicity|religion|colou?r|status"
)
_QUANTITY_WORD = re.compile(  # as any word
    r"n|num|count|total|sum|mean|avg|min|max|per|in|at|since|to|of|age|size|year|yr|date|time|(year|month|week|day"
    r"|hour|minute|second)s|price|cost|fee|amount|income|salary|rate|score|rank|distance|length|height|weight|area"
    r"|population|pop|elevation|altitude|capacity"
)
_FIRST_YEAR, _LAST_YEAR = 1500, 2200


def look_like_codes(name: str, values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST_ROWS or values.min() < 0 or values.max() > 2**53 or (values % 1).any():
        return False
    distinct = np.unique(values).astype(np.int64)
    words = [word.lower() for word in _WORDS.findall(name)]
    if len(distinct) < 3 or any(map(_QUANTITY_WORD.fullmatch, words)):
        return False
    if words and _CODE_WORD.fullmatch(words[-1]):
        return True
    return 5 <= len(distinct) <= len(values) / 10 and _are_scattered(distinct)


def _are_scattered(distinct: np.ndarray) -> bool:
    """Whether these are long numbers of one length, far apart and on no grid, as postcodes are."""
    low, high = int(distinct[0]), int(distinct[-1])
    if low < 1000 or len(str(low)) != len(str(high)) or _FIRST_YEAR <= low <= high <= _LAST_YEAR:
        return False
    if all(_FIRST_YEAR <= int(str(end)[:4]) <= _LAST_YEAR for end in (low, high)) and len(str(low)) in (6, 8):
        return False  # months or days, as in 20240131
    return high - low >= 10 * len(distinct) and np.gcd.reduce(np.diff(distinct)) == 1
