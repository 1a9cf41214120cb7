"""Progressive loss on real streams, with the peers run live.

STREAMREG_STREAMS names a folder of files and an `index.json` that gives, for each stream, its `file`, `task`
("regression" or "binary"), `target`, `numeric` and `categorical` columns. Without it, the sample is used.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr
from bench.harness import SAMPLE

_FOLDER = Path(os.environ.get("STREAMREG_STREAMS", SAMPLE.parents[2] / "shared" / "data" / "streams"))
_COLUMNS = {"file": SAMPLE, "numeric": ["dep_delay", "distance", "hour"], "categorical": ["carrier", "origin", "month"]}
_OWN = {
    "delay": {"task": "regression", "target": "arr_delay", **_COLUMNS},
    "late": {"task": "binary", "target": "late", **_COLUMNS},
}


def _loss(y: np.ndarray, predictions: list[float], binary: bool) -> float:
    p = np.array(predictions)
    with np.errstate(all="ignore"):
        loss = -np.log(np.clip(np.where(y, p, 1 - p), 1e-15, 1)).mean() if binary else ((y - p) ** 2).mean()
    return float(loss) if np.isfinite(loss) else np.inf


def _vw(rows: list[dict], y: np.ndarray, binary: bool, flags: list[str]) -> float:
    import vowpalwabbit

    flags = [*flags, "--loss_function", "logistic", "--link", "logistic"] if binary else flags
    model, predictions = vowpalwabbit.Workspace(arg_list=["--quiet", *flags]), []
    for row, target in zip(rows, (2 * y - 1 if binary else y).tolist(), strict=True):
        example = model.parse(f"{target} | " + " ".join(f"{name}:{value}" for name, value in row.items()))
        model.learn(example)  # it predicts first
        predictions.append(example.get_simplelabel_prediction())
        model.finish_example(example)
    model.finish()
    return _loss(y, predictions, binary)


def _river(rows: list[dict], y: np.ndarray, binary: bool, optimizer) -> float:
    from river import linear_model, preprocessing

    model = (linear_model.LogisticRegression if binary else linear_model.LinearRegression)(optimizer)
    scaler, predictions = preprocessing.StandardScaler(), []
    for row, target in zip(rows, y.tolist(), strict=True):
        numbers = {name: value for name, value in row.items() if name[0] == "x"}
        scaler.learn_one(numbers)
        x = row | scaler.transform_one(numbers)
        predictions.append(model.predict_proba_one(x)[True] if binary else model.predict_one(x))
        model.learn_one(x, bool(target) if binary else target)
    return _loss(y, predictions, binary)


def _peers(frame: pd.DataFrame, stream: dict) -> tuple[float, float]:
    """The best loss with default settings, and the best of 19 settings with hindsight."""
    from river import optim

    y, binary = frame[stream["target"]].to_numpy(float), stream["task"] == "binary"
    codes = (
        zip(*(pd.factorize(frame[name])[0] for name in stream["categorical"]), strict=True)
        if stream["categorical"]
        else [()] * len(y)
    )
    rows = [
        {f"x{j}": v for j, v in enumerate(numbers) if v == v} | {f"c{c}_{code}": 1.0 for c, code in enumerate(levels)}
        for numbers, levels in zip(frame[stream["numeric"]].to_numpy(float).tolist(), codes, strict=True)
    ]
    untuned = min(_vw(rows, y, binary, []), _vw(rows, y, binary, ["--coin"]), _river(rows, y, binary, None))
    tuned = [_vw(rows, y, binary, ["-l", str(rate)]) for rate in (0.03, 0.1, 1, 3, 10, 30, 100, 1e3, 1e4, 1e5)]
    optimizers = [*map(optim.SGD, (0.001, 0.003, 0.03, 0.1)), optim.AdaGrad(1.0), optim.Adam(0.1)]
    return untuned, min(untuned, *tuned, *(_river(rows, y, binary, optimizer) for optimizer in optimizers))


def losses() -> None:
    """Progressive loss against Vowpal Wabbit and River, untuned and tuned."""
    index = _FOLDER / "index.json"
    print("| Stream | streamreg | Best untuned peer | Best tuned peer | Last target | One-pass reference / optimum |")
    print("| --- | --- | --- | --- | --- | --- |")
    ratios = []
    for name, stream in (json.loads(index.read_text()) if index.exists() else _OWN).items():
        path, binary = _FOLDER / stream["file"], stream["task"] == "binary"
        options = {
            "features": stream["numeric"],
            "categorical": stream["categorical"],
            "model": "logistic" if binary else None,
        }
        run = sr.fit(path, stream["target"], **options)
        frame = (pd.read_parquet if path.suffix == ".parquet" else pd.read_csv)(path).dropna(subset=stream["target"])
        online, (untuned, tuned) = run.summary()["online"], _peers(frame, stream)
        last, gap = "" if binary else f"{online['baselines']['last']['progressive']:.5g}", ""
        if binary:
            y, fits = frame[stream["target"]].to_numpy(float), (run, sr.solve(path, stream["target"], **options))
            achieved, optimum = (_loss(y, fit.predict(frame), True) for fit in fits)
            gap = f"{achieved / optimum:.4f}"
        ratios.append(online["progressive"] / np.array([untuned, tuned]))
        print(f"| {name} | {online['progressive']:.5g} | {untuned:.5g} | {tuned:.5g} | {last} | {gap} |", flush=True)
    untuned, tuned = np.exp(np.log(ratios).mean(axis=0))
    print(
        f"\nGeometric mean of our loss over the peer's: {untuned:.3f} untuned (target 0.55), {tuned:.3f} tuned (0.85)."
    )
