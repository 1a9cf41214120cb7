"""Progressive loss on real streams, with the peers run live."""

import pandas as pd

import streamreg as sr
from bench.streams import Stream, print_spread, streams


def _vw(rows: list[dict], stream: Stream, flags: list[str]) -> float:
    import vowpalwabbit

    y, binary = stream.targets, stream.is_binary
    flags = [*flags, "--loss_function", "logistic", "--link", "logistic"] if binary else flags
    model, predictions = vowpalwabbit.Workspace(arg_list=["--quiet", *flags]), []
    for row, target in zip(rows, (2 * y - 1 if binary else y).tolist(), strict=True):
        example = model.parse(f"{target} | " + " ".join(f"{name}:{value}" for name, value in row.items()))
        model.learn(example)  # it predicts first
        predictions.append(example.get_simplelabel_prediction())
        model.finish_example(example)
    model.finish()
    return stream.loss(predictions)


def _river(rows: list[dict], stream: Stream, optimizer) -> float:
    from river import linear_model, preprocessing

    y, binary = stream.targets, stream.is_binary
    model = (linear_model.LogisticRegression if binary else linear_model.LinearRegression)(optimizer)
    scaler, predictions = preprocessing.StandardScaler(), []
    for row, target in zip(rows, y.tolist(), strict=True):
        numbers = {name: value for name, value in row.items() if name[0] == "x"}
        scaler.learn_one(numbers)
        x = row | scaler.transform_one(numbers)
        predictions.append(model.predict_proba_one(x)[True] if binary else model.predict_one(x))
        model.learn_one(x, bool(target) if binary else target)
    return stream.loss(predictions)


def _peers(stream: Stream) -> tuple[float, float]:
    """The best loss with default settings, and the best of 19 settings with hindsight."""
    from river import optim

    frame, numeric, categorical = stream.frame, stream.entry["numeric"], stream.entry["categorical"]
    codes = (
        zip(*(pd.factorize(frame[name])[0] for name in categorical), strict=True) if categorical else [()] * len(frame)
    )
    rows = [
        {f"x{j}": v for j, v in enumerate(numbers) if v == v} | {f"c{c}_{code}": 1.0 for c, code in enumerate(levels)}
        for numbers, levels in zip(frame[numeric].to_numpy(float).tolist(), codes, strict=True)
    ]
    untuned = min(_vw(rows, stream, []), _vw(rows, stream, ["--coin"]), _river(rows, stream, None))
    tuned = [_vw(rows, stream, ["-l", str(rate)]) for rate in (0.03, 0.1, 1, 3, 10, 30, 100, 1e3, 1e4, 1e5)]
    optimizers = [*map(optim.SGD, (0.001, 0.003, 0.03, 0.1)), optim.AdaGrad(1.0), optim.Adam(0.1)]
    return untuned, min(untuned, *tuned, *(_river(rows, stream, optimizer) for optimizer in optimizers))


def losses() -> None:
    """Progressive loss on the next row against Vowpal Wabbit and River, untuned and tuned."""
    print("| Stream | streamreg | Best untuned peer | Best tuned peer | Last target | Reference / optimum |")
    print("| --- | --- | --- | --- | --- | --- |")
    to_untuned, to_tuned = [], []
    for stream in streams():
        run = sr.fit(stream.frame, **stream.options)
        online, (untuned, tuned) = run.summary()["online"], _peers(stream)
        ours, last, gap = online["progressive"], "", ""
        if stream.is_binary:
            optimum = stream.loss(sr.solve(stream.frame, **stream.options).predict(stream.frame))
            gap = f"{stream.loss(run.predict(stream.frame)) / optimum:.4f}"
        else:
            last = f"{online['baselines']['last']['progressive']:.5g}"
        to_untuned.append(ours / untuned)
        to_tuned.append(ours / tuned)
        print(f"| {stream.name} | {ours:.5g} | {untuned:.5g} | {tuned:.5g} | {last} | {gap} |", flush=True)
    print()
    print_spread("Over the best untuned peer", to_untuned, "0.50")
    print_spread("Over the best tuned peer", to_tuned, "0.78 and 1.05")
