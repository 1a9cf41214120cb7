"""One set of figures, handed to whoever is watching: the log, the terminal, the server and Python."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from streamreg.exact.solution import Solution
from streamreg.monitor import words
from streamreg.outputs import Output
from streamreg.run import Run
from streamreg.sources.base import Piece

_FEED_INTERVAL = 1.0  # seconds between a feed's reports, if rows have come
_PUBLISH_INTERVAL = 0.5
_COST_SHARE = 20  # what is costly to work out waits this many times its cost before it is done again


class Pace:
    """Rows a second lately, and the time that the rest of the input will take."""

    def __init__(self, rows: int = 0) -> None:
        self.samples = deque([(time.monotonic(), rows)])
        self.first: tuple[float, float] | None = None
        self.progress: float | None = None
        self.lag: int | None = None

    def note(self, piece: Piece) -> None:
        self.lag = self.lag if piece.lag is None else piece.lag
        if piece.progress is not None:
            if self.first is None or piece.progress < self.first[1]:
                self.first = time.monotonic(), piece.progress
            self.progress = piece.progress

    def figures(self, rows: int) -> dict[str, Any]:
        now, left = time.monotonic(), None
        if now - self.samples[-1][0] > 0.25:
            self.samples.append((now, rows))
        while len(self.samples) > 2 and now - self.samples[1][0] > 5:
            self.samples.popleft()
        if self.first is not None and self.progress is not None:
            left = (1 - self.progress) * (now - self.first[0]) / max(self.progress - self.first[1], 1e-3)
        speed = (rows - self.samples[0][1]) / max(now - self.samples[0][0], 1e-9)
        return {"rows_per_second": speed, "progress": self.progress, "seconds_left": left, "lag": self.lag}


class Reporter:
    def __init__(
        self,
        run: Run,
        drain: Callable[[], None],
        log: Output | None,
        progress: Any,
        server: Any,
        watched: bool,
    ) -> None:
        self.run, self.drain, self.log, self.progress, self.server, self.watched = (
            run,
            drain,
            log,
            progress,
            server,
            watched,
        )
        self.reports: list[dict[str, Any]] = []  # not yet handed to Python
        self.pace, self.passed = Pace(), 0  # rows that went by in this process, in any epoch
        self.epoch, self.last_row_time = 1, None
        self.muted = False
        self.solution: Solution | None = None
        self.solve_due = self.publish_due = 0.0
        self.reported, self.reported_at = run.tally.read, time.monotonic()

    def note(self, piece: Piece, rows: int) -> None:
        self.pace.note(piece)
        if rows:
            self.passed, self.last_row_time = self.passed + rows, time.time()  # type: ignore[assignment]

    def _solve(self) -> None:
        if (started := time.monotonic()) >= self.solve_due:
            self.drain()
            run = self.run
            has_rows = run.exact is not None and run.tally.used
            self.solution = run.solution or (
                run.exact.solution(run.encoder.terms()) if has_rows and run.exact else None
            )
            self.solve_due = started + _COST_SHARE * (time.monotonic() - started)

    def status(self, solve: bool = True) -> dict[str, Any]:
        run = self.run
        assert run.metrics is not None
        if solve:
            self._solve()
        figures, skipped = run.metrics.figures(), dict(run.tally.skipped)
        rows = {
            "read": run.metrics.rows + sum(skipped.values()),
            "used": run.metrics.rows,
            "skipped": skipped,
        }
        reference = self.solution.loss if self.solution else math.nan
        status = {"row": run.metrics.rows, "time": time.time(), "epoch": self.epoch, "rows": rows, **figures}
        status |= {
            "reference_loss": reference,
            "gap": figures["rolling"] - reference,
            **self.pace.figures(self.passed),
        }
        status |= {"held": run.waiting and len(run.waiting.cells), "last_row_time": self.last_row_time}
        return words.finite(status | {"alert_count": run.trail.alert_count})

    def report(self, alerts: list[dict[str, Any]]) -> None:
        if self.muted:
            return
        for alert in alerts if self.progress else ():
            self.progress.alert(alert, self.run.live)
        self.reported_at = time.monotonic()
        if self.log or self.watched:
            report = self.status() | {"alerts": words.finite(alerts)}
            self.reported = report["rows"]["read"]
            if self.log:
                self.log.write(words.to_json(report).encode() + b"\n")
            if self.watched:
                self.reports.append(report)

    def tick(self) -> None:
        """Called between pieces, and while a feed is quiet."""
        run, now = self.run, time.monotonic()
        assert run.metrics is not None
        if run.live and run.tally.read > self.reported and now - self.reported_at >= _FEED_INTERVAL:
            self.report([])
        if self.progress and self.progress.is_due():
            self.progress.show(self.status(self.progress.console.is_terminal), run.metrics.history()["rolling"])
        if self.server:
            self.server.beat = now
            if now >= self.publish_due:
                self.drain()
                self.server.status = status = self.status()
                if run.tally.read:
                    view = run.view(self.solution)
                    view.summary["status"], self.server.view = status, view
                self.publish_due = now + max(_PUBLISH_INTERVAL, _COST_SHARE * (time.monotonic() - now))

    def finish(self) -> None:
        if self.run.tally.read > self.reported:
            self.solve_due = 0.0
            self.report([])
