"""A day-ahead backtest on hourly bicycle rentals, beside what a forecaster would do without a learner."""

import numpy as np
import pandas as pd

import streamreg as sr
from bench.harness import FOLDER
from bench.streams import streams

_DAY, _WEEK = pd.Timedelta("1D"), pd.Timedelta("7D")
_UNSCORED = 4 * _WEEK  # so that the first refit has rows for all its terms
_SHORT = "cnt ~ lag(cnt, '24h') + trailing(cnt, '7d') + C(hour(ts))"
_FORMULAS = {
    "Yesterday, the week's mean and the hour": _SHORT,
    "And last week's hour": _SHORT + " + lag(cnt, '7d')",
    "And working days": _SHORT + " + lag(cnt, '7d') + C(hour(ts)):C(workingday)",
    "And the weather": _SHORT + " + lag(cnt, '7d') + C(hour(ts)):C(workingday) + temp + hum + C(weathersit)",
}


def _backtest(frame: pd.DataFrame, formula: str) -> np.ndarray:
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / "forecast.csv"
    sr.fit(frame, formula=formula, time="ts", delay="24h", predictions=path, overwrite=True)
    return pd.read_csv(path)["prediction"].to_numpy()


def _weekly_refits(frame: pd.DataFrame, formula: str) -> np.ndarray:
    """Each week is predicted by the exact fit of all rows whose labels had come when it began."""
    times, predictions = frame["ts"], np.full(len(frame), np.nan)
    for start in pd.date_range(times.iloc[0] + _UNSCORED, times.iloc[-1], freq=_WEEK):
        known, rest = frame[times <= start - _DAY], frame[(times > start - _DAY) & (times < start + _WEEK)]
        run = sr.fit(known, formula=formula, time="ts", delay="24h")  # `solve` would let the means see the last day
        in_week = rest["ts"] >= start
        predictions[rest.index[in_week]] = run.predict(rest, weights="reference")[in_week]
    return predictions


def forecast() -> None:
    """Day-ahead squared error on `bike_hourly`, beside the same hour last week and a weekly exact refit."""
    frame = next((stream.frame for stream in streams() if stream.name == "bike_hourly"), None)
    if frame is None:
        print("This part needs the stream `bike_hourly`.")
        return
    frame["ts"] = pd.to_datetime(frame["dteday"], format="%m/%d/%y") + pd.to_timedelta(frame["hr"], "h")
    counts = frame.set_index("ts")["cnt"]
    last_week = counts.shift(freq=_WEEK).reindex(counts.index).to_numpy()
    scored = (frame["ts"] >= frame["ts"].iloc[0] + _UNSCORED).to_numpy() & np.isfinite(last_week)
    print(f"On {scored.sum():,} hours.\n")
    print("| Terms | `fit --delay 24h` | Same hour last week | Weekly exact refit |\n| --- | --- | --- | --- |")
    for name, formula in _FORMULAS.items():
        rivals = _backtest(frame, formula), last_week, _weekly_refits(frame, formula)
        losses = [np.mean((predictions - counts.to_numpy())[scored] ** 2) for predictions in rivals]
        print(f"| {name} | " + " | ".join(f"{loss:,.0f}" for loss in losses) + " |", flush=True)
