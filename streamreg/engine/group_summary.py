"""What a summary tells of the groups of `--by`."""

from typing import Any

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.core.groupwise import Groupwise
from streamreg.engine.state import State
from streamreg.exact.solution import Solution
from streamreg.features.groups import Groups
from streamreg.model.group_table import GroupTable, exact_table, group_table

_WORST = 10


def worst_groups(groups: Groups, rows: np.ndarray, losses: np.ndarray) -> list[dict[str, Any]]:
    judged = np.flatnonzero(~np.isnan(losses))
    worst = judged[np.argsort(-losses[judged], kind="stable")[:_WORST]]
    figures = zip(groups.names_of(worst), rows[worst].tolist(), losses[worst].tolist(), strict=True)
    return [{"group": name, "rows": round(count), "loss": loss} for name, count, loss in figures]


def summarise(state: State, solution: Solution | None) -> dict[str, Any]:
    """Under `reference` are the figures of the groups' exact fits, on the rows that they were fitted to."""
    groups, fits = state.encoder.groups, None if solution is None else solution.groups
    assert groups is not None
    reference = fits and {
        "loss": fits.overall_loss,
        "worst": worst_groups(groups, fits.rows, fits.loss),
        "pooled": int(np.count_nonzero(~fits.weights.own)),
        "separated": int(np.count_nonzero(fits.separation)),
    }
    return {"column": groups.column, "count": len(groups), "reference": reference}


def table_of(state: State, weights: str | None = None) -> GroupTable:
    """Of these weights, or of those that predict."""
    if not state.settings.by:
        raise StreamregError("this model has no groups; fit it with --by")
    model = state.model(weights)
    if model.source == "reference" and (solution := state.solved()) is not None and solution.groups is not None:
        return exact_table(model.encoder, solution.groups)
    if not isinstance(model.weights, Groupwise):
        raise StreamregError("this model's reference is of all groups together; use --weights online")
    return group_table(model.encoder, model.weights)
