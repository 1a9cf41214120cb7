"""Progressive loss of counts, amounts, quantiles, proportions and classes on real streams, with the peers run live."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

from bench.streams import streams
from streamreg import river as wrappers

_MOST_ROWS = 30_000
_UNSCORED = 50  # rows after the first label has come
Learner = tuple[
    Callable[[dict], float | list[float]], Callable[[dict, float, float], object]
]  # to predict, and to learn


class Task(NamedTuple):
    name: str
    family: str
    rows: list[dict]
    targets: np.ndarray
    weights: np.ndarray
    parameter: float  # the power, the quantile, or the number of classes

    def loss(self, learner: Learner, delay: int) -> float:
        predict, learn = learner
        targets, weights, predictions = self.targets.tolist(), self.weights.tolist(), []
        try:
            for i, row in enumerate(self.rows):
                predictions.append(predict(row))
                if i >= delay:
                    learn(self.rows[i - delay], targets[i - delay], weights[i - delay])
        except OverflowError:
            return np.inf
        y, p, w = (np.array(column)[delay + _UNSCORED :] for column in (targets, predictions, weights))
        if not np.isfinite(p).all():
            return np.inf
        if self.family == "quantile":
            return metrics.mean_pinball_loss(y, p, alpha=self.parameter)
        if self.family == "softmax":
            return -np.log(p[np.arange(len(y)), y.astype(int)].clip(1e-15)).mean()
        if self.family == "logistic":
            p = p.clip(1e-15, 1 - 1e-15)
            return np.average(-y * np.log(p) - (1 - y) * np.log1p(-p), weights=w)
        return metrics.mean_tweedie_deviance(y, p.clip(1e-15), power=self.parameter)


def _task(name, family, parameter, frame, target, numeric, categorical=(), trials=None) -> Task:
    frame = frame[:_MOST_ROWS]
    rows = [
        {f"x{j}": value for j, value in enumerate(numbers) if value == value}
        for numbers in frame[numeric].to_numpy(float).tolist()
    ]
    for c, column in enumerate(categorical):
        for row, code in zip(rows, pd.factorize(frame[column])[0], strict=True):
            row[f"c{c}"] = f"level{code}"
    weights = frame[trials].to_numpy(float) if trials else np.ones(len(frame))
    return Task(name, family, rows, frame[target].to_numpy(float), weights, parameter)


def _tasks() -> Iterator[Task]:
    from statsmodels.datasets import fair, randhie, star98

    known = {stream.name: stream for stream in streams()}

    def of_stream(name: str, family: str, parameter: float, target: str = "") -> Iterator[Task]:
        if name in known:
            _, entry, frame = known[name]
            target = target or entry["target"]
            frame = frame[frame[target] > 0] if family == "gamma" else frame
            numeric = [column for column in entry["numeric"] if column != target]
            yield _task(f"{name}: {target}", family, parameter, frame, target, numeric, entry["categorical"])

    visits, affairs, schools = (module.load_pandas() for module in (randhie, fair, star98))
    yield from of_stream("bike_hourly", "poisson", 1)
    yield _task("randhie: mdvis", "poisson", 1, visits.data, "mdvis", list(visits.exog))
    yield from of_stream("beijing_pm25", "gamma", 2)
    yield from of_stream("california_housing", "gamma", 2)
    yield from of_stream("nyc_weather", "tweedie", 1.5, "precip")
    yield _task("fair: affairs", "tweedie", 1.5, affairs.data, "affairs", list(affairs.exog))
    for level in 0.05, 0.5, 0.9:
        for name in "bike_hourly", "beijing_pm25", "flights_delay":
            yield from of_stream(name, "quantile", level)
    pupils = schools.data.NABOVE + schools.data.NBELOW
    frame = schools.data.assign(share=schools.data.NABOVE / pupils, pupils=pupils)
    yield _task("star98: above median", "logistic", 0, frame, "share", list(schools.exog), trials="pupils")
    if "flights_late" in known:
        flights = known["flights_late"].frame
        day = (flights.hour.diff() < -12).cumsum().rename("day")
        groups = flights.groupby([day, "hour", "origin"], sort=False)
        frame = groups.agg(late=("late", "mean"), n=("late", "size"), distance=("distance", "mean")).reset_index()
        yield _task("flights: late, by hour", "logistic", 0, frame, "late", ["hour", "distance"], ["origin"], "n")
    yield from _class_tasks(known["beijing_pm25"].frame if "beijing_pm25" in known else None)


def _class_tasks(beijing: pd.DataFrame | None) -> Iterator[Task]:
    from river.datasets import ImageSegments
    from sklearn.datasets import load_digits

    def task(name: str, features: pd.DataFrame, labels: Iterable) -> Task:
        codes, classes = pd.factorize(pd.Series(labels))
        return _task(name, "softmax", len(classes), features.assign(label=codes), "label", list(features))

    yield task("digits", *load_digits(return_X_y=True, as_frame=True))
    segments, kinds = zip(*ImageSegments(), strict=True)
    yield task("ImageSegments", pd.DataFrame(segments), kinds)
    if beijing is not None:
        yield task("beijing_pm25: cbwd", beijing.select_dtypes("number"), beijing.cbwd)


def _by_class(task: Task, probabilities: dict) -> list[float]:
    return [probabilities.get(label, 0.0) for label in range(int(task.parameter))]


def _one_hot(row: dict) -> dict:
    return dict((key + value, 1.0) if key[0] == "c" else (key, value) for key, value in row.items())


def _ours(task: Task, delay: int) -> Learner:
    if task.family == "softmax":
        softmax = wrappers.SoftmaxSGDClassifier(delay=delay)
        return lambda row: _by_class(task, softmax.predict_proba_one(row)), lambda x, y, _: softmax.learn_one(x, int(y))
    if task.family == "logistic":
        classifier = wrappers.LogisticSGDClassifier(delay=delay)
        return lambda row: classifier.predict_proba_one(row)[True], classifier.learn_one
    own = {"tweedie": {"power": task.parameter}, "quantile": {"quantile": task.parameter}}.get(task.family, {})
    model = getattr(wrappers, f"{task.family.title()}SGDRegressor")(delay=delay, **own)
    return model.predict_one, model.learn_one


def _river(task: Task) -> Learner | None:
    from river import linear_model, optim, preprocessing

    if task.family == "softmax":
        softmax = preprocessing.StandardScaler() | linear_model.SoftmaxRegression()
        return lambda row: _by_class(task, softmax.predict_proba_one(row)), lambda x, y, _: softmax.learn_one(x, int(y))
    losses = {"poisson": optim.losses.Poisson(), "quantile": optim.losses.Quantile(task.parameter)}
    if task.family == "logistic":
        model = linear_model.LogisticRegression()
    elif task.family in losses:
        model = linear_model.LinearRegression(loss=losses[task.family])
    else:
        return None
    scaler, mean_weight = preprocessing.StandardScaler(), task.weights.mean()

    def numbers(row: dict) -> dict:
        return {key: value for key, value in row.items() if key[0] == "x"}

    def scaled(row: dict) -> dict:
        return _one_hot(row) | scaler.transform_one(numbers(row))

    def predict(row: dict) -> float:
        x = scaled(row)
        return model.predict_proba_one(x)[True] if task.family == "logistic" else model.predict_one(x)

    def learn(row: dict, y: float, w: float) -> None:
        scaler.learn_one(numbers(row))
        for label, share in [(True, y), (False, 1 - y)] if task.family == "logistic" else [(y, 1)]:
            model.learn_one(scaled(row), label, w=share * w / mean_weight)

    return predict, learn


def _vw(task: Task, *flags: str) -> Learner | None:
    import vowpalwabbit

    own = {"poisson": [], "quantile": ["--quantile_tau", str(task.parameter)], "logistic": ["--link", "logistic"]}
    own["softmax"] = ["--oaa", f"{task.parameter:g}", "--probabilities"]
    if task.family not in own:
        return None
    loss = "logistic" if task.family == "softmax" else task.family
    model = vowpalwabbit.Workspace(arg_list=["--quiet", "--loss_function", loss, *own[task.family], *flags])

    def text(row: dict) -> str:
        return "| " + " ".join(f"{key}:{value}" for key, value in _one_hot(row).items())

    def predict(row: dict) -> float:
        value = model.predict(text(row))
        return np.exp(value) if task.family == "poisson" else value

    def learn(row: dict, y: float, w: float) -> None:
        if task.family == "softmax":
            y = int(y) + 1  # its classes count from 1
        for label, share in [(1, y), (-1, 1 - y)] if task.family == "logistic" else [(y, 1)]:
            if share:
                model.learn(f"{label} {share * w} {text(row)}")

    return predict, learn


def _class_shares(task: Task) -> Learner:
    counts = np.full(int(task.parameter), 0.5)
    return lambda row: (counts / counts.sum()).tolist(), lambda row, y, w: np.add.at(counts, int(y), w)


def _constant(task: Task) -> Learner:
    if task.family == "softmax":
        return _class_shares(task)
    sums = [0.0, 1e-300]

    def learn(row: dict, y: float, w: float) -> None:
        sums[:] = sums[0] + w * y, sums[1] + w

    return lambda row: sums[0] / sums[1], learn


def families() -> None:
    """Progressive loss of the other families against untuned River and Vowpal Wabbit, at once and 24 rows late."""
    print("| Family | Stream | Delay | streamreg | River | VW | VW --coin | Running mean |")
    print("| --- " * 8 + "|")
    for task in _tasks():
        family = f"{task.family} {task.parameter:g}" if task.family in ("tweedie", "quantile") else task.family
        for delay in 0, 24:
            learners = _ours(task, delay), _river(task), _vw(task), _vw(task, "--coin"), _constant(task)
            losses = [f"{task.loss(learner, delay):.4g}" if learner else "" for learner in learners]
            print(f"| {family} | {task.name} | {delay} | {' | '.join(losses)} |", flush=True)
