"""Unseen levels and absent keys, in words."""

from collections.abc import Mapping
from typing import Any

from streamreg.core.errors import excerpt

_SHOWN_COLUMNS = 10
_TITLES = {"unseen_levels": "rows with a level that the model never saw", "absent_keys": "rows that lack a key"}


def unknown_lines(counts: Mapping[str, Any]) -> list[str]:
    """A line for each of the two counts that is not empty."""
    return [f"{title}: {_by_column(counts[key])}" for key, title in _TITLES.items() if counts[key]]


def _by_column(rows: dict[str, int]) -> str:
    parts = [f"{count:,} in {excerpt(name)}" for name, count in rows.items()]
    if len(parts) > _SHOWN_COLUMNS:
        parts[_SHOWN_COLUMNS:] = [f"and some in {len(parts) - _SHOWN_COLUMNS:,} more"]
    return ", ".join(parts)
