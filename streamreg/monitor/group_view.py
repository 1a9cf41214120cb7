"""The groups of an exact fit, or of `score`, in words."""

from collections.abc import Mapping
from typing import Any

from streamreg.monitor.words import SHOWN_WORST, group_loss, number


def worst_line(groups: Mapping[str, Any], opening: str = "The") -> str:
    parts = [group_loss(each["group"], each["loss"], each["rows"]) for each in groups["worst"][:SHOWN_WORST]]
    return f"{opening} worst groups of {groups['column']}: {', '.join(parts) or 'none is known to the model'}"


def exact_lines(groups: Mapping[str, Any], label: str) -> list[str]:
    """`label` names the loss."""
    if not (fits := groups["reference"]):
        return []
    lines = [
        f"In-sample, with an exact fit for each of {groups['count']:,} group(s): {label} {number(fits['loss'])}",
        worst_line({**groups, **fits}, "In-sample, the"),
    ]
    if fits["pooled"]:
        lines.append(f"The pooled fit predicts for {fits['pooled']:,} group(s) whose rows are too few for a better one")
    if fits["separated"]:
        lines.append(f"Separation in {fits['separated']:,} group(s), whose coefficients mean nothing; add --l2")
    return lines
