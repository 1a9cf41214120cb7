"""The page: one self-contained HTML file with SVG plots and no script."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamreg.core.terms import PenaltyPath
from streamreg.monitor import plots, words

_PLOTTED, _TRACED, _LISTED = 16, 6, 500
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class GroupRows(NamedTuple):
    """The first rows of the groups' table, and what is said below it."""

    header: list[str]
    rows: list[list[str]]
    remarks: list[str]


@dataclass
class View:
    """What the page shows. It shares nothing with a run, so a server's thread can render it."""

    summary: dict[str, Any]
    history: dict[str, np.ndarray]
    units: dict[str, float]  # each numeric term's standard deviation
    critical: float  # standard errors in half a 95% interval
    snapshot_rows: list[int]
    snapshots: dict[str, list[float]]  # each followed term's weight at those rows
    path: PenaltyPath | None
    groups: GroupRows | None = None


@functools.cache
def _template() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("streamreg.monitor", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = words.number
    return environment.get_template("page.html")


def _terms(view: View) -> list[dict[str, Any]]:
    online, reference = view.summary.get("online") or {}, view.summary["reference"] or {}
    rows = []
    online = online and {"coef": words.comparable(view.summary)[1]}
    for name in {**online.get("coef", {}), **reference.get("coef", {})}:
        found = (
            online.get("coef", {}).get(name),
            reference.get("coef", {}).get(name),
            reference.get("stderr", {}).get(name),
        )
        learned, exact, error = (math.nan if value is None else value for value in found)
        half = view.critical * error
        row = {
            "name": name,
            "online": learned,
            "reference": exact,
            "stderr": error,
            "unit": view.units.get(name, 1.0),
        }
        rows.append(row | {"lower": exact - half, "upper": exact + half})
    return rows


def _charts(view: View) -> list[plots.Lines]:
    summary, charts = view.summary, []
    marks = [(alert["row"], words.alert_line(alert)) for alert in summary.get("alerts", [])[-100:]]
    if len(rows := view.history.get("row", ())) > 1:
        constant = f"running {words.constant_name(view.summary)}"
        series = {"online": view.history["rolling"], constant: view.history["rolling_mean_baseline"]}
        series |= (
            {"last target": view.history["rolling_last_baseline"]} if "rolling_last_baseline" in view.history else {}
        )
        if summary["reference"]:
            series["reference, in-sample"] = np.full(len(rows), words.reference_loss(summary), float)
        title = f"Rolling {words.scores_of(summary).label}"
        charts.append(plots.lines(title, "rows", rows, series, marks, "drift alert", log_y=True, skip=len(rows) // 50))
    if len(view.snapshot_rows) > 1 and view.snapshots:
        scaled = {name: np.multiply(values, view.units.get(name, 1.0)) for name, values in view.snapshots.items()}
        largest = sorted(scaled, key=lambda name: (name not in view.units, -np.abs(scaled[name]).mean()))[:_TRACED]
        traced = {name: scaled[name] for name in largest}
        charts.append(
            plots.lines(
                f"{'Pooled weights' if view.groups else 'Weights'} over time, per standard deviation",
                "rows",
                view.snapshot_rows,
                traced,
                marks,
                "drift alert",
            )
        )
    if path := view.path:
        name, values = path["penalty"], path["values"]
        chosen = [(summary["reference"][name], f"{name} = {summary['reference'][name]:.4g}")]
        coefficients = dict(list(path["standardised_coef"].items())[:8])
        held_out = "MSE" if summary["reference"]["model"] == "linear" else "loss"
        for title, curves in (
            ("Penalty path", coefficients),
            (f"Cross-validated {held_out}", {"held-out folds": path["cv_mse"]}),
        ):
            charts.append(plots.lines(title, name, values, curves, chosen, "chosen", log_x=True))
    return charts


def render(view: View | None, refresh: bool = False, whole: bool = True) -> str:
    """`whole` gives a document, and otherwise a fragment for a notebook. Without a view, it says to wait."""
    shared = {"refresh": refresh, "whole": whole, "policy": POLICY, "plots": plots, "words": words}
    if view is None:
        return _template().render(summary=None, **shared)
    summary, terms = view.summary, _terms(view)

    def size(row: dict[str, Any]) -> float:
        return abs(np.nan_to_num(row["reference" if summary["reference"] else "online"]) * row["unit"])

    largest = sorted(terms, key=size, reverse=True)[:_PLOTTED]
    return _template().render(
        summary=summary,
        online=summary.get("online"),
        reference=summary["reference"],
        groups=view.groups,
        charts=_charts(view),
        intervals=plots.intervals(largest),
        terms=terms[:_LISTED],
        term_count=len(terms),
        **shared,
    )
