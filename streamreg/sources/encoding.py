"""Guessing how text is encoded."""

import codecs

import charset_normalizer

_UNICODE = ["ascii", "utf_8"]
# Left to choose among all code pages, the library takes short Western text for Central European.
_WESTERN = ["cp1252"]
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def guess_encoding(data: bytes, wide: bool = False) -> str:
    """`wide` says that each character takes several bytes."""
    # A wide encoding has a zero byte in each newline. Fewer are stray ones.
    if wide and (data.startswith(_WIDE_MARKS) or data.count(b"\0") >= data.count(b"\n") / 2):
        return _best_of(_WIDE, data) or "utf_8"
    # Other text is hardly ever valid UTF-8, though a lone euro sign can look more natural in Windows-1252.
    return _best_of(_UNICODE, data) or _best_of(_WESTERN, data) or "utf_8"


def _best_of(candidates: list[str], data: bytes) -> str | None:
    best = charset_normalizer.from_bytes(data, cp_isolation=candidates, threshold=9, preemptive_behaviour=False).best()
    return None if best is None else best.encoding
