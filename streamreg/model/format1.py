"""Format 1 to format 2.

Format 1 held the attributes of its release's objects, and their arrays as the kernels laid them out. All that
it leaves unsaid is spelt out here, so that no later change to the package can alter what such a file means.
"""

from typing import Any

import numpy as np

from streamreg.core.checks import require
from streamreg.model.document import Document

_CLASSES = (
    "Labels Levels Encoder Schema Trail Factor Linear Block Layout Weights LMS RidgeSGD HuberSGD LogisticSGD Moments "
    "Solution Reference Metrics Drift Position Tally Waiting Settings Run"
)
_MISSING_LEVELS = ["", "na", "nan", "null", "n/a", "#n/a", "<na>", "\\n", "?", "-", ".", "***"]
_MISSING_NUMBERS = [
    *_MISSING_LEVELS,
    *("none", "nil", "missing", "n.a.", "nat", "-nan", "--", "–", "—", "..", "...", "…", "*", "**", "****"),
    *("#div/0!", "#value!", "#num!", "#null!", "#ref!", "#nv", "#n/d", "∞", "-∞"),
    *("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"),
]
_TRUE = ["true", "yes", "wahr", "vrai", "verdadero", "t", "y", "1", "1.0"]
_FALSE = ["false", "no", "falsch", "faux", "falso", "f", "n", "0", "0.0"]

# The learner's `head` had 15 vectors of eight lanes, 9 settings, and then its scalars.
_LANE_FIELDS = (
    "bias served_bias rate bias_rate slot_rate slot_boost damping blend served_blend regret variation prior penalty "
    "averaged patience"
)
_SCALARS_START = 15 * 8 + 9
_SCALARS = (
    "rows batches in_batch refreshed next_refresh norm norm_sum mean_weight largest_target scale error_bound "
    "clipped_run residual residual_xy residual_xx carry first_target second_target gated"
)
_COLUMN_FIELDS = "mean inverse gate sum squares z deviation bound count absent trial low high centre recent"
_PLANES = "value threshold served_value served_threshold keep pull"
_TERM_COUNTERS = "seen stamp served_in"
_TERM_PARTS = "value rate threshold served_value served_threshold"
_DRIFT = (
    "rows error_sum error_squares ticks level row_spread tick_spread quiet target_size last_target repeats "
    "uncapped_squares mean_square"
)
_LANE_ORDER = [2, 0, 1, 3, 4, 5, 6, 7]  # the lane of format 1 that each lane of format 2 goes on from
_LARGEST_SAFE_STRAIN = 1.25  # past it, a one-pass reference was not used
_MIX_SCALARS = "unit level solved_at judged error_squares pairs pair_products new_judged new_errors new_squares"
_SEGMENTS = "start constant rows weight deviation squares constant_loss online_loss reference_loss"
_SCORES = "weight loss mean_loss last_loss second_score"


def migrate(document: Document) -> Document:
    """The model section has no weights: those are worked out from the checkpoint, as format 1 did."""
    run = _plain(document["run"])
    return {"model": _model(run), "checkpoint": _checkpoint(run)}


def _plain(value: Any) -> Any:
    """Without the wrappers that format 1 put around objects, mappings and numbers that are not finite."""
    match value:
        case list():
            return [_plain(item) for item in value]
        case {"float": text}:
            return float(text)
        case {"keys": keys, "values": values}:
            return dict(zip(keys, _plain(values), strict=True))
        case {"class": kind, "state": state}:
            require(kind in _CLASSES.split())
            return {name: _plain(item) for name, item in state.items()}
    return value


def _named(names: str, values: Any) -> Document:
    return dict(zip(names.split(), values, strict=False))


def _filled(names: str, value: Any) -> Document:
    """For what format 1 did not have."""
    return dict.fromkeys(names.split(), value)


def _model(run: Document) -> Document:
    encoder, schema = run["encoder"], run["encoder"]["schema"]
    family = "huber" if run["settings"]["model"] == "huber" else "linear"
    if schema["labels"] is not None:
        family = "logistic"
    return {
        "family": {"name": family},
        "target": {
            "expression": schema["response"],
            "classes": schema["labels"] and {"met": schema["labels"]["names"], "keeps_case": False},
        },
        "words": {
            "missing_level": _MISSING_LEVELS,
            "missing_number": _MISSING_NUMBERS,
            "true": _TRUE,
            "false": _FALSE,
            "na": [word.strip().lower() for word in schema["na"]],
            "names": [],
        },
        "columns": [
            {
                "name": name,
                "kind": kind,
                "level_words": schema["meaningful"].get(name, []),
                "order": [],
                "code_width": None,
            }
            for name, kind in schema["kinds"].items()
        ],
        "products": schema["recipes"],
        "numeric_terms": [{"name": name, "missing_rows": rows} for name, rows in encoder["dense"].items()],
        "categorical_terms": [
            {
                "name": name,
                "levels": list(levels["slots"]),
                "slots": list(levels["slots"].values()),
                "first_hashed_slot": levels["hashed"] if levels["hashed"] >= 0 else None,
                "missing_rows": levels["missing"],
                "case": "letters",
                "spellings": [],
            }
            for name, levels in encoder["levels"].items()
        ],
        "weights": None,
        "training": {
            **{key: schema[key] for key in ("categorical", "weight", "id", "time", "complete_rows", "intercept")},
            "all_columns": schema["open"],
            "drop": schema["dropped"],
            "needs_time": schema["wants_time"],
            "has_classes": schema["logistic"],
            "positive": schema["positive"],
            "left_out": [{"name": name, "reason": reason} for name, reason in schema["left_out"].items()],
            "slot_count": encoder["layout"]["slot_count"],
            "zeroed": encoder["layout"]["zeroed"],
            "slopes": [{"name": name, "levels": levels} for name, levels in encoder["slopes"].items()],
            "beyond_bounds": [{"label": label, "rows": rows} for label, rows in encoder["outside"].items()],
        },
    }


def _checkpoint(run: Document) -> Document:
    tally = run["tally"]
    return {
        "settings": run["settings"] | {"delay": None, "interval": None},
        "rows": {
            "read": tally["read"],
            "skipped": [{"reason": reason, "rows": rows} for reason, rows in tally["skipped"].items()],
            "examples": [{"reason": reason, "texts": texts} for reason, texts in tally["examples"].items()],
        },
        "position": _position(run["position"]),
        "outputs": [{"name": name, "mark": mark} for name, mark in run["outputs"].items()],
        "read_as": run["read_as"],
        "notes": [{"topic": topic, "text": text} for topic, text in run["notes"].items()],
        "live": run["live"],
        "ended": run["ended"],
        "online": run["online"] and _online(run),
        "reference": run["exact"] and _reference(run["exact"]),
        "folds": [_moments(fold) for fold in run["folds"]],
        "solution": run["solution"] and _solution(run["solution"]),
    }


def _position(position: Document) -> list[Document]:
    return [{"source": source, "mark": mark} for source, mark in position["marks"].items()]


def _weights(linear: Document) -> Document:
    return {
        "intercept": linear["intercept"],
        "numeric": linear["dense"],
        "if_missing": linear["missing"],
        "slots": linear["slot"],
        "if_unseen": linear["unseen"],
    }


def _online(run: Document) -> Document:
    trail, drift = run["trail"], run["drift"]
    snapshots = zip(trail["rows"], trail["weights"], strict=True)
    metrics = _metrics(run["metrics"]) | {
        "lags": np.nan if run["waiting"] else 0.0
    }  # how late labels came was not kept
    return {
        "learner": _learner(run["online"]["weights_"], metrics["target_mean"], run["ended"]),
        "metrics": metrics,
        "drift": {**_named(_DRIFT, drift["state"]), "scores": drift["recent"]},
        "snapshots": [{"row": row, "weights": _weights(weights)} for row, weights in snapshots],
        "alerts": {"count": trail["alert_count"], "latest": trail["alerts"]},
        "holdout": {
            "segments": _filled(_SEGMENTS, []),
            **_filled("reference previous_reference rows", None),
            "was_spoiled": False,
            "latest": _filled("edge online_error reference_error", []),
        },
        "intervals": None,
        "waiting": run["waiting"] and _waiting(run["waiting"], metrics),
        "epochs": {
            "losses": run["epoch_losses"],
            "position": _position(run["later_position"]),
            "loss_sum": run["epoch_sums"][0],
            "weight_sum": run["epoch_sums"][1],
        },
    }


def _learner(weights: Document, mean_target: float, ended: bool) -> Document:
    """Its one blend becomes both mixes, and its carried residual joins the intercept, so it predicts as it did."""
    head, width, lanes = weights["head"], weights["width"], weights["dense"].shape[2]
    order = _LANE_ORDER if lanes > 1 else [0]
    scalars = _named(_SCALARS, head[_SCALARS_START:])
    vectors = _named(_LANE_FIELDS, head.reshape(-1, 8)[:, _LANE_ORDER if lanes > 1 else slice(None)])
    carried = scalars["carry"] * scalars["residual"]
    for name in "bias", "served_bias":
        vectors[name] = vectors[name] + carried
    blend = vectors["served_blend" if scalars["in_batch"] and not ended else "blend"]
    mix = {"gram": np.zeros(64), "gains": np.zeros(8), "shares": [0.0, *blend[1:]], **_filled(_MIX_SCALARS, 0.0)}

    def terms(records: np.ndarray) -> Document:
        parts = [records[:, start : start + lanes][:, order] for start in range(3, records.shape[1], lanes)]
        return _named(_TERM_COUNTERS, records.T) | _named(_TERM_PARTS, parts) | _filled("snapshot snapshot_in", 0.0)

    return {
        "width": width,
        "started": weights["started"],
        "scalars": {
            **scalars,
            **_filled("carry lag unusual_error rescale_at snapshot next_snapshot span_rows span_unit", 0.0),
            "age": scalars["refreshed"],
            "fresh_share": 1.0,
            "target_sum": mean_target * scalars["rows"],
        },
        "lanes": {
            **vectors,
            **_filled("lasting snapshot_lasting", blend),
            **_filled("snapshot_bias span_squares run_errors run_squares", np.zeros(8)),
        },
        **_filled("tracking_mix lasting_mix", mix),
        "columns": {
            **_named(_COLUMN_FIELDS, weights["columns"][:, :width]),
            **_filled("excess wild window_count window_mean window_squares", np.zeros(width)),
        },
        "numeric": _named(_PLANES, weights["dense"][:, :width, order]) | {"snapshot": 0.0},
        "missing": terms(weights["gaps"]),
        "slots": terms(weights["levels"]),
        "typical": terms(weights["levels"][:0]),
    }


def _metrics(metrics: Document) -> Document:
    rows, held, stride, points, late_rows = metrics["counts"].tolist()
    mean, squares, last, newest = metrics["sums"][5:].tolist()
    ring = metrics["ring"]
    window = ring[np.arange(rows - min(held, len(ring)), rows) % len(ring)]
    return {
        "rows": rows,
        "sums": _named(_SCORES, metrics["sums"]),
        "target_mean": mean,
        "target_squares": squares,
        "last_deviation": last - mean,
        "newest_time": newest,
        "late_rows": late_rows,
        "window": _named(f"{_SCORES} target prediction time", window.T),
        "final_figures": [],
        "curve": {"stride": stride, "points": metrics["curve"][:points]},
    }


def _waiting(waiting: Document, metrics: Document) -> Document:
    """Only their predictions were kept. The baselines answer as of the save, and no mix is judged on them."""
    return {
        "ids": waiting["cells"],
        "numeric": waiting["dense"],
        "slots": waiting["slots"],
        "weights": waiting["extras"][0],
        "forecasts": {
            **_filled("lane_margins margin lower upper", np.nan),
            **_filled("last_residual learned_rows", 0.0),
            "prediction": waiting["extras"][1],
            "mean_target": metrics["target_mean"],
            "last_target": metrics["target_mean"] + metrics["last_deviation"],
            "scored_rows": metrics["rows"],
        },
        "numeric_met": waiting["had"][0],
        "categorical_met": waiting["had"][1],
    }


def _moments(moments: Document) -> Document:
    places, values = moments["sums"]
    return {
        **{key: moments[key] for key in ("intercept", "standardize", "full", "rows", "log_weights", "size")},
        "exponents": moments["exponents"],
        "categorical_count": moments["slot_columns"],
        "missing_terms": moments["missing_term"],
        "slot_terms": moments["slot_term"],
        "places": places,
        "sums": values,
    }


def _reference(reference: Document) -> Document:
    return {
        "l1": reference["l1"],
        "l2": reference["l2"],
        "moments": _moments(reference["moments"]),
        "curvature": _moments(reference["curvature"]),
        "weights": reference["model"] and _weights(reference["model"]),
        "rows": _block(reference["pending"][0]) if reference["pending"] else None,
        "loss_offset": reference["offset"],
        "scale_sums": reference["huber"],
        "prior_share": 1.0,
        "sample": None,
        "earlier_weights": reference["model"] and _weights(reference["model"]),
        "earlier_weight": np.inf,  # all of them
        "earlier_excess": 1e30 if reference["strain"] > _LARGEST_SAFE_STRAIN else 0.0,
        "cut_blocks": 0,
    }


def _block(block: Document) -> Document:
    layout = block["layout"]
    return {
        "numeric": np.array(block["dense"]).reshape(len(block["dense"]), len(block["target"])),
        "slots": block["slots"],
        "targets": block["target"],
        "weights": block["weights"],
        "slot_count": layout["slot_count"],
        "missing_slots": layout["blanks"],
        "zeroed": layout["zeroed"],
    }


def _solution(solution: Document) -> Document:
    figures = "rows rank loss r2 l1 l2 intercept_stderr errors sigma2 log_likelihood scale has_intercept"
    flags = "collinear approximate unreliable separation"
    path = solution["path"]
    if path is not None:
        terms = [{"name": name, "weights": weights} for name, weights in path["standardised_coef"].items()]
        path = {"penalty": path["penalty"], "values": path["values"], "cv_mse": path["cv_mse"], "terms": terms}
    return {
        **{key: solution[key] for key in f"{figures} {flags}".split()},
        "weights": _weights(solution["linear"]),
        "terms": list(solution["coef"]),
        "coef": list(solution["coef"].values()),
        "stderr": [solution["stderr"][name] for name in solution["coef"]],
        "path": path,
    }
