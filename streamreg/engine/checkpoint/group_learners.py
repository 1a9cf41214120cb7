"""The learners of `--by` in a checkpoint. A field that is zero throughout a slab is null."""

import numpy as np

from streamreg.core.checks import require
from streamreg.engine.checkpoint import learner
from streamreg.model.document import Document, array
from streamreg.online import group_step as g
from streamreg.online.grouped import GroupedWeights

_CONTEST = {
    "judged": g.JUDGED,
    "saved": g.SAVED,
    "difference": g.DIFFERENCE,
    "least_loss": g.LEAST_LOSS,
    "is_won": g.IS_WON,
}
_CONTESTS = {
    f"{key}.{name}": start + at
    for key, start in (("stream", g.STREAM), ("lasting", g.LASTING))
    for name, at in _CONTEST.items()
} | {"had_run": g.HAD_RUN}
_RUN = {"group": g.RUN_GROUP, "rows": g.RUN_ROWS, "all_rows": g.ALL_ROWS}


def write(weights: GroupedWeights) -> Document:
    """It holds views of the learners, which the file copies one at a time."""
    count = len(weights.members)
    return {
        "pooled": learner.write(weights.pooled),
        "count": count,
        "slabs": [
            {name: view if view.any() else None for name, view in learner.slab_fields(slab).items()}
            for _, slab in weights.members
        ],
        "contests": {name: weights.contests[:count, at] for name, at in _CONTESTS.items()},
        "run": {name: int(weights.run[at]) for name, at in _RUN.items()},
    }


def read(document: Document, weights: GroupedWeights, groups: int) -> None:
    """Fill `weights`, which has learned nothing. Each slab leaves the document once read, so none is held twice."""
    learner.read(document["pooled"], weights.pooled)
    count, slabs = document["count"], document["slabs"]
    require(0 <= count <= groups)
    weights.reserve(0, [])
    while len(weights.members) < count:
        weights.reserve(min(weights.members.next_full_count(), count), [])
        saved, (_, slab) = slabs.pop(0), list(weights.members)[-1]
        for name, view in learner.slab_fields(slab).items():
            if saved[name] is not None:
                view[...] = array(saved[name], shape=view.shape)
            elif view.any():
                view[...] = 0.0
    for name, at in _CONTESTS.items():
        weights.contests[:count, at] = array(document["contests"][name], shape=(count,))
    weights.run[list(_RUN.values())] = np.array([document["run"][name] for name in _RUN])
