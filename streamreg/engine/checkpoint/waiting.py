"""The rows that wait for labels in a checkpoint, each with what was known when it was predicted."""

import numpy as np

from streamreg.core import forecasts as fc
from streamreg.core.simd import WIDTH
from streamreg.engine.checkpoint.exact import read_block, read_sparse, write_block, write_sparse
from streamreg.features.delay import Delayed, DelayLine, together
from streamreg.features.late import LateRows
from streamreg.features.strays import SPARSE, Past, from_bits, to_bits
from streamreg.features.waiting import EarlyLabel, HeldRows, Waiting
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


def write(waiting: LateRows) -> Document:
    if isinstance(waiting, Waiting):
        return _write_by_id(waiting)
    assert isinstance(waiting, DelayLine)
    return _write_delayed(waiting)


def read(document: Document, waiting: LateRows, slot_count: int) -> None:
    """Fill `waiting`, which has the run's settings and holds nothing."""
    if isinstance(waiting, Waiting):
        _read_by_id(document, waiting, slot_count)
    else:
        assert isinstance(waiting, DelayLine)
        _read_delayed(document, waiting)


def _write_by_id(waiting: Waiting) -> Document:
    rows = waiting.rows()
    numeric_met, categorical_met = from_bits(waiting.strays.in_any_row, len(rows.dense), len(rows.slots))
    return {
        "ids": rows.ids,
        "numeric": rows.dense,
        "slots": rows.slots,
        "weights": rows.weights,
        "offsets": rows.offsets,
        "forecasts": _write_forecasts(rows.forecasts),
        "sparse": write_sparse(rows.sparse),
        "sparse_met": bool(waiting.strays.in_any_row & SPARSE),
        "numeric_met": numeric_met,
        "categorical_met": categorical_met,
        "labels": _write_labels(waiting),
    }


def _read_by_id(document: Document, waiting: Waiting, slot_count: int) -> None:
    count = len(document["ids"])
    numeric_met, categorical_met = (array(document[key], np.bool_) for key in ("numeric_met", "categorical_met"))
    (waiting.strays.in_any_row,) = to_bits(numeric_met[:, None], categorical_met[:, None])
    if document.get("sparse_met"):
        waiting.strays.in_any_row |= SPARSE
    if "labels" in document:  # format 1 has none
        _read_labels(document["labels"], document["ids"], waiting)
    waiting.set_rows(
        HeldRows(
            ids=document["ids"],
            dense=array(document["numeric"], shape=(len(numeric_met), count)),
            slots=array(document["slots"], np.int32, (len(categorical_met), count)),
            weights=array(document["weights"], shape=(count,)),
            offsets=array(document.get("offsets", np.zeros(count)), shape=(count,)),  # format 1 has none
            forecasts=_read_forecasts(document["forecasts"], count),
            sparse=read_sparse(document.get("sparse"), count, slot_count),
        )
    )


def _write_labels(waiting: Waiting) -> Document:
    """Labels that wait for their rows, and what tells a label from a row. Sets of features are in hexadecimal."""
    strays, early = waiting.strays, waiting.early.values()
    return {
        "held_sizes": np.array([waiting.sizes.get(key, 0) for key in waiting.cells], np.int32),
        "in_every_row": None if strays.in_every_row is None else hex(strays.in_every_row),
        "in_labels": None if strays.in_labels is None else hex(strays.in_labels),
        "in_sparse": hex(strays.in_sparse),
        "own_keys": sorted(waiting.terms.label_keys),
        "early_ids": list(waiting.early),
        "early_targets": np.array([label.target for label in early], np.float64),
        "early_weights": np.array([label.weight for label in early], np.float64),
        "early_features": [hex(label.features) for label in early],
        "doubted_ids": list(strays.doubted),
        "doubted_features": [hex(features) for features in strays.doubted.values()],
        "past_ids": list(strays.past),
        "past_sizes": np.array([past.size for past in strays.past.values()], np.int32),
        "past_checksums": np.array([past.checksum for past in strays.past.values()], np.int64),
    }


def _read_labels(document: Document, held_ids: list[str], waiting: Waiting) -> None:
    def values(key: str) -> list[float]:
        return array(document[key]).tolist()

    def counts(key: str) -> list[int]:
        return array(document[key], np.int64).tolist()

    def features(key: str) -> int | None:
        return None if document[key] is None else int(document[key], 16)

    strays = waiting.strays
    waiting.sizes = dict(zip(held_ids, counts("held_sizes"), strict=True))
    strays.in_every_row, strays.in_labels = features("in_every_row"), features("in_labels")
    strays.in_sparse = int(document["in_sparse"], 16)
    waiting.terms.label_keys = set(document.get("own_keys", ()))
    early_features = [int(text, 16) for text in document["early_features"]]
    early = map(EarlyLabel, values("early_targets"), values("early_weights"), early_features)
    waiting.early.update(zip(document["early_ids"], early, strict=True))
    doubted_features = [int(text, 16) for text in document["doubted_features"]]
    strays.doubted.update(zip(document["doubted_ids"], doubted_features, strict=True))
    past = map(Past, counts("past_sizes"), counts("past_checksums"))
    strays.past.update(zip(document["past_ids"], past, strict=True))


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
    document: Document = {"lane_margins": table[:, _LANE_MARGINS]}
    document |= {name: table[:, at] for name, at in _FORECASTS.items()}
    return document | ({} if table.shape[1] == fc.FIELDS else {"by": _fields_of_groups(table)})


def _fields_of_groups(table: np.ndarray) -> dict[str, np.ndarray]:
    views = {"group": table[:, fc.GROUP]}
    for learner, start in ("pooled", fc.POOLED), ("own", fc.OWN):
        views[f"{learner}_lane_margins"] = table[:, start:][:, _LANE_MARGINS]
        views |= {f"{learner}_{name}": table[:, start + at] for name, at in _FORECASTS.items() if at <= fc.KNOWN_ROWS}
    return views


def _read_forecasts(document: Document, count: int) -> np.ndarray:
    table = np.empty((count, fc.GROUPED_FIELDS if "by" in document else fc.FIELDS))
    if "by" in document:
        for name, view in _fields_of_groups(table).items():
            view[...] = document["by"][name]
    table[:, _LANE_MARGINS] = document["lane_margins"]
    for name, at in _FORECASTS.items():
        table[:, at] = document[name]
    return table
