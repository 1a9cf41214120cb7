"""What `fit` writes: checkpoints, predictions and the log, kept in step with one another."""

import os
import time

import numpy as np
import pyarrow as pa

from streamreg.engine import checkpoint, outputs
from streamreg.engine.ordered.learning import NO_ANSWERS, Answers
from streamreg.engine.settings import Job
from streamreg.engine.state import State
from streamreg.sources import spelling


def answer_columns(answers: Answers, state: State) -> dict[str, pa.Array]:
    name = state.encoder.schema.id
    columns = {name: spelling.texts(answers.ids)} if name else {}
    columns["prediction"] = outputs.floats(answers.predictions)
    if state.settings.interval is not None:  # the first rows have no bounds
        columns["lower"] = outputs.floats(answers.lower, np.isnan(answers.lower))
        columns["upper"] = outputs.floats(answers.upper, np.isnan(answers.upper))
    return columns


class Saving:
    def __init__(self, job: Job, resumed: bool) -> None:
        self.job, self.has_checkpoint = job, resumed
        self.predictions: outputs.Table | None = None
        self.log: outputs.Output | None = None
        self._saved_at = time.monotonic()

    def _files(self) -> dict[str, outputs.Output]:
        named = {"predictions": self.predictions, "log": self.log}
        return {name: file for name, file in named.items() if file is not None}

    def open(self, state: State) -> None:
        job, marks = self.job, state.outputs
        for name, path in ("predictions", job.predictions), ("log", job.log):
            written_before = (marks.get(name) or {}).get("path")
            if self.has_checkpoint and path is not None and written_before != os.path.realpath(path):
                outputs.check({f"--{name}": path}, None, job.overwrite)
        if job.predictions is not None:
            self.predictions = outputs.table(job.predictions, state.live, marks.get("predictions"))
            self.write_answers(NO_ANSWERS, state)
        if job.log is not None:
            self.log = outputs.Output(job.log, True, marks.get("log"))
        if self.has_checkpoint and any(file.mark is None and not file.stream for file in self._files().values()):
            self.checkpoint(state)  # so that the next resume knows these files as its own

    def write_answers(self, answers: Answers, state: State) -> None:
        if self.predictions is not None:
            self.predictions.add(answer_columns(answers, state))

    def is_due(self) -> bool:
        return self.job.out is not None and time.monotonic() - self._saved_at >= self.job.checkpoint_every

    def checkpoint(self, state: State) -> None:
        if self.job.out is not None and state.tally.read:
            state.outputs |= {name: file.sync() for name, file in self._files().items()}
            checkpoint.save(state, self.job.out)
            self.has_checkpoint = True
        self._saved_at = time.monotonic()

    def finish(self) -> None:
        for file in self._files().values():
            file.finish()

    def abandon(self) -> None:
        for file in self._files().values():
            file.abandon(self.has_checkpoint)
