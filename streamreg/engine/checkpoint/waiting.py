"""The rows that wait for labels in a checkpoint, each with what was known when it was predicted."""

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core.simd import WIDTH
from streamreg.engine.checkpoint.exact import read_block, write_block
from streamreg.features.delay import Delayed, DelayLine, together
from streamreg.features.waiting import HeldRows, Waiting
from streamreg.model.document import Document, array, number

_FORECASTS = {
    "last_residual": fc.LAST_RESIDUAL,
    "margin": fc.MARGIN,
    "prediction": fc.PREDICTION,
    "learned_rows": fc.KNOWN_ROWS,
    "mean_target": fc.MEAN_TARGET,
    "last_target": fc.LAST_TARGET,
    "scored_rows": fc.SCORED_ROWS,
    "lower": fc.LOWER,
    "upper": fc.UPPER,
}
_LANE_MARGINS = slice(fc.LANE_MARGINS, fc.LANE_MARGINS + WIDTH)


def write(waiting: Waiting | DelayLine) -> Document:
    return _write_by_id(waiting) if isinstance(waiting, Waiting) else _write_delayed(waiting)


def read(document: Document, waiting: Waiting | DelayLine) -> None:
    """Fill `waiting`, which has the run's settings and holds nothing."""
    if isinstance(waiting, Waiting):
        _read_by_id(document, waiting)
    else:
        _read_delayed(document, waiting)


def _write_by_id(waiting: Waiting) -> Document:
    rows = waiting.rows()
    return {
        "ids": rows.ids,
        "numeric": rows.dense,
        "slots": rows.slots,
        "weights": rows.weights,
        "forecasts": _write_forecasts(rows.forecasts),
        "numeric_met": waiting.had[0].tolist(),
        "categorical_met": waiting.had[1].tolist(),
    }


def _read_by_id(document: Document, waiting: Waiting) -> None:
    count = len(document["ids"])
    waiting.had = [array(document["numeric_met"], np.bool_), array(document["categorical_met"], np.bool_)]
    waiting.set_rows(
        HeldRows(
            ids=document["ids"],
            dense=array(document["numeric"], shape=(len(waiting.had[0]), count)),
            slots=array(document["slots"], np.int32, (len(waiting.had[1]), count)),
            weights=array(document["weights"], shape=(count,)),
            forecasts=_read_forecasts(document["forecasts"], count),
        )
    )


def _write_delayed(line: DelayLine) -> Document:
    held = None
    if len(line):
        block, clock, forecasts = together(list(line.parts))
        held = {"rows": write_block(block), "clock": clock, "forecasts": _write_forecasts(forecasts)}
    return {"now": number(line.now), "behind": line.behind, "held": held}


def _read_delayed(document: Document, line: DelayLine) -> None:
    line.now, line.behind = float(document["now"]), int(document["behind"])
    if (held := document["held"]) is not None:
        block = read_block(held["rows"])
        clock = array(held["clock"], shape=(len(block),))
        line.hold(Delayed(block, clock, _read_forecasts(held["forecasts"], len(block))))


def _write_forecasts(table: np.ndarray) -> Document:
    return {"lane_margins": table[:, _LANE_MARGINS]} | {name: table[:, at] for name, at in _FORECASTS.items()}


def _read_forecasts(document: Document, count: int) -> np.ndarray:
    table = np.empty((count, fc.FIELDS))
    table[:, _LANE_MARGINS] = document["lane_margins"]
    for name, at in _FORECASTS.items():
        table[:, at] = document[name]
    return table
