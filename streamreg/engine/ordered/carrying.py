"""The state that `--init` starts from: another model's encoder, weights and sums, and none of its scores."""

import copy
import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from streamreg import families
from streamreg.core.classwise import Fitted
from streamreg.core.groupwise import Groupwise
from streamreg.core.linear import Linear
from streamreg.engine.ordered.experience import experience_of, of_groups, usual_loss
from streamreg.engine.origin import Origin
from streamreg.engine.settings import Settings
from streamreg.engine.state import Online, State
from streamreg.exact import accumulate
from streamreg.exact.groups.reference import GroupedReference
from streamreg.exact.groups.sums import NO_TABLE
from streamreg.exact.softmax.reference import SoftmaxReference
from streamreg.features.encoder import Encoder
from streamreg.features.schema import Schema
from streamreg.online import seeding
from streamreg.online.grouped import GroupedWeights
from streamreg.online.weights import Weights


def carried(earlier: State, settings: Settings, asked: Schema) -> State:
    """`asked` is what the settings say of the columns. The earlier state is left as it is."""
    model = earlier.model()
    state = State.for_learning(settings, _encoder(model.encoder, settings, asked))
    _seed(state, earlier, model.weights)
    reference = _reference(earlier, state) if settings.reference else None
    if reference is not None:
        state.reference = reference
    state.origin = Origin(earlier.rows_behind, model.source, reference is not None, len(earlier.class_names))
    state.encoder.rows = state.origin.rows
    state.notes["init"] = _note(state.origin, settings.reference)
    return state


def _encoder(encoder: Encoder, settings: Settings, asked: Schema) -> Encoder:
    """A column that has lost its role must not come back as a feature."""
    old = encoder.schema
    schema = replace(old, id=asked.id, time=asked.time, wants_time=asked.wants_time, most_columns=None)
    schema.delay, schema.hold = asked.delay, asked.hold
    in_use = {*schema.roles, *schema.features, *old.dropped}
    former_roles = [name for name in (old.id, old.time) if name and name not in in_use]
    schema.dropped = [name for name in old.dropped if name not in schema.roles] + former_roles
    schema.left_out = {name: reason for name, reason in old.left_out.items() if name not in schema.roles}
    encoder.adopt(schema.with_na(settings.na))
    encoder.outside = {}
    if encoder.history is not None:
        encoder.history = encoder.history.continued(encoder.schema, is_fixed=False)
    return encoder


def _seed(state: State, earlier: State, weights: Fitted) -> None:
    assert state.online is not None
    settings, slot_columns = state.settings, state.encoder.slot_columns()
    past = experience_of(earlier, needs_scales=settings.lr == "auto" or settings.standardize)
    if isinstance(state.online.weights, GroupedWeights):
        groupwise = weights if isinstance(weights, Groupwise) else Groupwise.like(cast(Linear, weights), 0)
        pasts, loss = of_groups(earlier, past, len(groupwise)), usual_loss(earlier)
        seeding.seed_groups(state.online.weights, groupwise, slot_columns, past, pasts, loss)
        return
    if isinstance(weights, Linear):
        assert isinstance(state.online.weights, Weights)
        seeding.seed(state.online.weights, weights, slot_columns, past)
        return
    assert not isinstance(weights, Groupwise)
    weights = weights.resized(max(len(weights.classes), 2))
    blank: Any = Online.start(settings, families.LOGISTIC, state.encoder.schema.intercept).weights
    learners = [copy.copy(blank) for _ in weights.classes]
    state.online.weights = seeding.seeded_softmax(learners, weights, slot_columns, past, earlier.constant())


def _reference(earlier: State, state: State) -> Any:
    """None unless the earlier one has all its rows in sums that more can be added to."""
    saved, settings = earlier.reference, state.settings
    lacks_rows = earlier.origin is not None and not earlier.origin.is_in_reference
    has_curvature = earlier.online is not None and not settings.by  # `solve` keeps none, and neither do groups
    has_sums = has_curvature or earlier.family.is_quadratic
    if saved is None or lacks_rows or not has_sums:
        return None
    reference: Any = saved.copy()
    reference.l1, reference.l2, reference.half_life = settings.l1, settings.l2, settings.half_life
    if isinstance(reference, SoftmaxReference):
        reference.classes = state.classes
    if settings.half_life:
        _fade(reference, settings.half_life)
    return reference


def _fade(reference: Any, half_life: float) -> None:
    """The rows' order is lost, so they share the weight that this half-life leaves to all the past."""
    remembered = -1 / math.expm1(-math.log(2) / half_life)
    if reference.moments.rows > remembered:
        reference.fade(remembered / reference.moments.rows)
    if isinstance(reference, GroupedReference) and (groups := reference.groups) is not None:
        for group in np.flatnonzero(groups.rows > remembered):
            accumulate.discount(groups.sums[group], NO_TABLE, groups.size, remembered / groups.rows[group])
            groups.rows[group] = remembered


def _note(origin: Origin, has_reference: bool) -> str:
    started = f"The learner started from a model of {origin.rows:,} rows"
    if origin.is_in_reference:
        return f"{started}. The reference goes on from that model's sums, so it covers those rows too"
    if has_reference:
        return f"{started}. That model kept no sums to go on from, so the reference is of the new rows alone"
    return started
