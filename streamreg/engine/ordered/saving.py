"""What `fit` writes: checkpoints, predictions and the log, kept in step with one another."""

import os
import time

import numpy as np
import pyarrow as pa

from streamreg.engine import checkpoint, outputs
from streamreg.engine.ordered import claim
from streamreg.engine.ordered.learning import NO_ANSWERS, Answers
from streamreg.engine.settings import Job
from streamreg.engine.state import State
from streamreg.sources import spelling
from streamreg.sources.base import Source


def answer_columns(answers: Answers, state: State) -> dict[str, pa.Array]:
    name = state.encoder.schema.id
    columns = {name: spelling.texts(answers.ids)} if name else {}
    columns["prediction"] = outputs.floats(answers.predictions)
    if state.settings.interval is not None:  # the first rows have no bounds
        columns["lower"] = outputs.floats(answers.lower, np.isnan(answers.lower))
        columns["upper"] = outputs.floats(answers.upper, np.isnan(answers.upper))
    return columns


class Saving:
    def __init__(self, job: Job, resumed: bool, source: Source) -> None:
        self._is_served = source.is_feed and not source.endless  # as a pipe, it gives no row a second time
        self.job, self.has_checkpoint = job, resumed
        self.predictions: outputs.Table | None = None
        self.log: outputs.Output | None = None
        self._saved_at = time.monotonic()

    def _files(self) -> dict[str, outputs.Output]:
        named = {"predictions": self.predictions, "log": self.log}
        return {name: file for name, file in named.items() if file is not None}

    def open(self, state: State) -> None:
        job, marks = self.job, state.outputs
        if job.resume and job.out is not None and not self.has_checkpoint:
            marks = claim.read(job.out)
        if self._is_served:
            marks = {name: mark | {"served": True} for name, mark in marks.items() if mark}
        for name, path in ("predictions", job.predictions), ("log", job.log):
            written_before = (marks.get(name) or {}).get("path")
            if job.resume and path is not None and written_before != os.path.realpath(path):
                outputs.check({f"--{name}": path}, None, job.overwrite)
        if job.predictions is not None:
            self.predictions = outputs.table(job.predictions, state.live, marks.get("predictions"))
        if job.log is not None:
            self.log = outputs.Output(job.log, True, marks.get("log"))
        if job.out is not None and not self.has_checkpoint:
            self._claim(job.out)
        self.write_answers(NO_ANSWERS, state)
        if self.has_checkpoint and any(file.mark is None and not file.stream for file in self._files().values()):
            self.checkpoint(state)  # so that the next resume knows these files as its own

    def _claim(self, out: outputs.PathLike) -> None:
        """A hidden file needs no claim, since it replaces nothing until it is whole."""
        marks = {}
        for name, file in self._files().items():
            if not file.stream and not file.is_hidden:
                marks[name] = outputs.Mark(path=os.path.realpath(file.path), bytes=0, served=self._is_served)
        if marks:
            claim.write(out, marks)

    def _sync(self, file: outputs.Output) -> outputs.Mark | None:
        mark = file.sync()
        if mark is not None and self._is_served:
            mark["served"] = True
        return mark

    def write_answers(self, answers: Answers, state: State) -> None:
        if self.predictions is not None:
            self.predictions.add(answer_columns(answers, state))

    def is_due(self) -> bool:
        return self.job.out is not None and time.monotonic() - self._saved_at >= self.job.checkpoint_every

    def checkpoint(self, state: State) -> None:
        if self.job.out is not None and state.tally.read:
            state.outputs |= {name: self._sync(file) for name, file in self._files().items()}
            checkpoint.save(state, self.job.out)
            self.has_checkpoint = True
            claim.remove(self.job.out)
        self._saved_at = time.monotonic()

    def finish(self) -> None:
        for file in self._files().values():
            file.finish()

    def abandon(self) -> None:
        for file in self._files().values():
            file.abandon(self.has_checkpoint)
