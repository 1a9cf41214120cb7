"""Unseen levels and absent keys, in words."""

from collections.abc import Mapping
from typing import Any

from streamreg.core.errors import excerpt

_SHOWN_COLUMNS = 10
_TITLES = {"unseen_levels": "rows with a level that the model never saw", "absent_keys": "rows that lack a key"}
_POOLED = {"unseen_group": "of no group that the model saw", "too_few_rows": "of a group with too few rows"}


def unknown_lines(counts: Mapping[str, Any]) -> list[str]:
    """A line for each of the counts that is not empty."""
    lines = [f"{title}: {_by_column(counts[key])}" for key, title in _TITLES.items() if counts[key]]
    if pooled := counts.get("pooled_rows"):
        parts = [f"{rows:,} {_POOLED[reason]}" for reason, rows in pooled.items()]
        lines.append(f"rows that the pooled model predicted: {', '.join(parts)}")
    return lines


def _by_column(rows: dict[str, int]) -> str:
    parts = [f"{count:,} in {excerpt(name)}" for name, count in rows.items()]
    if len(parts) > _SHOWN_COLUMNS:
        parts[_SHOWN_COLUMNS:] = [f"and some in {len(parts) - _SHOWN_COLUMNS:,} more"]
    return ", ".join(parts)
