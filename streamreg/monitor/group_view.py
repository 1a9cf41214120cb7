"""The groups of an exact fit, or of `score`, in words."""

from collections.abc import Mapping
from typing import Any

from streamreg.core.errors import excerpt
from streamreg.monitor.words import number

_SHOWN_WORST = 5


def worst_line(groups: Mapping[str, Any]) -> str:
    worst = groups["worst"][:_SHOWN_WORST]
    parts = [f"{excerpt(each['group'])} {number(each['loss'], 4)} ({each['rows']:,} rows)" for each in worst]
    return f"The worst groups of {groups['column']}: {', '.join(parts) or 'none is known to the model'}"


def exact_lines(groups: Mapping[str, Any], label: str) -> list[str]:
    """`label` names the loss."""
    lines = [
        f"In-sample, with an exact fit for each of {groups['count']:,} groups: {label} {number(groups['loss'])}",
        worst_line(groups),
    ]
    if groups["pooled"]:
        lines.append(
            f"{groups['pooled']:,} group(s) have too few rows to beat the pooled model, which predicts for them"
        )
    if groups["separated"]:
        lines.append(f"Separation in {groups['separated']:,} group(s), whose coefficients mean nothing; add --l2")
    return lines
