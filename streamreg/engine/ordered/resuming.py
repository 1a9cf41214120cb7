"""The state that `--resume` goes on from."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.engine import checkpoint, inheriting
from streamreg.engine.decoding import Purpose
from streamreg.engine.reader import Reader
from streamreg.engine.settings import Job, as_list
from streamreg.engine.state import State
from streamreg.features import sentinels
from streamreg.features.encoder import Encoder


def resumable_checkpoint(job: Job, given: Mapping[str, Any]) -> State | None:
    """None if there is none. Each setting that was `given` must be the checkpoint's."""
    path = job.out
    if not (job.resume and path is not None and os.path.exists(path) and os.path.getsize(path)):
        return None
    state = checkpoint.load(path)
    if state.online is None:
        raise StreamregError(
            f"{path} was solved, so it has no learner to resume; start one with --init, or add rows with merge"
        )
    _add_na(state, as_list(given.get("na")))
    if difference := inheriting.difference(state, inheriting.settings_over(state, given)):
        raise StreamregError(
            f"{path} was fitted with another {difference}; leave that out to resume it, or start anew with --init"
        )
    return state


def _add_na(state: State, na: list[str]) -> None:
    """Take further spellings of a missing value, such as the one that stopped the last run."""
    known = state.encoder.schema.vocabulary.na
    added = [word for word in na if word.strip().lower() not in known]
    if not added or any(_is_ordinary(word, state.encoder) for word in added):
        return
    state.settings = replace(state.settings, na=[*state.settings.na, *added])
    state.encoder = state.encoder.with_na(added)
    for word in added:
        state.notes[f"na {word}"] = f"--na={word} holds for the rows after the first {state.tally.read:,}"


def _is_ordinary(word: str, encoder: Encoder) -> bool:
    """Whether it was learned as a level, or is a number but no usual code. The model would mix two meanings."""
    spelling = word.strip().lower()
    if any(str(level).lower() == spelling for levels in encoder.levels.values() for level in levels.slots):
        return True
    try:
        number = float(word)
    except ValueError:
        return False
    return sentinels.span_of(np.full(8, number)) is not None  # which leaves codes out


def can_mend_half_line(state: State, reader: Reader) -> bool:
    """A row cannot be unlearned. But a first run can be done again, if its files are there and it wrote no other."""
    is_first_run = not state.ledger.settled and state.ledger.rows == state.tally.read
    if not is_first_run or state.outputs or not reader.source.is_stored:
        return False
    request = reader.decoder(state.encoder.schema, Purpose.REVISIT).request
    return reader.source.can_mend(request, state.position)
