"""One set of figures, handed to whoever is watching: the log, the terminal, the server and Python."""

import math
import time
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamreg.engine import summary
from streamreg.engine.ordered.learning import Learning
from streamreg.engine.outputs import Output
from streamreg.exact.solution import Solution
from streamreg.monitor import words
from streamreg.monitor.alerts import Alert
from streamreg.monitor.pace import Pace
from streamreg.sources.base import Piece
from streamreg.sources.feeds.status import FeedStatus

if TYPE_CHECKING:
    from streamreg.monitor.server import Server
    from streamreg.monitor.terminal import Progress

Report = dict[str, Any]  # strict JSON, as a line of the log has it
_FEED_INTERVAL = 1.0  # seconds between a feed's reports, if rows have come
_PUBLISH_INTERVAL = 0.5
_COST_SHARE = 20  # what is costly to work out waits this many times its cost before it is done again


@dataclass
class Watchers:
    log: Output | None = None
    terminal: "Progress | None" = None
    server: "Server | None" = None
    reports: deque[Report] | None = None  # that Python has yet to take


class Reporter:
    def __init__(self, learning: Learning, watchers: Watchers) -> None:
        self.learning, self.watchers = learning, watchers
        self.epoch = 1
        self._pace, self._rows_passed = Pace(), 0  # in this process, in any epoch
        self._last_row_time: float | None = None
        self._solution: Solution | None = None
        self._solve_due = self._publish_due = 0.0
        self._rows_reported, self._reported_at = learning.state.tally.read, time.monotonic()

    def note(self, piece: Piece, rows: int) -> None:
        self._pace.note(piece.progress, piece.lag)
        if isinstance(piece, FeedStatus):
            self._tell_of(piece.trouble)
        if rows:
            self._rows_passed += rows
            self._last_row_time = time.time()

    def _tell_of(self, trouble: str | None) -> None:
        if self.watchers.server is not None:
            self.watchers.server.trouble = trouble
        if self.watchers.terminal is not None:
            line = f"{trouble}; waiting" if trouble else "the feed can be read again"
            self.watchers.terminal.console.print(line, markup=False)

    def _solve_if_due(self) -> None:
        if (started := time.monotonic()) < self._solve_due:
            return
        state, sums = self.learning.state, self.learning.sums
        sums.wait()
        self._solution = state.solution
        if state.solution is None and state.reference is not None and state.tally.used:
            with sums.within_limit():  # not kept in the state, whose chunk may be only partly learned
                self._solution = state.reference.solution(state.encoder.terms(), state.rival_weights())
        self._solve_due = started + _COST_SHARE * (time.monotonic() - started)

    def _reference_loss(self) -> float:
        if self._solution is None:
            return math.nan
        if self.learning.state.settings.by:
            return math.nan if self._solution.groups is None else self._solution.groups.overall_loss
        return self._solution.loss

    def _status(self, solve: bool = True) -> Report:
        if solve:
            self._solve_if_due()
        online, skipped = self.learning.online, dict(self.learning.state.tally.skipped)
        figures, used = summary.online_figures(self.learning.state), online.metrics.rows
        reference_loss = self._reference_loss()
        if self.learning.state.settings.by and self._solution and self._solution.groups:
            reference_loss = self._solution.groups.overall_loss
        status = {
            "row": used,
            "time": time.time(),
            "epoch": self.epoch,
            "rows": {"read": used + sum(skipped.values()), "used": used, "skipped": skipped},
            **figures,
            "reference_loss": reference_loss,
            "gap": figures["rolling"] - reference_loss,
            **self._pace.figures(self._rows_passed),
            "held": None if online.waiting is None else len(online.waiting),
            "last_row_time": self._last_row_time,
            "alert_count": online.alerts.count,
        }
        return words.finite(status)

    def report(self, alerts: list[Alert]) -> None:
        watchers = self.watchers
        if watchers.terminal is not None:
            for alert in alerts:
                watchers.terminal.alert(alert, self.learning.state.live)
        self._reported_at = time.monotonic()
        if watchers.log is None and watchers.reports is None:
            return
        report = self._status() | {"alerts": words.finite(alerts)}
        self._rows_reported = report["rows"]["read"]
        if watchers.log is not None:
            watchers.log.write(words.to_json(report).encode() + b"\n")
        if watchers.reports is not None:
            watchers.reports.append(report)

    def tick(self) -> None:
        """Called between pieces, and while a feed is quiet."""
        state, terminal, server = self.learning.state, self.watchers.terminal, self.watchers.server
        now, has_new_rows = time.monotonic(), state.tally.read > self._rows_reported
        if state.live and has_new_rows and now - self._reported_at >= _FEED_INTERVAL:
            self.report([])
        if terminal is not None and terminal.is_due():
            curve = self.learning.online.metrics.history()["rolling"]
            terminal.show(self._status(solve=terminal.console.is_terminal), curve.tolist())
        if server is not None:
            server.beat = now
            if now >= self._publish_due:
                self._publish(server)
                self._publish_due = now + max(_PUBLISH_INTERVAL, _COST_SHARE * (time.monotonic() - now))

    def _publish(self, server: "Server") -> None:
        self.learning.sums.wait()
        server.status = self._status()
        if self.learning.state.tally.read:
            view = summary.view(self.learning.state, self._solution)
            view.summary["status"] = server.status
            server.view = view

    def finish(self) -> None:
        if self.learning.state.tally.read > self._rows_reported:
            self._solve_due = 0.0
            self.report([])
