"""Runs and model files, scored on the same rows."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from streamreg.api.keywords import reader_from
from streamreg.core.atomic import PathLike
from streamreg.engine import checkpoint
from streamreg.engine.ordered.signals import StopSignal
from streamreg.engine.parallel import rivals, scoring
from streamreg.engine.settings import as_list
from streamreg.engine.state import State


def score_models(models: Sequence[State | PathLike], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What `score --json` prints. The keywords are those of `Run.score`."""
    runs = [
        (None, model) if isinstance(model, State) else (os.fspath(model), checkpoint.load(model)) for model in models
    ]
    lined_up = rivals.line_up(runs, keywords.get("weights"), as_list(keywords.get("na")))
    reader, signal = reader_from(keywords), StopSignal()
    with signal if reader.source.endless else nullcontext():  # a signal is the only end that a topic has
        return scoring.score(reader, lined_up, signal.has_come)
