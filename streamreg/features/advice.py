"""Whether to advise `--on-error skip`. It is safe for a few accidents, and not for what many rows have in common."""

# Which rows these hit depends on their values or their order, so the rest would be a biased sample.
_SYSTEMATIC = frozenset(["ambiguous number", "mixed currencies", "third class", "undecodable text"])
_FEW = 0.05  # of the rows


def skip_advice(reason: str, bad_rows: int, rows: int) -> str:
    """What to add to the message about the first bad row of a batch."""
    are_few = bad_rows <= max(1, _FEW * rows)
    return ", or pass --on-error skip" if are_few and reason not in _SYSTEMATIC else ""
