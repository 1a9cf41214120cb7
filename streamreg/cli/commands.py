"""Flags to API calls, and results to text. Heavy imports wait until a command runs."""

import os
import sys
from collections.abc import Callable
from typing import Any

import typer

import streamreg
from streamreg.cli import options as o
from streamreg.cli.help import Command
from streamreg.core.errors import StreamregError

app = typer.Typer(
    help="Linear models for data larger than memory and for live feeds.",
    epilog="Start with: streamreg fit data.csv --target price --out price.model",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _command(*examples: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(function: Callable[..., None]) -> Callable[..., None]:
        return app.command(cls=Command, epilog="\n".join(examples), short_help=function.__doc__)(function)

    return register


def _keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as Python's keywords. Each command that computes starts here."""
    from streamreg.cli.compiling import announce

    announce()
    keywords: dict[str, Any] = {}
    for name, value in flags.items():
        if name in ("lr", "l1", "l2") and value is not None:
            value = value.lower()
            if value not in ("auto", "cv"):
                try:
                    value = float(value)
                except ValueError:
                    raise StreamregError(f"--{name} must be a number, not {value!r}") from None
        if name.startswith("no_"):
            keywords |= {name[3:]: False} if value else {}
        elif value is not None and value != [] and name not in ("json", "source", "target", "model_file"):
            keywords[name] = value
    return keywords


def _print(run: "streamreg.Run", json: bool, crowded: bool = False, every_term: bool = False) -> None:
    """`crowded` says that standard output already carries rows."""
    from streamreg.monitor import words

    if json:
        print(words.to_json(run.summary(), None if crowded else 2))
        return
    from streamreg.monitor import terminal

    summary, solution, unlisted = run._report(every_term)
    inference = None if solution is None else solution.inference
    terminal.print_summary(terminal.console(crowded), summary, inference, unlisted, every_term)


def _version(asked: bool) -> None:
    if asked:
        print(f"streamreg {streamreg.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_version, help="Print the version."),
) -> None:
    pass


@_command(
    "streamreg fit 'trips/*.parquet' --target fare --out fare.model",
    "streamreg fit flights.csv --target late --model logistic -x distance -c month",
    "streamreg fit events.jsonl --follow --target y --id key --predictions - --serve 9108",
    "streamreg fit today.csv --init history.model --out live.model --resume",
)
def fit(
    source: o.Sources,
    target: o.Target = None,
    features: o.Features = None,
    categorical: o.Categorical = None,
    drop: o.Drop = None,
    formula: o.Formula = None,
    by: o.By = None,
    weight: o.Weight = None,
    offset: o.Offset = None,
    exposure: o.Exposure = None,
    missing: o.Missing = None,
    positive: o.Positive = None,
    model: o.FitModel = None,
    power: o.Power = None,
    quantile: o.Quantile = None,
    lr: o.Rate = None,
    l1: o.L1 = None,
    l2: o.L2 = None,
    batch_size: o.BatchSize = None,
    epochs: o.Epochs = None,
    tol: o.Tol = None,
    half_life: o.HalfLife = None,
    no_intercept: o.NoIntercept = False,
    no_standardize: o.NoStandardize = False,
    no_reference: o.NoReference = False,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    init: o.Init = None,
    resume: o.Resume = False,
    overlap: o.Overlap = None,
    checkpoint_every: o.CheckpointEvery = None,
    predictions: o.Predictions = None,
    json: o.Json = False,
    window: o.Window = None,
    time: o.Time = None,
    log: o.Log = None,
    serve: o.Serve = None,
    follow: o.Follow = False,
    id: o.Id = None,
    hold: o.Hold = None,
    delay: o.Delay = None,
    interval: o.FitInterval = None,
    kafka_config: o.KafkaConfig = None,
    chunk_rows: o.ChunkRows = None,
    scheduler: o.Scheduler = None,
    on_error: o.OnError = None,
    na: o.Na = None,
    real: o.Real = None,
    format: o.Format = None,
    delimiter: o.Delimiter = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
) -> None:
    """Learn online in one ordered pass, with the rolling loss and the exact answer beside it."""
    keywords = _keywords(locals())
    from streamreg.api.fit import Watch, with_defaults

    fitting = Watch(with_defaults(source, target, progress=True, **keywords), gives_reports=False)
    list(fitting)
    _print(fitting.run, json, "-" in (predictions, log))
    if fitting.interrupted_by is not None:
        raise typer.Exit(128 + fitting.interrupted_by)


@_command(
    "streamreg solve sales.csv --target revenue",
    "streamreg solve 'genes/*.parquet' --target trait --l1 cv --out trait.model",
    "streamreg solve flights.csv --formula 'arr_delay ~ dep_delay + bs(distance, df=5) + C(month)'",
)
def solve(
    source: o.Sources,
    target: o.Target = None,
    features: o.Features = None,
    categorical: o.Categorical = None,
    drop: o.Drop = None,
    formula: o.Formula = None,
    by: o.By = None,
    weight: o.Weight = None,
    offset: o.Offset = None,
    exposure: o.Exposure = None,
    missing: o.Missing = None,
    positive: o.Positive = None,
    model: o.SolveModel = None,
    power: o.Power = None,
    quantile: o.Quantile = None,
    l1: o.L1 = None,
    l2: o.L2 = None,
    best_subset: o.BestSubset = None,
    robust_errors: o.RobustErrors = False,
    cluster: o.Cluster = None,
    time: o.Time = None,
    no_intercept: o.NoIntercept = False,
    no_standardize: o.NoStandardize = False,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    chunk_rows: o.ChunkRows = None,
    scheduler: o.Scheduler = None,
    on_error: o.OnError = None,
    na: o.Na = None,
    real: o.Real = None,
    format: o.Format = None,
    delimiter: o.Delimiter = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
) -> None:
    """Find the exact fit alone, in parallel, with standard errors."""
    keywords = _keywords(locals())
    _print(streamreg.solve(source, target, progress=True, **keywords), json)


@_command("streamreg predict fare.model new.csv --keep trip_id --out fares.parquet")
def predict(
    model_file: o.ModelFile,
    source: o.Sources,
    out: o.PredictOut = "-",
    overwrite: o.Overwrite = False,
    keep: o.Keep = None,
    weights: o.Weights = None,
    interval: o.Interval = None,
    chunk_rows: o.ChunkRows = None,
    scheduler: o.Scheduler = None,
    on_error: o.OnError = None,
    na: o.Na = None,
    format: o.Format = None,
    delimiter: o.Delimiter = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    kafka_config: o.KafkaConfig = None,
) -> None:
    """Write a prediction for each row: a value, or the probability of the positive class."""
    keywords = _keywords(locals())
    from streamreg.engine import outputs

    outputs.check({"--out": out}, None, True, (model_file,))
    run = streamreg.load(model_file)
    counts = run.predict(source, **keywords)
    from streamreg.monitor.unknowns import unknown_lines
    from streamreg.monitor.words import WEIGHTS

    blank = f"; {counts['unreadable']:,} could not be read, and have none" if counts["unreadable"] else ""
    print(f"predicted {counts['rows']:,} rows with the {WEIGHTS[counts['weights']]}{blank}", file=sys.stderr)
    for line in unknown_lines(counts):
        print(line, file=sys.stderr)
    if run._looks_back_without_time():
        print(
            "with no --time, the rows were taken to follow the training rows, unless they began alike", file=sys.stderr
        )
    for term, rows in counts.get("missing_lags", {}).items():
        print(f"{rows:,} of them have no earlier value for {term}, and were predicted without it", file=sys.stderr)


@_command("streamreg score fare.model later.csv", "streamreg score new.model 'trips/*.parquet' --against old.model")
def score(
    model_file: o.ModelFile,
    source: o.Sources,
    against: o.Against = None,
    weights: o.Weights = None,
    json: o.Json = False,
    chunk_rows: o.ChunkRows = None,
    scheduler: o.Scheduler = None,
    on_error: o.OnError = None,
    na: o.Na = None,
    format: o.Format = None,
    delimiter: o.Delimiter = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    kafka_config: o.KafkaConfig = None,
) -> None:
    """Judge a saved model on rows that have targets, beside a constant and other models."""
    keywords = _keywords(locals())
    from streamreg.api.score import score_models
    from streamreg.monitor import words

    report = score_models([model_file, *(against or [])], {"source": source, **keywords})
    if json:
        print(words.to_json(report, 2))
        return
    from streamreg.monitor import score_view, terminal

    score_view.print_scores(terminal.console(stderr=False), report)


@_command("streamreg show fare.model --html fare.html")
def show(
    model_file: o.ModelFile,
    json: o.Json = False,
    html: o.Html = None,
    all: o.All = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Print a saved model's summary, or write it as a page."""
    from streamreg.core.atomic import atomic
    from streamreg.engine import outputs

    is_page = os.path.splitext(html or "")[1].lower() in (".html", ".htm")
    outputs.check({"--html": html}, None, overwrite or is_page, (model_file,))
    run = streamreg.load(model_file)
    if html is not None:
        with atomic(html) as file:
            file.write(run.html().encode(errors="replace"))
    if html is None or json:
        _print(run, json, every_term=all)


@_command("streamreg export fare.model --sql > fare.sql")
def export(model_file: o.ModelFile, sql: o.Sql = False, weights: o.Weights = None) -> None:
    """Print a saved model in a form that predicts without streamreg."""
    if not sql:
        raise StreamregError("export needs a form; give --sql")
    expression = streamreg.load(model_file).to_sql(weights=weights)
    sys.stdout.buffer.write(f"{expression}\n".encode())  # UTF-8 in any locale, since levels must match exactly


@_command("streamreg merge monday.model tuesday.model --out week.model")
def merge(models: o.ModelFiles, out: o.MergeOut, overwrite: o.Overwrite = False, json: o.Json = False) -> None:
    """Join models that were solved apart into exactly the fit of all their rows."""
    _print(streamreg.merge(models, out=out, overwrite=overwrite), json)
