"""Backtest a day-ahead forecast of simulated hourly demand, and then forecast tomorrow, with 90% intervals."""

import numpy as np
import pandas as pd

import streamreg as sr

FORMULA = "demand ~ lag(demand, '24h') + lag(demand, '7d') + trailing(demand, '7d') + C(hour(ts)) + C(weekday(ts))"


def main() -> None:
    rng, ts = np.random.default_rng(0), pd.date_range("2024-01-01", "2024-12-31 23:00", freq="h")
    level = 500 + rng.normal(0, 1, len(ts)).cumsum() - 60 * (ts.day_of_week >= 5)
    demand = pd.Series(level - 120 * np.cos(2 * np.pi * ts.hour / 24) + rng.normal(0, 20, len(ts)))
    history = pd.DataFrame({"ts": ts, "demand": demand})

    run = sr.fit(history, formula=FORMULA, time="ts", delay="24h", interval=0.9)
    online = run.summary()["online"]
    print(f"day-ahead squared error, on the last 1,000 hours: {online['rolling']:.0f}")
    print(f"that of the same hour last week: {(demand.diff(168)[-1000:] ** 2).mean():.0f}")
    print(f"inside their intervals: {online['interval']['coverage']:.1%}")

    tomorrow = pd.DataFrame({"ts": pd.date_range("2025-01-01", periods=24, freq="h")})
    print(run.predict(tomorrow, interval=0.9, keep=["ts"]).to_string(index=False, float_format="%.0f"))


if __name__ == "__main__":
    main()
