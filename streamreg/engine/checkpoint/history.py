"""The rows that `lag` and `trailing` go on from."""

import numpy as np

from streamreg.core.checks import require
from streamreg.features.awaited import Unlabelled
from streamreg.features.history import ODDITIES, History
from streamreg.features.recent import RecentRows
from streamreg.features.schema import Schema
from streamreg.features.strings import as_names, from_names
from streamreg.model.document import Document, array, number, numbers, read_texts, write_texts


def write(history: History | None, ended: bool) -> Document | None:
    """A run that `ended` keeps no id of a row that waits no longer."""
    if history is None:
        return None
    names, counts, dropped, table = history.recent.packed()
    rows, others = history.awaited.rows, history.awaited.others
    return {
        "groups": write_texts(as_names(names)),
        "counts": counts,
        "dropped": dropped,
        "rows": table.ravel(),
        "unmet": np.flatnonzero(history.unmet),
        "clock": number(history.now),
        **{key: history.oddities[key] for key in ODDITIES},
        "opening": [{"column": name, "values": numbers(values)} for name, values in history.opening.items()],
        "unlabelled": [[key, row.group, row.number, numbers(row.inputs)] for key, row in rows.items()],
        "labels": [[key, target] for key, target in others.items() if target is not None or not ended],
        "epoch": None if ended else write(history.epoch, ended),
    }


def read(document: Document, schema: Schema) -> History:
    history, names = History(schema), from_names(read_texts(document["groups"]))
    counts, dropped = (array(document[key], np.int64, (len(names),)) for key in ("counts", "dropped"))
    table = array(document["rows"]).reshape(-1, history.recent.table.shape[1])
    require(len(names.unique()) == len(names) and ((counts >= 0) & (counts <= len(table))).all())
    require(counts.sum() == len(table) and (dropped >= 0).all())
    history.recent = RecentRows.unpacked(names, counts, dropped, table)
    history.unmet = np.isin(np.arange(len(names)), array(document["unmet"], np.int64))
    history.now = float(document["clock"])
    history.oddities.update({key: int(document[key]) for key in ODDITIES})
    history.opening = {entry["column"]: array(entry["values"]).tolist() for entry in document["opening"]}
    for key, group, row, inputs in document["unlabelled"]:
        require(0 <= group < len(names) and -1 <= row < dropped[group] + counts[group])
        history.awaited.rows[key] = Unlabelled(int(group), int(row), array(inputs).tolist())
    for key, target in document["labels"]:
        history.awaited.others[key] = None if target is None else float(target)
    history.epoch = document["epoch"] and read(document["epoch"], schema)
    return history
