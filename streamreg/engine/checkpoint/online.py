"""The learner and its monitors in a checkpoint."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg.core.checks import require
from streamreg.core.growing import with_rows
from streamreg.engine.checkpoint import group_learners, learner, position, softmax_learner, waiting
from streamreg.engine.checkpoint.exact import read_block, write_block
from streamreg.engine.state import Epochs, Online, State
from streamreg.families import LOGISTIC
from streamreg.model.document import Document, array, number, numbers
from streamreg.model.section import read_weights, write_weights
from streamreg.monitor import constants, drift, intervals
from streamreg.monitor import groups as g
from streamreg.monitor import holdout as h
from streamreg.monitor import metrics as m
from streamreg.monitor.alerts import Alert, AlertLog, Change
from streamreg.monitor.classes import ClassHoldout
from streamreg.monitor.group_errors import GroupHoldout
from streamreg.monitor.spoilage import Spoilage
from streamreg.online.grouped import GroupedWeights
from streamreg.online.softmax import SoftmaxWeights
from streamreg.online.weights import Weights

_SCORES = {
    "weight": m.WEIGHT,
    "loss": m.LOSS,
    "mean_loss": m.MEAN_LOSS,
    "last_loss": m.LAST_LOSS,
    "second_score": m.SECOND_SCORE,
}
_WINDOW = _SCORES | {"time": m.TIME}
_WINDOW_ROWS = {"target": m.TARGET, "prediction": m.PREDICTION}
_CONSTANT = {"value": constants.VALUE, "weight": constants.WEIGHT, "rows": constants.ROWS}
_DRIFT = {
    "rows": drift.ROWS,
    "error_sum": drift.ERROR_SUM,
    "error_squares": drift.ERROR_SQUARES,
    "uncapped_squares": drift.UNCAPPED_SQUARES,
    "repeats": drift.REPEATS,
    "ticks": drift.TICKS,
    "level": drift.LEVEL,
    "row_spread": drift.ROW_SPREAD,
    "tick_spread": drift.TICK_SPREAD,
    "mean_square": drift.MEAN_SQUARE,
    "target_size": drift.TARGET_SIZE,
    "quiet": drift.QUIET,
}
_SEGMENTS = {
    "start": h.START,
    "constant": h.CONSTANT,
    "rows": h.ROWS,
    "weight": h.WEIGHT,
    "deviation": h.DEVIATION,
    "squares": h.SQUARES,
    "constant_loss": h.CONSTANT_LOSS,
    "online_loss": h.ONLINE_LOSS,
    "reference_loss": h.REFERENCE_LOSS,
}
_LATEST = {"edge": h.EDGE, "online_error": h.ONLINE_ERROR, "reference_error": h.REFERENCE_ERROR}
_INTERVALS = {
    "error_size": intervals.SIZE,
    "wild_run": intervals.WILD_RUN,
    "lower_factor": intervals.LOWER_FACTOR,
    "upper_factor": intervals.UPPER_FACTOR,
    "errors": intervals.ERRORS,
    "judged": intervals.JUDGED,
    "covered": intervals.COVERED,
    "widths": intervals.WIDTHS,
}


def write(online: Online, keep_targets: bool) -> Document:
    snapshots = zip(online.history.rows, online.history.weights, strict=True)
    return {
        "learner": _write_learner(online.weights),
        **({} if online.groups is None else {"groups": _write_groups(online.groups, online.intervals, keep_targets)}),
        "metrics": _write_metrics(online.metrics, keep_targets),
        "drift": {
            **{name: number(online.drift.state[at]) for name, at in _DRIFT.items()},
            "last_target": number(online.drift.state[drift.LAST_TARGET] if keep_targets else math.nan),
            "scores": numbers(online.drift.scores),
        },
        "snapshots": [{"row": row, "weights": write_weights(weights, as_lists=True)} for row, weights in snapshots],
        "alerts": {"count": online.alerts.count, "latest": [_alert(alert, number) for alert in online.alerts.latest]},
        "holdout": _write_holdout(online.holdout, online.spoilage),
        "intervals": online.intervals and {name: number(online.intervals.state[at]) for name, at in _INTERVALS.items()},
        "waiting": None if online.waiting is None else waiting.write(online.waiting),
        "epochs": {
            "losses": numbers(online.epochs.losses),
            "position": position.write(online.epochs.position),
            "loss_sum": number(online.epochs.loss_sum),
            "weight_sum": number(online.epochs.weight_sum),
        },
    }


def read(document: Document, state: State) -> Online:
    online = Online.start(state.settings, state.family, state.encoder.schema.intercept)
    if isinstance(online.weights, SoftmaxWeights):
        blank = Online.start(state.settings, LOGISTIC, state.encoder.schema.intercept).weights
        assert isinstance(blank, Weights)
        online.weights = softmax_learner.read(document["learner"], blank)
    elif isinstance(online.weights, GroupedWeights):
        group_learners.read(document["learner"], online.weights, len(state.encoder.groups or ()))
    else:
        learner.read(document["learner"], online.weights)
    if online.groups is not None:
        online.groups.reserve(document["groups"]["count"], online.weights.width)
        _read_groups(document["groups"], online.groups, online.intervals)
    _read_metrics(document["metrics"], online.metrics)
    for name, at in (_DRIFT | {"last_target": drift.LAST_TARGET}).items():
        online.drift.state[at] = float(document["drift"][name])
    online.drift.scores = array(document["drift"]["scores"], shape=(drift.MEMORY,))
    require(0 <= online.drift.state[drift.ROWS] < drift.TICK)
    for snapshot in document["snapshots"]:
        online.history.add(snapshot["row"], read_weights(snapshot["weights"]))
    alerts, epochs = document["alerts"], document["epochs"]
    online.alerts = AlertLog([_alert(alert, float) for alert in alerts["latest"]], alerts["count"])
    _read_holdout(document["holdout"], online.holdout, online.spoilage)
    if online.intervals is not None:
        for name, at in _INTERVALS.items():
            online.intervals.state[at] = float(document["intervals"][name])
    if online.waiting is not None:
        waiting.read(document["waiting"], online.waiting, state.encoder.layout.slot_count)
    online.epochs = Epochs(
        losses=array(epochs["losses"]).tolist(),
        position=position.read(epochs["position"]),
        loss_sum=float(epochs["loss_sum"]),
        weight_sum=float(epochs["weight_sum"]),
    )
    return online


def _write_learner(weights: Weights | SoftmaxWeights | GroupedWeights) -> Document:
    if isinstance(weights, GroupedWeights):
        return group_learners.write(weights)
    return softmax_learner.write(weights) if isinstance(weights, SoftmaxWeights) else learner.write(weights)


def _group_fields(groups: g.GroupMonitor, bounds: intervals.Intervals | None) -> dict[str, np.ndarray]:
    """Views, with a first axis for the groups."""
    views = {name: groups.sums[:, at] for name, at in (("rows", g.ROWS), ("weight", g.WEIGHT), ("loss", g.LOSS))}
    views |= {f"drift.{name}": groups.states[:, at] for name, at in _DRIFT.items()}
    views |= {"drift.last_target": groups.states[:, drift.LAST_TARGET], "drift.scores": groups.scores}
    views["earlier_weights"] = groups.earlier
    if bounds is not None:
        sizes = bounds.group_states = with_rows(bounds.group_states, groups.count)
        views |= {f"intervals.{name}": sizes[:, at] for name, at in _INTERVALS.items() if at < intervals.GROUP_FIELDS}
    return {name: view[: groups.count] for name, view in views.items()}


def _write_groups(groups: g.GroupMonitor, bounds: intervals.Intervals | None, keep_targets: bool) -> Document:
    fields = _group_fields(groups, bounds)
    if not keep_targets:
        fields["drift.last_target"] = np.full(groups.count, np.nan)
    return {"count": groups.count, "tested": groups.tested, **fields}


def _read_groups(document: Document, groups: g.GroupMonitor, bounds: intervals.Intervals | None) -> None:
    groups.tested = int(document["tested"])
    for name, view in _group_fields(groups, bounds).items():
        view[...] = array(document[name], shape=view.shape)
    require(np.array_equal(groups.states[:, drift.ROWS], groups.sums[:, g.ROWS] % g.TICK))


def _alert(alert: Alert, convert: Callable[[float], Any]) -> Alert:
    """An alert is saved in the form that the JSON gives it, with its numbers converted."""

    def converted(changes: list[Change]) -> list[Change]:
        return [Change(term=c["term"], before=convert(c["before"]), after=convert(c["after"])) for c in changes]

    weights, means = converted(alert["weights"]), converted(alert["means"])
    saved = Alert(kind=alert["kind"], row=alert["row"], terms=alert["terms"], weights=weights, means=means)
    if "group" in alert:
        saved["group"] = alert["group"]
    return saved


def _write_metrics(metrics: m.Metrics, keep_targets: bool) -> Document:
    sums, window = metrics.sums.tolist(), metrics.window()
    final_figures = metrics.final_figures if keep_targets else metrics.figures_of_rows()
    return {
        "rows": metrics.rows,
        "sums": {name: number(sums[at]) for name, at in _SCORES.items()},
        "target_mean": number(sums[m.MEAN]),
        "target_squares": number(sums[m.SQUARES]),
        "last_deviation": number(sums[m.LAST] - sums[m.MEAN]),
        "constant": metrics.running_constant and _write_constant(metrics.running_constant),
        "lags": number(sums[m.LAGS]),
        "newest_time": number(sums[m.NEWEST]),
        "late_rows": metrics.counts[m.BEHIND],
        "window": {
            **{name: window[:, at] for name, at in _WINDOW.items()},
            **{name: window[:, at] if keep_targets else None for name, at in _WINDOW_ROWS.items()},
        },
        "final_figures": [{"name": name, "value": number(value)} for name, value in final_figures.items()],
        "curve": {"stride": metrics.counts[m.STRIDE], "points": metrics.curve[: metrics.counts[m.POINTS]]},
    }


def _read_metrics(document: Document, metrics: m.Metrics) -> None:
    sums, counts, points = metrics.sums, metrics.counts, document["curve"]["points"]
    for name, at in _SCORES.items():
        sums[at] = float(document["sums"][name])
    sums[m.MEAN], sums[m.SQUARES] = float(document["target_mean"]), float(document["target_squares"])
    sums[m.LAST], sums[m.NEWEST] = sums[m.MEAN] + float(document["last_deviation"]), float(document["newest_time"])
    sums[m.LAGS] = float(document["lags"])
    if metrics.family.has_classes:  # a class, or a share of exactly a half, must come back as it was
        sums[m.LAST] = round(sums[m.LAST], 14)
    if metrics.running_constant is not None:
        _read_constant(document["constant"], metrics.running_constant)
    counts[m.ROWS], counts[m.BEHIND] = document["rows"], document["late_rows"]
    counts[m.STRIDE], counts[m.POINTS] = document["curve"]["stride"], len(points)
    require(counts.min() >= 0 and len(points) < m.MOST_POINTS)
    metrics.curve[: len(points)] = points

    window = np.full((len(document["window"]["loss"]), m.FIELDS), np.nan)
    for name, at in (_WINDOW | _WINDOW_ROWS).items():
        if document["window"][name] is not None:
            window[:, at] = document["window"][name]
    metrics.set_window(window)
    metrics.final_figures = {figure["name"]: float(figure["value"]) for figure in document["final_figures"]}


def _write_constant(constant: constants.RunningConstant) -> Document:
    points = constant.points[:, : int(constant.state[constants.POINTS])]
    return {"points": points} | {name: number(constant.state[at]) for name, at in _CONSTANT.items()}


def _read_constant(document: Document, constant: constants.RunningConstant) -> None:
    for name, at in _CONSTANT.items():
        constant.state[at] = float(document[name])
    values, weights = array(document["points"], shape=(2, len(document["points"][0])))
    require(len(values) < constants.MOST_POINTS)
    constant.points[:, : len(values)] = values, weights
    constant.state[constants.POINTS] = len(values)


def _write_holdout(holdout: h.Holdout, spoilage: Spoilage) -> Document:
    latest, kept = holdout.latest(), spoilage.kept()
    return {
        "segments": {name: numbers(holdout.segments[:, at]) for name, at in _SEGMENTS.items()},
        "reference": holdout.reference and write_weights(holdout.reference),
        "previous_reference": holdout.previous_reference and write_weights(holdout.previous_reference),
        **({"class_shares": holdout.shares} if isinstance(holdout, ClassHoldout) else {}),
        **({"latest_groups": holdout.groups} if isinstance(holdout, GroupHoldout) else {}),
        "was_spoiled": spoilage.was_spoiled,
        "rows": None if kept is None else write_block(kept),
        "latest": {name: latest[at] for name, at in _LATEST.items()},
    }


def _read_holdout(document: Document, holdout: h.Holdout, spoilage: Spoilage) -> None:
    holdout.segments = np.empty((len(document["segments"]["start"]), h.FIELDS))
    for name, at in _SEGMENTS.items():
        holdout.segments[:, at] = array(document["segments"][name])
    holdout.reference = document["reference"] and read_weights(document["reference"])
    holdout.previous_reference = document["previous_reference"] and read_weights(document["previous_reference"])
    if isinstance(holdout, ClassHoldout):
        holdout.shares = array(document["class_shares"])
    if isinstance(holdout, GroupHoldout):
        holdout.groups = array(document["latest_groups"]).astype(np.int64)
    spoilage.was_spoiled = document["was_spoiled"]
    if document["rows"] is not None:
        spoilage.keep(read_block(document["rows"]))
    latest = np.empty((len(_LATEST), len(document["latest"]["edge"])))
    for name, at in _LATEST.items():
        latest[at] = document["latest"][name]
    holdout.set_latest(latest)
