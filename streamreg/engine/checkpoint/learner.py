"""The learner's arrays in a checkpoint. Each field has a name there, so the kernels' layout may change freely."""

import numpy as np

from streamreg.core.simd import WIDTH
from streamreg.model.document import Document, array, number, numbers
from streamreg.online import fields as f
from streamreg.online.slabs import Slab
from streamreg.online.weights import Weights

_SCALARS = {
    "rows": f.ROWS,
    "age": f.AGE,
    "fresh_share": f.FRESH_SHARE,
    "rescale_at": f.RESCALE_AT,
    "batches": f.BATCHES,
    "in_batch": f.IN_BATCH,
    "refreshed": f.REFRESHED,
    "next_refresh": f.NEXT_REFRESH,
    "snapshot": f.SNAPSHOT,
    "next_snapshot": f.NEXT_SNAPSHOT,
    "span_rows": f.SPAN_ROWS,
    "span_unit": f.SPAN_UNIT,
    "norm": f.NORM,
    "norm_sum": f.NORM_SUM,
    "mean_weight": f.MEAN_WEIGHT,
    "target_sum": f.TARGET_SUM,
    "largest_target": f.LARGEST_TARGET,
    "scale": f.SCALE,
    "error_bound": f.ERROR_BOUND,
    "clipped_run": f.CLIPPED_RUN,
    "unusual_error": f.UNUSUAL_ERROR,
    "residual": f.RESIDUAL,
    "carry": f.CARRY,
    "lag": f.LAG,
    "first_target": f.FIRST_TARGET,
    "second_target": f.SECOND_TARGET,
    "gated": f.GATED,
}
# Only counts, amounts, proportions and quantiles change these, and format 1 has none of them.
_PACE = {
    "stretch": f.STRETCH,
    "started_at": f.STARTED,
    "positives": f.POSITIVES,
    "exposure": f.EXPOSURE,
    "curvature": f.CURVATURE,
    "new_curvature": f.NEW_CURVATURE,
    "new_weight": f.NEW_WEIGHT,
    "noise": f.NOISE,
    "last_loss": f.LAST_LOSS,
    "shift": f.SHIFT,
    "tracking_loss": f.TRACKING_MIX + f.LOSS,
    "lasting_loss": f.LASTING_MIX + f.LOSS,
}
_LANE_FIELDS = {
    "bias": f.BIAS,
    "served_bias": f.BIAS_SERVED,
    "snapshot_bias": f.BIAS_SNAPSHOT,
    "rate": f.RATE,
    "bias_rate": f.BIAS_RATE,
    "slot_rate": f.SLOT_RATE,
    "slot_boost": f.SLOT_BOOST,
    "damping": f.DAMPING,
    "blend": f.BLEND,
    "served_blend": f.BLEND_SERVED,
    "lasting": f.LASTING,
    "snapshot_lasting": f.LASTING_SNAPSHOT,
    "penalty": f.PENALTY,
    "span_squares": f.SPAN_SQUARES,
    "run_errors": f.RUN_ERRORS,
    "run_squares": f.RUN_SQUARES,
}
_MIXES = {"tracking_mix": f.TRACKING_MIX, "lasting_mix": f.LASTING_MIX}
_MIX_ARRAYS = {"gram": (f.GRAM, WIDTH * WIDTH), "gains": (f.GAINS, WIDTH), "shares": (f.SHARES, WIDTH)}
_MIX_SCALARS = {
    "unit": f.UNIT,
    "level": f.LEVEL,
    "solved_at": f.SOLVED_AT,
    "judged": f.JUDGED,
    "error_squares": f.ERROR_SQUARES,
    "pairs": f.PAIRS,
    "pair_products": f.PAIR_PRODUCTS,
    "new_judged": f.NEW_JUDGED,
    "new_errors": f.NEW_ERRORS,
    "new_squares": f.NEW_SQUARES,
}
_COLUMN_FIELDS = {
    "mean": f.MEAN,
    "inverse": f.INVERSE,
    "gate": f.GATE,
    "sum": f.SUM,
    "squares": f.SQUARES,
    "deviation": f.SD,
    "bound": f.BOUND,
    "excess": f.EXCESS,
    "wild": f.WILD,
    "count": f.COUNT,
    "absent": f.ABSENT,
    "trial": f.TRIAL,
    "low": f.LOW,
    "high": f.HIGH,
    "centre": f.CENTRE,
    "recent": f.RECENT,
    "window_count": f.WINDOW_COUNT,
    "window_mean": f.WINDOW_MEAN,
    "window_squares": f.WINDOW_SQUARES,
}
_PLANES = {
    "value": f.VALUE,
    "threshold": f.THRESHOLD,
    "served_value": f.VALUE_SERVED,
    "served_threshold": f.THRESHOLD_SERVED,
    "snapshot": f.WEIGHT_SNAPSHOT,
    "keep": f.KEEP,
    "pull": f.PULL,
}
_TERM_COUNTERS = {"seen": f.SEEN, "stamp": f.STAMP, "served_in": f.SERVED_IN, "snapshot_in": f.SNAPSHOT_IN}
_TERM_PARTS = {
    "value": f.TERM_VALUE,
    "snapshot": f.TERM_SNAPSHOT,
    "rate": f.TERM_RATE,
    "threshold": f.TERM_THRESHOLD,
    "served_value": f.TERM_VALUE_SERVED,
    "served_threshold": f.TERM_THRESHOLD_SERVED,
}


def write(weights: Weights) -> Document:
    head, width = weights.head, weights.width
    return {
        "width": width,
        "started": weights.started,
        "scalars": {name: number(head[at]) for name, at in _SCALARS.items()},
        "lanes": {name: numbers(head[at : at + WIDTH]) for name, at in _LANE_FIELDS.items()},
        **{name: _write_mix(head[at:]) for name, at in _MIXES.items()},
        "columns": {name: numbers(weights.columns[at, :width]) for name, at in _COLUMN_FIELDS.items()},
        "numeric": {name: weights.dense[at, :width] for name, at in _PLANES.items()},
        "missing": _term_fields(weights.gaps, weights.lanes),
        "slots": _term_fields(weights.levels, weights.lanes),
        "typical": _term_fields(weights.typical, weights.lanes),
        "slot_units": weights.units,
        "pace": {name: number(head[at]) for name, at in _PACE.items()}
        | {"lane_loss": numbers(head[f.LANE_LOSS : f.LANE_LOSS + WIDTH])},
    }


def read(document: Document, weights: Weights) -> None:
    """Fill `weights`, which has the run's settings and has learned nothing."""
    width = document["width"]
    columns = {name: array(document["columns"][name], shape=(width,)) for name in _COLUMN_FIELDS}
    weights.reserve(width, len(document["slots"]["seen"]), 0)
    weights.reserve_typical(len(document["typical"]["seen"]))
    weights.units = array(document.get("slot_units", []))  # format 1 has none
    weights.started = list(map(bool, document["started"]))
    for name, at in _SCALARS.items():
        weights.head[at] = float(document["scalars"][name])
    for name, at in _LANE_FIELDS.items():
        weights.head[at : at + WIDTH] = array(document["lanes"][name], shape=(WIDTH,))
    for name, at in _MIXES.items():
        _read_mix(document[name], weights.head[at:])
    if "pace" in document:
        for name, at in _PACE.items():
            weights.head[at] = float(document["pace"][name])
        weights.head[f.LANE_LOSS : f.LANE_LOSS + WIDTH] = array(document["pace"]["lane_loss"], shape=(WIDTH,))
    for name, at in _COLUMN_FIELDS.items():
        weights.columns[at, :width] = columns[name]
    for name, at in _PLANES.items():
        weights.dense[at, :width] = document["numeric"][name]
    for key, records in ("missing", weights.gaps), ("slots", weights.levels), ("typical", weights.typical):
        for name, view in _term_fields(records, weights.lanes).items():
            view[...] = document[key][name]


def slab_fields(slab: Slab) -> dict[str, np.ndarray]:
    """Views of the same fields for many learners, each with a first axis for the learners."""
    head, width, lanes = slab.head, slab.gaps.shape[1], slab.dense.shape[-1]
    views = {name: head[:, at] for name, at in (_SCALARS | _PACE).items()}
    for name, at in (_LANE_FIELDS | {"lane_loss": f.LANE_LOSS}).items():
        views[f"lanes.{name}"] = head[:, at : at + WIDTH]
    for key, start in _MIXES.items():
        views |= {f"{key}.{name}": head[:, start + at :][:, :size] for name, (at, size) in _MIX_ARRAYS.items()}
        views |= {f"{key}.{name}": head[:, start + at] for name, at in _MIX_SCALARS.items()}
    views |= {f"columns.{name}": slab.columns[:, at, :width] for name, at in _COLUMN_FIELDS.items()}
    views |= {f"numeric.{name}": slab.dense[:, at, :width] for name, at in _PLANES.items() if at < slab.dense.shape[1]}
    for key, records in ("missing", slab.gaps), ("slots", slab.levels), ("typical", slab.typical):
        views |= {f"{key}.{name}": view for name, view in _term_fields(records, lanes).items()}
    return views


def _write_mix(mix: np.ndarray) -> Document:
    arrays = {name: numbers(mix[at : at + size]) for name, (at, size) in _MIX_ARRAYS.items()}
    return arrays | {name: number(mix[at]) for name, at in _MIX_SCALARS.items()}


def _read_mix(document: Document, mix: np.ndarray) -> None:
    for name, (at, size) in _MIX_ARRAYS.items():
        mix[at : at + size] = array(document[name], shape=(size,))
    for name, at in _MIX_SCALARS.items():
        mix[at] = float(document[name])


def _term_fields(records: np.ndarray, lanes: int) -> dict[str, np.ndarray]:
    """Views of the fields of sparse terms' records, as far as the settings give them room."""
    views = {name: records[..., at] for name, at in _TERM_COUNTERS.items()}
    for name, part in _TERM_PARTS.items():
        start = f.TERM_COUNTERS + part * lanes
        if start < records.shape[-1]:
            views[name] = records[..., start : start + lanes]
    return views
