"""The state that `--init` starts from: another model's encoder, weights and sums, and none of its scores."""

import copy
import math
from dataclasses import replace
from typing import Any

from streamreg import families
from streamreg.core.classwise import Classwise
from streamreg.core.linear import Linear
from streamreg.engine.ordered.experience import experience_of
from streamreg.engine.origin import Origin
from streamreg.engine.settings import Settings
from streamreg.engine.state import Online, State
from streamreg.exact.softmax.reference import SoftmaxReference
from streamreg.features.encoder import Encoder
from streamreg.features.schema import Schema
from streamreg.online import seeding
from streamreg.online.weights import Weights


def carried(earlier: State, settings: Settings, asked: Schema) -> State:
    """`asked` is what the settings say of the columns. The earlier state is left as it is."""
    model = earlier.model()
    state = State.for_learning(settings, _encoder(model.encoder, settings, asked))
    _seed(state, earlier, model.weights)
    reference = _reference(earlier, state) if settings.reference else None
    if reference is not None:
        state.reference = reference
    state.origin = Origin(earlier.rows_behind, model.source, is_in_reference=reference is not None)
    state.encoder.rows = state.origin.rows
    state.notes["init"] = _note(state.origin, settings.reference)
    return state


def _encoder(encoder: Encoder, settings: Settings, asked: Schema) -> Encoder:
    """A column that has lost its role must not come back as a feature."""
    old = encoder.schema
    schema = replace(old, id=asked.id, time=asked.time, wants_time=asked.wants_time, most_columns=None)
    in_use = {*schema.roles, *schema.features, *old.dropped}
    former_roles = [name for name in (old.id, old.time) if name and name not in in_use]
    schema.dropped = [name for name in old.dropped if name not in schema.roles] + former_roles
    schema.left_out = {name: reason for name, reason in old.left_out.items() if name not in schema.roles}
    encoder.adopt(schema.with_na(settings.na))
    encoder.outside = {}
    return encoder


def _seed(state: State, earlier: State, weights: Linear | Classwise) -> None:
    assert state.online is not None
    settings, slot_columns = state.settings, state.encoder.slot_columns()
    past = experience_of(earlier, needs_scales=settings.lr == "auto" or settings.standardize)
    if isinstance(weights, Linear):
        assert isinstance(state.online.weights, Weights)
        seeding.seed(state.online.weights, weights, slot_columns, past)
        return
    weights = weights.resized(max(len(weights.classes), 2))
    blank: Any = Online.start(settings, families.LOGISTIC, state.encoder.schema.intercept).weights
    learners = [copy.copy(blank) for _ in weights.classes]
    state.online.weights = seeding.seeded_softmax(learners, weights, slot_columns, past, earlier.constant())


def _reference(earlier: State, state: State) -> Any:
    """None unless the earlier one has all its rows in sums that more can be added to."""
    saved, settings = earlier.reference, state.settings
    lacks_rows = earlier.origin is not None and not earlier.origin.is_in_reference
    has_sums = earlier.online is not None or earlier.family.is_quadratic  # `solve` keeps no curvature
    if saved is None or lacks_rows or not has_sums:
        return None
    reference: Any = saved.copy()
    reference.l1, reference.l2, reference.half_life = settings.l1, settings.l2, settings.half_life
    if isinstance(reference, SoftmaxReference):
        reference.classes = state.classes
    if settings.half_life:  # the rows' order is lost, so they share the weight that a half-life leaves to all the past
        remembered = -1 / math.expm1(-math.log(2) / settings.half_life)
        if reference.moments.rows > remembered:
            reference.fade(remembered / reference.moments.rows)
    return reference


def _note(origin: Origin, has_reference: bool) -> str:
    started = f"The learner started from a model of {origin.rows:,} rows"
    if origin.is_in_reference:
        return f"{started}. The reference goes on from that model's sums, so it covers those rows too"
    if has_reference:
        return f"{started}. That model kept no sums to go on from, so the reference is of the new rows alone"
    return started
