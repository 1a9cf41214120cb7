"""The timed parts. Times are for each row, except those of whole processes."""

import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import make_large
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.linear_model import SGDClassifier, SGDRegressor

import streamreg as sr
from bench import peers
from bench.harness import COMMAND, FOLDER, SAMPLE, cached, header, quiet, race, simulated
from streamreg.river import LMSRegressor

ROWS = 4_000_000
SKLEARN = "pyarrow + scikit-learn"


def fit() -> None:
    """The main job: Parquet with 32 features."""
    header()
    path, out = simulated(ROWS, 32), FOLDER / "out.model"
    cache, decode = peers.vw_cache(path), ("decoding alone", partial(peers.decode, path))
    race(
        "`fit`, Parquet, 32 features",
        ROWS,
        lambda: sr.fit(path, "y"),
        (SKLEARN, partial(peers.sklearn_parquet, path), "≥ 4"),
        ("VW from its cache", lambda: peers.vw("--cache_file", cache), "≥ 4"),
        ("dask-ml `Incremental`", partial(peers.dask_incremental, path), "≥ 2"),
        (*decode, "≤"),
    )
    scikit = SKLEARN, partial(peers.sklearn_parquet, path)
    race("with checkpoints", ROWS, lambda: sr.fit(path, "y", out=out, overwrite=True), (*scikit, "≥ 3"))
    race("as a command, whole process", ROWS, lambda: quiet([*COMMAND, "fit", path, "--target", "y"]))
    race("ridge", ROWS, lambda: sr.fit(path, "y", model="ridge"))
    race("batches of 256", ROWS, lambda: sr.fit(path, "y", batch_size=256))
    race(
        "fixed rate, no reference",
        ROWS,
        lambda: sr.fit(path, "y", lr=0.001, reference=False),
        (*decode, "≤ 1.3"),
        rounds=5,
    )
    run = sr.fit(path, "y")
    predict = partial(run.predict, path, out=FOLDER / "out.parquet", overwrite=True)
    race("`predict`, Parquet to Parquet", ROWS, predict, (*decode, "≤ 1.5"), rounds=5)
    large = simulated(ROWS, 32, group_rows=1_000_000)
    race(
        "`fit`, row groups of a million",
        ROWS,
        lambda: sr.fit(large, "y"),
        (SKLEARN, partial(peers.sklearn_parquet, large), "≥ 4"),
    )


def shapes() -> None:
    """Other widths, lengths and layouts."""
    header()
    for features, rows in (4, ROWS), (10, ROWS), (100, 1_000_000), (256, 400_000), (2000, 20_000):
        path, target = simulated(rows, features), "≥ 4" if 10 <= features <= 100 else "≥"
        cache = peers.vw_cache(path)
        rivals = (
            (SKLEARN, partial(peers.sklearn_parquet, path), target),
            ("VW from its cache", partial(peers.vw, "--cache_file", cache), target),
        )
        race(f"`fit`, {features:,} features", rows, partial(sr.fit, path, "y"), *rivals)
        if features > 100:
            race("without the reference", rows, partial(sr.fit, path, "y", reference=False), rivals[0])
    for rows in 1000, 100_000:
        path = simulated(rows, 32)
        race(
            f"`fit`, {rows:,} rows",
            rows,
            partial(sr.fit, path, "y"),
            (SKLEARN, partial(peers.sklearn_parquet, path), "≥"),
        )
    race("`fit`, 40 million rows", 10 * ROWS, partial(sr.fit, tenfold(), "y"), rounds=1)

    def shatter(folder: Path) -> None:
        folder.mkdir()
        for k, table in enumerate(make_large.tables(1_000_000, 32, 200)):
            pq.write_table(table, folder / f"part-{k}.parquet")

    small = cached("5000-files", shatter)
    rivals = (
        (SKLEARN, partial(peers.sklearn_parquet, small), "≥"),
        ("decoding alone", partial(peers.decode, small), "≤"),
    )
    race("`fit`, 5,000 files of 200 rows", 1_000_000, partial(sr.fit, small, "y"), *rivals, rounds=1)


def tenfold() -> Path:
    def link(folder: Path) -> None:
        folder.mkdir()
        for k in range(10):
            os.link(simulated(ROWS, 32), folder / f"{k}.parquet")

    return cached("tenfold", link)


def many_levels() -> Path:
    def make(to: Path) -> None:
        table = next(make_large.tables(2_000_000, 8, 2_000_000))
        shops = np.random.default_rng(0).integers(0, 2000, len(table)).astype(str)
        pq.write_table(table.append_column("shop", pa.array(shops)), to, 100_000)

    return cached("levels.parquet", make)


def tables() -> None:
    """Real columns: categories, missing values, formula terms and classes."""
    header()
    flights = pq.read_table(SAMPLE)
    path = cached("flights.parquet", lambda to: pq.write_table(pa.concat_tables([flights] * 20), to, 100_000))
    rows, numeric, categorical = 20 * len(flights), ["dep_delay", "distance", "hour"], ["carrier", "origin", "month"]
    columns = {"features": numeric, "categorical": categorical}
    scikit = SKLEARN, partial(peers.sklearn_table, path, "arr_delay", numeric, categorical), "≥"
    race("`fit`, flights: 3 numbers, 3 categories", rows, lambda: sr.fit(path, "arr_delay", **columns), scikit)
    race("logistic", rows, lambda: sr.fit(path, "late", **columns))
    formula = "arr_delay ~ bs(dep_delay, df=6) + log(distance) + poly(hour, 2) + carrier + origin:distance"
    race("with a formula", rows, lambda: sr.fit(path, formula=formula))
    race("`solve`", rows, lambda: sr.solve(path, "arr_delay", **columns))
    race("`solve`, logistic", rows, lambda: sr.solve(path, "late", **columns))
    race("`solve`, 8 numbers", 2_000_000, lambda: sr.solve(many_levels(), "y", drop=["shop"]))
    race("and a category of 2,000 levels", 2_000_000, lambda: sr.solve(many_levels(), "y"))


def text() -> None:
    """CSV."""
    header()
    rows, scikit = 1_000_000, "pandas chunks + scikit-learn"
    path = simulated(rows, 32, ".csv")
    vw_text = peers.vw_text(path)
    race(
        "`fit`, CSV, 32 features",
        rows,
        lambda: sr.fit(path, "y"),
        (scikit, partial(peers.sklearn_csv, path), "≥ 2.2"),
        ("VW on its text format", lambda: peers.vw("-d", vw_text), "≥ 2.2"),
        ("parsing alone", partial(peers.parse, path), "≤"),
    )
    for name, suffix, delimiter in ("gzip", ".csv.gz", ","), ("semicolons, decimal commas", ".csv", ";"):
        path = simulated(rows, 32, suffix, delimiter=delimiter)
        rivals = (
            (scikit, partial(peers.sklearn_csv, path, delimiter), "≥"),
            ("parsing alone", partial(peers.parse, path, delimiter), "≤"),
        )
        race(name, rows, partial(sr.fit, path, "y"), *rivals)


def solve() -> None:
    """Exact fits from Parquet with 32 features."""
    header()
    path = simulated(ROWS, 32)
    race(
        "`solve`",
        ROWS,
        lambda: sr.solve(path, "y"),
        ("pandas + `LinearRegression`", partial(peers.sklearn_exact, path), "≥ 4"),
        ("dask-ml", partial(peers.dask_exact, path), "≥ 10"),
        ("statsmodels", partial(peers.statsmodels_exact, path), "≥ 15"),
        ("decoding alone", partial(peers.decode, path), "≤"),
    )
    race(
        '`l1="cv"`',
        ROWS,
        lambda: sr.solve(path, "y", l1="cv"),
        ("pandas + `LassoCV`", partial(peers.sklearn_lasso_cv, path), "≥ 8"),
    )


def arrays() -> None:
    """The learners themselves: arrays, data frames and dicts."""
    header()
    for features in 4, 32, 300:
        rows, rate = 8_000_000 // max(features, 16), 0.01 / features
        X = np.random.default_rng(0).normal(size=(rows, features))
        y = X[:, 0] - X[:, 1] + X[:, 2] ** 2
        fixed, ours = (
            {"penalty": None, "learning_rate": "constant", "eta0": rate, "shuffle": False},
            {"lr": rate, "standardize": False},
        )
        scikit = "scikit-learn", partial(SGDRegressor(**fixed).partial_fit, X, y), "≥ 4"
        race(
            f"`partial_fit`, squared, {features} features",
            rows,
            partial(sr.LMS(**ours).partial_fit, X, y),
            scikit,
            rounds=7,
        )
        scikit = (
            "scikit-learn",
            partial(SGDClassifier("log_loss", **fixed).partial_fit, X, y > 1, [False, True]),
            "≥ 2.5",
        )
        race("logistic", rows, partial(sr.LogisticSGD(**ours).partial_fit, X, y > 1), scikit, rounds=7)

    frame = next(make_large.tables(25_600, 32, 25_600)).to_pandas()
    y = frame.pop("y")

    def many(model, batches: list) -> None:
        for X, y in batches:
            model.learn_many(X, y)

    def one(model, pairs: list) -> None:
        for x, y in pairs:
            model.predict_one(x)
            model.learn_one(x, y)

    for size in 32, 256:
        batches = [(frame.iloc[k : k + size], y.iloc[k : k + size]) for k in range(0, len(y), size)]
        river = "River's scaler and linear model", partial(many, peers.river_model(), batches), "≥ 10"
        alone = (
            "River's linear model alone",
            partial(many, peers.river_model()["LinearRegression"], [(X / 100, y) for X, y in batches]),
            "≥",
        )
        race(f"`learn_many`, batches of {size}", len(y), partial(many, LMSRegressor(), batches), river, alone)
    pairs = list(zip(frame.to_dict("records"), y.tolist(), strict=True))
    river = "River's scaler and linear model", partial(one, peers.river_model(), pairs), "≥ 6"
    race("`predict_one` + `learn_one`, 32 features", len(y), partial(one, LMSRegressor(), pairs), river)


def command() -> None:
    """Whole processes."""
    header()
    path = simulated(1000, 10, ".csv")
    fit = [*COMMAND, "fit", path, "--target", "y"]
    race(
        "`fit` on 1,000 rows of CSV",
        None,
        partial(quiet, fit),
        ("a pandas + scikit-learn script", partial(peers.sklearn_script, path), "≥ 1"),
        rounds=7,
    )
    race("`--help` (target: 0.3 s)", None, partial(quiet, [*COMMAND, "--help"]), rounds=7)

    def first_run() -> None:
        with tempfile.TemporaryDirectory() as empty:
            quiet(fit, env=os.environ | {"NUMBA_CACHE_DIR": empty})

    race("the first run, which compiles (target: 20 s)", None, first_run, rounds=1)


def feed() -> None:
    """JSON Lines on standard input, with 32 features."""
    header()
    rows, path = 2_000_000, simulated(2_000_000, 32, ".jsonl")

    def piped() -> None:
        with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
            quiet([*COMMAND, "fit", "-", "--target", "y"], stdin=cat.stdout)

    race(
        "`fit -`, whole process",
        rows,
        piped,
        ("`json.loads` + River", partial(peers.river_lines, path, rows // 20), "≥ 8", 20),
    )
    records = pd.read_json(path, lines=True, nrows=200_000).to_dict("records")
    race("`fit` on a generator of dicts", len(records), lambda: sr.fit(iter(records), "y"))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 0}
    with (
        subprocess.Popen([*COMMAND, "fit", "-", "--target", "y", "--predictions", "-"], **pipes) as process,
        path.open("rb") as lines,
    ):
        time.sleep(4)  # start-up
        waits = []
        for k in range(500):
            started = time.perf_counter()
            process.stdin.write(lines.readline())
            for _ in range(1 if k else 2):  # the first answer brings the header
                process.stdout.readline()
            waits.append(1000 * (time.perf_counter() - started))
            time.sleep(0.02)
        process.stdin.close()
    median, tail = np.percentile(waits, [50, 99])
    print(
        f"\nRecord to prediction: median {median:.0f} ms, 99th percentile {tail:.0f} ms, the first {waits[0]:.0f} ms."
    )
