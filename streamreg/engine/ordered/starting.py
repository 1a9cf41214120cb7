"""Where `fit` starts: from its checkpoint, from another model, or from nothing."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from streamreg.core.atomic import PathLike
from streamreg.core.errors import StreamregError
from streamreg.engine import checkpoint, inheriting, outputs
from streamreg.engine.ordered import carrying
from streamreg.engine.ordered.resuming import can_mend_half_line, resumable_checkpoint
from streamreg.engine.reader import Reader
from streamreg.engine.settings import Job, Settings
from streamreg.engine.state import State
from streamreg.online.weights import check_options


class Start:
    """`given` has only the settings that the user named. A saved model supplies the others, or the defaults do."""

    settings: Settings

    def __init__(self, given: Mapping[str, Any], job: Job, init: State | PathLike | None) -> None:
        if not isinstance(init, State | str | os.PathLike | None):
            raise StreamregError(f"init must be a model file's path or a Run, not {type(init).__name__}")
        self.given, self.job, self.init = given, job, init
        self._checkpoint: State | None = None
        self._model: State | None = None  # that of `init`
        if init is None and not job.resume:  # a mistake need not wait for the work to begin
            self._take(Settings("fit", **given))

    def _take(self, settings: Settings) -> None:
        check_options(settings.lr, settings.l1, settings.l2, settings.batch_size)
        self.settings, self._schema = settings, settings.schema()

    def check_outputs(self, paths: Mapping[str, PathLike | None]) -> None:
        """Only `--out` may replace the file of `--init`, and only with `--overwrite`."""
        if self.init is None or isinstance(self.init, State):
            return
        for flag, path in paths.items():
            is_init = path is not None and os.path.realpath(path) == os.path.realpath(self.init)
            if is_init and not (flag == "--out" and self.job.overwrite):
                advice = ", or pass --overwrite" if flag == "--out" else ""
                raise StreamregError(f"{flag} {path} is also the model of --init; choose another path{advice}")

    def open(self) -> None:
        """Settle the settings. The caller holds the checkpoint's lock."""
        self._checkpoint = resumable_checkpoint(self.job, self.given)
        if self._checkpoint is not None:
            self._take(self._checkpoint.settings)
        elif self.init is not None:
            self._open_model(self.init)
        elif self.job.resume and not (self.given.get("formula") or "target" in self.given):
            raise StreamregError(
                f"there is no checkpoint in {self.job.out} to take the settings from; "
                "name the column to predict with --target, or on the left of --formula"
            )
        else:
            self._take(Settings("fit", **self.given))

    def _open_model(self, init: State | PathLike) -> None:
        model = self._model = init if isinstance(init, State) else checkpoint.load(init)
        if not model.rows_behind:
            raise StreamregError("the model of --init has learned no row; leave --init out")
        settings = inheriting.settings_over(model, self.given)
        if conflict := inheriting.conflict(model, settings):
            raise StreamregError(f"the model of --init has another {conflict}, which cannot differ; leave that out")
        self._take(settings)

    def resumed_state(self, reader: Reader) -> State | None:
        """None if the run is to start afresh."""
        state, self._checkpoint = self._checkpoint, None
        if state is None:
            return None
        can_start_again = self.job.overlap is None and (state.origin is None) == (self.init is None)
        if not (can_start_again and can_mend_half_line(state, reader)):
            return state
        if self.init is not None:
            self.given = {name: value for name, value in vars(state.settings).items() if name != "command"}
            self._open_model(self.init)
        return None

    def new_state(self, reader: Reader, is_stopped: Callable[[], bool]) -> State:
        schema = self._schema
        if self._model is None:
            # The header of a stream of predictions cannot be rewritten for a class that comes late.
            is_final = self.job.predictions is not None and outputs.is_stream(self.job.predictions)
            return State.for_learning(self.settings, reader.first_look(schema, is_stopped, every_class=is_final))
        if "time" not in self.given or schema.wants_time:
            schema.time = schema.time or self._model.encoder.schema.time
        if schema.wants_time and not schema.time:
            schema.time = reader.first_look(self.settings.schema(), is_stopped).schema.time
        return carrying.carried(self._model, self.settings, schema)

    def again(self, blank: State) -> State:
        """The state in which to learn a feed's first records again. `blank` knows what they were misjudged by."""
        if self._model is None:
            return blank
        state = carrying.carried(self._model, self.settings, self._schema)
        assert state.online is not None and blank.online is not None
        state.encoder.screen, state.online.waiting = blank.encoder.screen, blank.online.waiting
        return state
