"""Guessing how text is encoded."""

import charset_normalizer

# Left to choose among all code pages, the library takes short Western text for Central European.
_NARROW = ["ascii", "utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def guess_encoding(data: bytes, wide: bool = False) -> str:
    """`wide` says that each character takes several bytes."""
    candidates = _WIDE if wide else _NARROW
    best = charset_normalizer.from_bytes(data, cp_isolation=candidates, threshold=9, preemptive_behaviour=False).best()
    return "utf_8" if best is None else best.encoding
