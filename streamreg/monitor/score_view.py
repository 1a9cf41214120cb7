"""The result of `score` on a terminal."""

from typing import Any

from rich.console import Console

from streamreg import families
from streamreg.core.batch_means import LEVEL
from streamreg.families.scores import Scores
from streamreg.monitor import words
from streamreg.monitor.group_view import worst_line
from streamreg.monitor.terminal import say, table
from streamreg.monitor.unknowns import unknown_lines
from streamreg.monitor.words import number

_SHOWN_EXAMPLES = 3
_ROUNDING = 1e-10


def print_scores(to: Console, report: dict[str, Any]) -> None:
    scores = families.BY_NAME[report["model"]].scores
    labels = {"loss": scores.label, **scores.labels, **scores.detail_labels}
    first, *others = report["models"]
    title = report["target"]
    if positive := report.get("classes", {}).get("positive"):
        title += f" = {positive}"
    say(to, f"{title}: {words.rows_line(report['rows'])}", "bold")
    tables = [_figures(report, scores, labels)]
    if "confusion" in first:
        tables += [_confusion(first, report.get("classes", {})), _calibration(first)]
    for header, rows in tables:
        to.print()
        to.print(table(header, rows))
    for other in others:
        to.print()
        say(to, f"{first['path']} minus {other['path']}", "bold")
        to.print(table(*_differences(other["difference"], scores, labels)))
    to.print()
    for line in _remarks(report):
        say(to, line)


def _figure(value: float | None, has_unit: bool) -> str:
    """A constant's R² on the rows that it came from is 0, not the rounding error of a sum."""
    is_noise = value is not None and not has_unit and abs(value) < _ROUNDING
    return "0" if is_noise else number(value, 5)


def _figures(report: dict[str, Any], scores: Scores, labels: dict[str, str]) -> tuple[list[str], list[list[str]]]:
    def cells(figures: dict[str, Any]) -> list[str]:
        return [_figure(figures[key], has_unit=key in scores.costs) for key in labels]

    rows = [[f"{model['path']} ({model['weights']})", *cells(model)] for model in report["models"]]
    rows.append(["constant", *cells(report["constant"])])
    return ["model (weights)", *labels.values()], rows


def _confusion(model: dict[str, Any], classes: dict[str, str | None]) -> tuple[list[str], list[list[str]]]:
    positive, negative = classes.get("positive") or "positive", classes.get("negative") or "negative"
    counts = {
        key: f"{count:,}" if isinstance(count, int) else number(count) for key, count in model["confusion"].items()
    }
    rows = [
        [f"predicted {positive}", counts["true_positive"], counts["false_positive"]],
        [f"predicted {negative}", counts["false_negative"], counts["true_negative"]],
    ]
    return [f"{model['path']} at 0.5", f"was {positive}", f"was {negative}"], rows


def _calibration(model: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    rows = []
    for part in model["calibration"]:
        shares = [f"{part[key]:#.3g}" for key in ("predicted", "observed")]
        rows.append([f"{part['low']:.1f} to {part['high']:.1f}", f"{part['rows']:,}", *shares])
    return ["probability", "rows", "mean prediction", "observed share"], rows


def _differences(
    differences: dict[str, Any], scores: Scores, labels: dict[str, str]
) -> tuple[list[str], list[list[str]]]:
    rows = []
    for key, difference in differences.items():
        low, high = difference["low"], difference["high"]
        interval = "-" if low is None or high is None else f"{number(low, 3)} to {number(high, 3)}"
        label = labels[key] + (" *" if difference["errors"] == "batch means" else "")
        rows.append([label, number(difference["value"], 3), interval, _verdict(low, high, key in scores.costs)])
    return ["", "difference", f"{LEVEL:.0%} interval", "the first is"], rows


def _verdict(low: float | None, high: float | None, is_cost: bool) -> str:
    if low is None or high is None:
        return "-"
    if low == high == 0:
        return "the same"
    if low <= 0 <= high:
        return "unclear"
    is_lower = high < 0
    return "better" if is_lower == is_cost else "worse"


def _constant_line(report: dict[str, Any]) -> str:
    constant, path = report["constant"]["prediction"], report["models"][0]["path"]
    if isinstance(constant, dict):
        return f"The constant gives each class its share of the training rows of {path}"
    name = words.constant_name(report)
    scaled = ", times each row's exposure" if name == "rate" else ""
    return f"The constant is {number(constant, 5)}, the training {name} of {path}{scaled}"


def _remarks(report: dict[str, Any]) -> list[str]:
    first, *others = report["models"]
    lines = []
    if any(found["errors"] == "batch means" for other in others for found in other["difference"].values()):
        lines.append("* By batch means, which allow for neighbouring rows being alike")
    lines.append(_constant_line(report))
    if "groups" in first:
        lines.append(worst_line(first["groups"]))
    if weight := report["weight"]:
        if weight["used"]:
            lines.append(f"Rows are weighted by {weight['column']}")
        else:
            lines.append(f"Rows are not weighted, since the data has no column {weight['column']}")
    if first.get("ranking") == "binned":
        lines.append("The rows were too many to keep, so they were ranked in fine bins")
    for model in report["models"]:
        lines += [f"For {model['path']}, {line}" for line in unknown_lines(model)]
    examples = [example for found in report["skipped_examples"].values() for example in found]
    return lines + [f"Skipped {example}" for example in examples[:_SHOWN_EXAMPLES]]
