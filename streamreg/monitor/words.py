"""Figures in words, for the terminal and the page alike."""

import json
import math
from typing import Any

from streamreg import families
from streamreg.core.classwise import INTERCEPT, class_term
from streamreg.core.errors import excerpt
from streamreg.core.tally import RowCounts
from streamreg.families.scores import Scores
from streamreg.monitor.alerts import Alert

SHOWN_WORST = 5  # groups
_FAR_WORSE = 1.4
WEIGHTS = {"online": "online weights", "reference": "reference"}


def number(value: float | None, digits: int = 6) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def scores_of(summary: dict[str, Any]) -> Scores:
    if online := summary.get("online"):
        return families.BY_LEARNER[online["model"]].scores
    return families.BY_NAME[summary["reference"]["model"]].scores


def constant_name(report: dict[str, Any]) -> str:
    """What the best constant is, for a summary or the result of `score`."""
    if "quantile" in report:
        return f"{report['quantile']:g} quantile"
    return "rate" if "offset" in report or "exposure" in report else "mean"


def rows_line(rows: RowCounts) -> str:
    line = f"{rows['read']:,} rows read, {rows['used']:,} used"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in rows["skipped"].items() if count)
    return f"{line}; skipped: {reasons}" if reasons else line


def alert_line(alert: Alert) -> str:
    group = f" in group {alert['group']}" if "group" in alert else ""
    line = f"drift{group} at row {alert['row']:,}: the loss rose"
    for key, changes in ("weights", alert["weights"]), ("means", alert["means"]):
        moves = [f"{m['term']} {number(m['before'], 3)} → {number(m['after'], 3)}" for m in changes]
        line += f"; {key}: {', '.join(moves)}" if moves else ""
    return line


def some(items: list[str], most: int = 6) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def shown_terms(has_online: bool) -> int:
    """The rows of a terminal's table of coefficients. An online run has a table of scores too."""
    return 12 if has_online else 24


def group_loss(name: str, loss: float | None, rows: int) -> str:
    return f"{excerpt(name)} {number(loss, 4)} ({rows:,} row{'s' * (rows != 1)})"


def remarks(summary: dict[str, Any]) -> list[str]:
    """What a reader should know beside the figures."""
    lines = []
    if worst := summary.get("online", {}).get("worst_groups"):
        groups = [group_loss(entry["group"], entry["progressive"], entry["rows"]) for entry in worst[:SHOWN_WORST]]
        lines.append(f"Worst groups by progressive {scores_of(summary).label}: {', '.join(groups)}")
    if interval := summary.get("online", {}).get("interval"):
        lines.append(interval_line(interval))
    if options := [
        f"{name} {summary[name]}" for name in ("power", "quantile", "offset", "exposure") if name in summary
    ]:
        lines.append("Fitted with " + ", ".join(options))
    if effects := summary.get("fixed_effects"):
        counts = [f"{name}: {count:,} level{'s' * (count != 1)}" for name, count in effects.items()]
        lines.append("Fixed effects, not listed. " + ", ".join(counts))
    if (base := (summary["reference"] or {}).get("base")) is not None:
        lines.append(f"Each class's coefficients are its log-odds against {base}")
    if summary["read_as"]:
        lines.append("Read as: " + some(summary["read_as"]))
    if summary["left_out"]:
        lines.append("Left out: " + some([f"{name} ({why})" for name, why in summary["left_out"].items()]))
    if summary["missing"]:
        lines.append("Missing values: " + some([f"{name} {count:,}" for name, count in summary["missing"].items()]))
    if (reference := summary["reference"]) and reference["collinear"]:
        terms = some(reference["collinear"])
        lines.append(f"Collinear, so not identified: {terms}. These have minimum-norm values, and no standard error")
    if reference and reference["unreliable"] and "groups" not in summary:  # the groups' fits decide there
        lines.append(
            "The one-pass reference failed its check on real rows, so predict does not use it; use solve on a file"
        )
    examples = [example for found in summary["skipped_examples"].values() for example in found]
    return [
        *lines,
        *_advice_on_weights(summary),
        *summary["notes"],
        *(f"Skipped {example}" for example in examples[:3]),
    ]


def reference_title(reference: dict[str, Any]) -> str:
    penalties = [f"{key}={reference[key]:.4g}" for key in ("l1", "l2") if reference[key]]
    return ", ".join(["approximate" if reference["approximate"] else "exact", *penalties])


def statistics(reference: dict[str, Any]) -> dict[str, str]:
    family_scores = families.BY_NAME[reference["model"]].scores
    names = {"loss": family_scores.label, "r2": family_scores.r2_label}
    names |= {"sigma2": "σ²", "log_likelihood": "log-likelihood", "aic": "AIC", "bic": "BIC", "rank": "rank"}
    return {label: number(reference[key]) for key, label in names.items() if reference[key] is not None}


def headline(summary: dict[str, Any]) -> str:
    """How good the weights that `predict` uses were, on rows that they had not seen."""
    ahead, label = summary["ahead"], scores_of(summary).label
    line = f"predict uses the {WEIGHTS[summary['weights']]}"
    if ahead["loss"] is None:
        return f"{line}; to judge that on later rows, use streamreg score"
    r2 = "" if ahead.get("r2") is None else f", R² {number(ahead['r2'], 3)}"
    rows = f"{ahead['rows']:,} later row{'s' if ahead['rows'] > 1 else ''}"
    return f"{line}: {label} {number(ahead['loss'], 4)}{r2} on {rows} (a constant had {number(ahead['constant'], 4)})"


def _advice_on_weights(summary: dict[str, Any]) -> list[str]:
    """The fit to a whole file is its default model, even if the rows show that to be a poor one."""
    ahead = summary.get("ahead")
    if not ahead:
        return []
    advice = "; consider --weights online" if summary["weights"] == "reference" else ""
    if ahead["spoiled"]:
        return [f"Wild values or a sudden change have pulled the reference far from the last rows{advice}"]
    if advice and None not in (ahead["loss"], ahead["online"]) and ahead["loss"] > _FAR_WORSE * ahead["online"]:
        return [f"The online weights did far better on later rows, as under drift or after wild values{advice}"]
    return []


def _lateness(delay: int | str | None) -> str:
    if delay is None:
        return "labels late"
    if not delay:
        return "next row"
    return f"{delay} late" if isinstance(delay, str) else f"{delay:,} row{'s' if delay > 1 else ''} late"


def interval_line(interval: dict[str, float]) -> str:
    if interval["coverage"] is None:
        return "There were too few rows for intervals"
    level, coverage, width = 100 * interval["level"], interval["coverage"], number(interval["mean_width"], 4)
    return f"The {level:g}% intervals covered {coverage:.1%} of the targets, and were {width} wide on average"


def reference_loss(summary: dict[str, Any]) -> Any:
    """In-sample: of the groups' exact fits, if there are any."""
    return (summary.get("groups", {}).get("reference") or summary["reference"])["loss"]


def scores(summary: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The table of losses: its header and rows."""
    online, reference, ahead = summary["online"], summary["reference"], summary["ahead"]
    family_scores, mean, last = scores_of(summary), online["baselines"]["mean"], online["baselines"]["last"]
    last_label = "baseline: last target"
    if family_scores.last_metric != family_scores.metric:
        last_label += f", {family_scores.last_metric}"
    rows = []
    if reference:
        rows.append([f"reference ({reference_title(reference)})", ahead["reference"], reference_loss(summary), "", ""])
    rows.append(["online", ahead["online"], online["loss"], online["progressive"], online["rolling"]])
    for key, label in family_scores.labels.items():
        rows.append([f"  {label}", "", "", online.get(key, ""), online[f"rolling_{key}"]])
    rows.append([f"baseline: {constant_name(summary)}", ahead["constant"], "", mean["progressive"], mean["rolling"]])
    rows.append([last_label, "", "", last["progressive"], last["rolling"]])
    cells = [[cell if isinstance(cell, str) else number(cell, 5) for cell in row] for row in rows]
    progressive, rolling = f"progressive,\n{_lateness(online['delay'])}", f"last\n{online['window_rows']:,} rows"
    return [family_scores.label, "later\nrows", "in-sample", progressive, rolling], cells


def comparable(summary: dict[str, Any]) -> tuple[float, dict[str, float]]:
    """The online intercept and coefficients, with levels measured from the reference's baselines."""
    online, reference = summary["online"], summary["reference"] or {}
    if is_multiclass(summary):
        return math.nan, _comparable_by_class(online["coef"], summary["classes"]["labels"], reference)
    return _from_baselines(online["intercept"], dict(online["coef"]), reference)


def is_multiclass(summary: dict[str, Any]) -> bool:
    return "labels" in summary.get("classes", {})


def _from_baselines(intercept: Any, coef: dict[str, Any], reference: dict[str, Any]) -> tuple[float, dict[str, float]]:
    if intercept is not None and None not in coef.values():
        for baseline, others in reference.get("baselines", {}).items():
            intercept += (level := coef.pop(baseline))
            coef |= {name: coef[name] - level for name in others}
    return intercept, coef


def _comparable_by_class(coef: dict[str, float], labels: list[str], reference: dict[str, Any]) -> dict[str, float]:
    """Measured from the reference's base class too."""
    if not coef or None in coef.values():
        return dict(coef)
    terms = [name.removeprefix(class_term(labels[0], "")) for name in list(coef)[: len(coef) // len(labels)]]
    base = reference.get("base")
    measured: dict[str, float] = {}
    origin = {term: 0.0 if base is None else coef[class_term(base, term)] for term in terms}
    for label in labels:
        if label == base:
            continue
        own = {term: coef[class_term(label, term)] - origin[term] for term in terms}
        intercept, own = _from_baselines(own.pop(INTERCEPT), own, reference)
        measured |= {class_term(label, term): value for term, value in ({INTERCEPT: intercept} | own).items()}
    return measured


def finite(value: Any) -> Any:
    """Strict JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(finite(value), indent=indent, allow_nan=False)
