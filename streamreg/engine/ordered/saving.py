"""What `fit` writes: checkpoints, predictions and the log, kept in step with one another."""

import os
import time

from streamreg.engine import checkpoint, outputs, tables
from streamreg.engine.ordered import claim
from streamreg.engine.ordered.answers import NO_ANSWERS, Answers, answer_columns, with_present_classes
from streamreg.engine.settings import Job
from streamreg.engine.state import State
from streamreg.sources.base import Source


class Saving:
    def __init__(self, job: Job, resumed: bool, source: Source) -> None:
        self._is_served = source.is_feed and not source.endless  # as a pipe, it gives no row a second time
        self.job, self.has_checkpoint = job, resumed
        self.predictions: tables.Table | None = None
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
            self.predictions = tables.table(job.predictions, state.live, marks.get("predictions"))
            labels = state.encoder.schema.labels
            self.predictions.may_change = state.live or (labels is not None and labels.is_open)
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
        """A class that comes after the header was written needs a column."""
        if (table := self.predictions) is None:
            return
        columns = answer_columns(answers, state)
        if state.class_names and table.names not in (None, list(columns)) and table.can_rewrite():
            table.rewrite(lambda written: with_present_classes(written, state))
        table.add(columns)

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
