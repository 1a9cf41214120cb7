"""Losses where the last label is no help: with late labels, far ahead, and after a sensor's fault."""

import math

import numpy as np
import pandas as pd

import streamreg as sr
from bench.harness import FOLDER, SAMPLE
from bench.streams import Stream, print_spread, streams

_LATE_TARGETS = {24: "1.00 and 1.25", 500: "1.03 and 1.3"}
_UNSCORED = 50  # rows after the first label comes, as for the peers


def _replay(stream: Stream, delay: int, interval: float | None) -> pd.DataFrame:
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / "late.csv"
    path.unlink(missing_ok=True)
    sr.fit(stream.frame, **stream.options, delay=delay, interval=interval, predictions=path)
    return pd.read_csv(path)


def late() -> None:
    """Progressive loss with late labels, over the best peer's as the streams' index records it."""
    print("| Stream | 24 rows late | 500 rows late | 90% intervals cover, 24 rows late |\n| --- | --- | --- | --- |")
    ratios = {delay: [] for delay in _LATE_TARGETS}
    for stream in streams():
        coverage = ""
        for delay, found in ratios.items():
            interval = 0.9 if delay == 24 and not stream.is_binary else None
            scored = slice(delay + _UNSCORED, None)
            answers = _replay(stream, delay, interval)[scored]
            best_peer = stream.entry["late_loss"][str(delay)]["best"] if "late_loss" in stream.entry else math.nan
            found.append(stream.loss(answers["prediction"], scored) / best_peer)
            if interval:
                y = stream.targets[scored]
                coverage = f"{((answers['lower'] <= y) & (y <= answers['upper'])).mean():.1%}"
        print(f"| {stream.name} | {ratios[24][-1]:.3f} | {ratios[500][-1]:.3f} | {coverage} |", flush=True)
    print()
    for delay, target in _LATE_TARGETS.items():
        print_spread(f"{delay} rows late", ratios[delay], target)


def lasting() -> None:
    """After a feed of each stream's first 80%, the loss on the rest over that of the exact fit."""
    print("| Stream | Default `predict` | It uses | `--weights online` |\n| --- | --- | --- | --- |")
    defaults, onlines = [], []
    for stream in streams():
        split = len(stream.frame) * 4 // 5
        history, rest = stream.frame[:split], slice(split, None)
        run = sr.fit(iter(history.to_dict("records")), **stream.options)
        exact = stream.loss(sr.solve(history, **stream.options).predict(stream.frame[rest]), rest)
        defaults.append(stream.loss(run.predict(stream.frame[rest]), rest) / exact)
        onlines.append(stream.loss(run.predict(stream.frame[rest], weights="online"), rest) / exact)
        print(f"| {stream.name} | {defaults[-1]:.3f} | {run.summary()['weights']} | {onlines[-1]:.3f} |", flush=True)
    print()
    print_spread("Default", defaults, "1.05 and 1.3")
    print_spread("Online weights", onlines, "1.15 and 1.6")
    example = sr.fit(SAMPLE, "arr_delay", features=["dep_delay", "distance"], categorical=["origin"]).summary()
    ratio = example["online"]["loss"] / example["reference"]["loss"]
    print(
        f"- The README's example, in-sample loss of the online weights over the reference's: {ratio:.3f} (target 1.05)"
    )


def _burst(value: float, rows: int):
    return lambda after: np.concatenate([np.full(rows, value), after[rows:]])


_FAULTS = {
    "60 rows of 1e9": _burst(1e9, 60),
    "30 rows of 65535": _burst(65535, 30),
    "2,000 rows of -9999": _burst(-9999, 2000),
    "°C to °F": lambda after: after * 1.8 + 32,
    "°C to K": lambda after: after + 273.15,
    "a unit 1,000 times as small": lambda after: after * 1000,
    "a unit 1,000 times as large": lambda after: after / 1000,
}


def faults() -> None:
    """The rolling loss 25,000 rows after a fault in one feature, over the same rows' loss without it (target 1.5)."""
    starts, recovery = (1000, 20_000, 500_000), 25_000
    print("| Fault, from row | " + " | ".join(f"{start:,}" for start in starts) + " |\n| --- | --- | --- | --- |")
    rng, rows = np.random.default_rng(0), max(starts) + recovery
    frame = pd.DataFrame({"temperature": rng.normal(20, 5, rows), "load": rng.lognormal(0, 0.5, rows)})
    frame["y"] = 2 * frame["temperature"] - 3 * frame["load"] + rng.normal(size=rows)

    def rolling(table: pd.DataFrame) -> float:
        return sr.fit(table, "y", reference=False, real=[-9999]).summary()["online"]["rolling"]

    for name, spoil in _FAULTS.items():
        ratios = []
        for start in starts:
            sound = frame[: start + recovery]
            readings = sound["temperature"].to_numpy()
            faulty = sound.assign(temperature=np.concatenate([readings[:start], spoil(readings[start:])]))
            ratios.append(rolling(faulty) / rolling(sound))
        print(f"| {name} | " + " | ".join(f"{ratio:.2f}" for ratio in ratios) + " |", flush=True)
