"""Progress and summaries on a terminal; plain lines anywhere else."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from streamreg import families
from streamreg.core.errors import printable
from streamreg.monitor import group_view, words
from streamreg.monitor.alerts import Alert
from streamreg.monitor.words import number

Inference = Callable[[], tuple[list[str], Mapping[str, Any]]]  # the terms, and their statistics by name
_BARS = "▁▂▃▄▅▆▇█"


def console(stderr: bool) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 200  # a log is not rewrapped
    return made


def say(to: Console, line: str, style: str | None = None) -> None:
    to.print(printable(line), style=style, soft_wrap=True)


def sparkline(values: Sequence[float], width: int) -> str:
    logs = [math.log(value) for value in values if 0 < value < math.inf]
    logs = (
        [max(logs[k * len(logs) // width : (k + 1) * len(logs) // width]) for k in range(width)]
        if len(logs) > width
        else logs
    )
    low, high = min(logs, default=0), max(logs, default=0)
    return "".join(_BARS[int((value - low) / ((high - low) or 1) * 7.999)] for value in logs)


class Progress:
    """Draws a run's status on standard error."""

    def __init__(self) -> None:
        self.console = console(True)
        self.live: Any = None
        self.interval = 0.2 if self.console.is_terminal else 5.0
        self.due: float | None = None
        self.shown_rows, self.alerts = -1, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.live is not None:
            self.live.stop()

    def is_due(self) -> bool:
        self.due = self.due or time.monotonic() + min(self.interval, 2.0)  # a short run shows none
        return time.monotonic() >= self.due

    def alert(self, alert: Alert, live: bool) -> None:
        """A file can bring many at once, so after the first few they are only counted."""
        self.alerts += 1
        if self.alerts <= 3 or live:
            say(self.console, words.alert_line(alert), "yellow")

    def show(self, status: dict[str, Any], curve: Sequence[float] = ()) -> None:
        self.due, share = time.monotonic() + self.interval, status["progress"]
        facts = [f"{status['rows']['used']:,} rows", f"{status['rows_per_second']:,.0f} rows/s"]
        facts += [f"pass {status['epoch']}"] * (status["epoch"] > 1)
        if share:
            facts.append(f"{share:.0%}, {timedelta(seconds=round(status['seconds_left']))} left")
        facts += [f"lag {status['lag']:,}"] if status.get("lag") else []
        facts += [f"{skipped:,} skipped"] if (skipped := sum(status["rows"]["skipped"].values())) else []
        facts += [f"{self.alerts:,} alert(s)"] if self.alerts else []
        losses = []
        if "rolling" in status:
            losses = [f"rolling {families.METRIC_LABELS[status['metric']]} {number(status['rolling'], 4)}"]
            losses.append(f"best constant {number(status['baselines']['mean']['rolling'], 4)}")
            losses += (
                [f"reference {number(status['reference_loss'], 4)}"] if status["reference_loss"] is not None else []
            )
        if self.console.is_terminal:
            self._draw(facts, losses, share, curve)
        elif status["rows"]["read"] != self.shown_rows or status["epoch"] > 1:
            say(self.console, ", ".join(facts + losses[:1]))
        self.shown_rows = status["rows"]["read"]

    def _draw(self, facts: list[str], losses: list[str], share: float | None, curve: Sequence[float]) -> None:
        from rich.live import Live
        from rich.panel import Panel
        from rich.progress_bar import ProgressBar

        parts: list[Any] = [Text("  ·  ".join(facts))]
        parts += [ProgressBar(1.0, share), Text()] if share else []
        if losses:
            parts += [Text("  ·  ".join(losses)), Text(sparkline(curve, self.console.width - 4), "cyan")]
        if self.live is None:
            self.live = Live(console=self.console, transient=True, auto_refresh=False, redirect_stdout=False)
            self.live.start()
        self.live.update(Panel(Group(*parts), title="streamreg", title_align="left"), refresh=True)


def _widest_word(rows: list[list[str]], column: int) -> int:
    """A heading may wrap, but a number must not."""
    return max((len(row[column]) for row in rows), default=0)


def table(header: list[str], rows: list[list[str]]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for k, title in enumerate(header):
        made.add_column(
            title, justify="right" if k else "left", overflow="fold", min_width=_widest_word(rows, k) if k else None
        )
    for row in rows:
        made.add_row(*(Text(printable(cell)) for cell in row))
    return made


def _coefficients(summary: dict[str, Any], inference: Inference | None) -> tuple[list[str], list[list[str]]]:
    online, reference = summary.get("online"), summary["reference"]
    if not online:
        assert inference is not None
        names, columns = inference()
        if all(map(math.isnan, columns["stderr"])):
            return ["term", "coef"], [[name, number(value)] for name, value in zip(names, columns["coef"], strict=True)]
        header = [
            "term",
            "coef",
            "std error",
            "t" if families.BY_NAME[reference["model"]].is_quadratic else "z",
            "p",
            "2.5%",
            "97.5%",
        ]
        digits = dict(zip(columns, (7, 4, 3, 2, 4, 4), strict=True))
        return header, [[name, *(number(columns[c][k], digits[c]) for c in columns)] for k, name in enumerate(names)]
    intercept, coef = words.comparable(summary)
    rows = [[name, number(value)] for name, value in [("(intercept)", intercept), *coef.items()]]
    first = int(words.is_multiclass(summary))  # each class has its own intercept
    if not reference:
        return ["term", "online"], rows[first:]
    rows[0] += [number(reference["intercept"]), number(reference["intercept_stderr"], 3)]
    for row in rows[1:]:
        known = row[0] in reference["coef"]
        row += (
            [number(reference["coef"][row[0]]), number(reference["stderr"][row[0]], 3)] if known else ["(baseline)", ""]
        )
    return ["term", "online", "reference", "std error"], rows[first:]


def print_summary(
    to: Console, summary: dict[str, Any], inference: Inference | None, unlisted: int = 0, every_term: bool = False
) -> None:
    """`unlisted` is the number of terms that the summary lacks."""
    online, reference = summary.get("online"), summary["reference"]
    title = f"{(online or reference)['model']} model of {summary['target']}"
    title += f" = {summary['classes']['positive']}" if summary.get("classes", {}).get("positive") else ""
    say(to, f"{title}: {words.rows_line(summary['rows'])}", "bold")
    if online:
        say(to, words.headline(summary), "bold")
    to.print()
    if online:
        to.print(table(*words.scores(summary)))
        to.print()
    if groups := summary.get("groups"):
        label = families.BY_NAME[reference["model"]].scores.label if reference else ""
        for line in [*groups.get("lines", []), "", *group_view.exact_lines(groups, label), ""]:
            say(to, line)
        say(to, "The pooled model, of all groups together", "bold")
    header, rows = _coefficients(summary, inference)
    most = len(rows) if every_term else words.shown_terms(has_online=bool(online))
    to.print(table(header, rows[:most]))
    if len(rows) > most or unlisted:
        say(to, f"... and {len(rows[most:]) + unlisted:,} more terms: see --json, or streamreg show --all", "dim")
    lines = []
    if not online:
        figures = [f"{label} {value}" for label, value in words.statistics(reference).items()]
        errors = ", HC1 errors" * (reference["errors"] == "HC1")
        if clusters := reference.get("clusters"):
            errors = f", CR1 errors over {clusters:,} clusters"
        if cv := reference.get("cv"):
            lines.append(
                f"Cross-validation chose {cv['penalty']}={cv['chosen']:.4g} for the {cv['rule']}, "
                f"{number(cv['cv_loss'])}; it keeps {cv['terms_kept']:,} of {len(reference['coef']) + unlisted:,} terms"
            )
        pooled = "pooled, " * ("groups" in summary)
        lines.append(f"In-sample ({pooled}{words.reference_title(reference)}{errors}): {', '.join(figures)}")
    elif epochs := online["epoch_losses"]:
        lines.append(f"{len(epochs) + 1} epochs; the last had loss {number(epochs[-1])}, on rows already seen")
    if alerts := summary.get("alerts"):
        lines.append(f"{summary['alert_count']:,} alert(s); the last: {words.alert_line(alerts[-1])}")
    for line in [""] * bool(lines := lines + words.remarks(summary)) + lines:
        say(to, line)
