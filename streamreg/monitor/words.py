"""Figures in words, for the terminal and the page alike."""

import json
import math
from typing import Any

from streamreg import families
from streamreg.core.tally import RowCounts
from streamreg.families.scores import Scores
from streamreg.monitor.alerts import Alert


def number(value: float | None, digits: int = 6) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def scores_of(summary: dict[str, Any]) -> Scores:
    if online := summary.get("online"):
        return families.BY_LEARNER[online["model"]].scores
    return families.BY_NAME[summary["reference"]["model"]].scores


def rows_line(rows: RowCounts) -> str:
    line = f"{rows['read']:,} rows read, {rows['used']:,} used"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in rows["skipped"].items() if count)
    return f"{line}; skipped: {reasons}" if reasons else line


def alert_line(alert: Alert) -> str:
    line = f"drift at row {alert['row']:,}: the loss rose"
    for key, changes in ("weights", alert["weights"]), ("means", alert["means"]):
        moves = [f"{m['term']} {number(m['before'], 3)} → {number(m['after'], 3)}" for m in changes]
        line += f"; {key}: {', '.join(moves)}" if moves else ""
    return line


def _some(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def remarks(summary: dict[str, Any]) -> list[str]:
    """What a reader should know beside the figures."""
    lines = []
    if summary["read_as"]:
        lines.append("Read as: " + _some(summary["read_as"]))
    if summary["left_out"]:
        lines.append("Left out: " + _some([f"{name} ({why})" for name, why in summary["left_out"].items()]))
    if summary["missing"]:
        lines.append("Missing values: " + _some([f"{name} {count:,}" for name, count in summary["missing"].items()]))
    if (reference := summary["reference"]) and reference["collinear"]:
        lines.append(f"Collinear, so the minimum-norm solution is shown: {_some(reference['collinear'])}")
    if reference and reference["unreliable"]:
        lines.append("The classes changed so much along the rows that the one-pass reference is unreliable; use solve")
    examples = [example for found in summary["skipped_examples"].values() for example in found]
    return [*lines, *summary["notes"], *(f"Skipped {example}" for example in examples[:3])]


def reference_title(reference: dict[str, Any]) -> str:
    penalties = [f"{key}={reference[key]:.4g}" for key in ("l1", "l2") if reference[key]]
    return ", ".join(["approximate" if reference["approximate"] else "exact", *penalties])


def statistics(reference: dict[str, Any]) -> dict[str, str]:
    family_scores = families.BY_NAME[reference["model"]].scores
    names = {"loss": family_scores.label, "r2": family_scores.r2_label}
    names |= {"sigma2": "σ²", "log_likelihood": "log-likelihood", "aic": "AIC", "bic": "BIC", "rank": "rank"}
    return {label: number(reference[key]) for key, label in names.items() if reference[key] is not None}


def scores(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The table of losses: its header and rows."""
    online, reference = summary["online"], summary["reference"]
    family_scores, baselines = scores_of(summary), online["baselines"]
    last_label = "last target"
    if family_scores.last_metric != family_scores.metric:
        last_label += f", {family_scores.last_metric}"
    window = f"rolling ({online['window_rows']:,} rows)"
    rows = [[f"online {family_scores.label}", online["progressive"], online["rolling"], online["loss"]]]
    rows += [
        [f"  {label}", online.get(key, ""), online[f"rolling_{key}"], ""] for key, label in family_scores.labels.items()
    ]
    for key, label in ("mean", "running mean"), ("last", last_label):
        rows.append([f"baseline: {label}", baselines[key]["progressive"], baselines[key]["rolling"], ""])
    if reference:
        rows.append([f"reference ({reference_title(reference)})", "", "", reference["loss"]])
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows]
    return ["", "progressive", window, "in-sample"], cells


def comparable(summary: dict[str, Any]) -> tuple[float, dict[str, float]]:
    """The online intercept and coefficients, with levels measured from the reference's baselines."""
    online = summary["online"]
    intercept, coef = online["intercept"], dict(online["coef"])
    if intercept is not None and None not in coef.values():
        for baseline, others in (summary["reference"] or {}).get("baselines", {}).items():
            intercept += (level := coef.pop(baseline))
            coef |= {name: coef[name] - level for name in others}
    return intercept, coef


def finite(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(finite(value), indent=indent, allow_nan=False)
