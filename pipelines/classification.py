"""Before departure, how likely is a flight to be over 15 minutes late? Learn on most days, and test on the rest."""

from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr

SAMPLE = Path(__file__).parents[1] / "data" / "flights.parquet"


def log_loss(late: pd.Series, probability: np.ndarray | float) -> float:
    return float(-np.log(np.where(late, probability, 1 - probability)).mean())


def main() -> None:
    flights = pd.read_parquet(SAMPLE).dropna(subset="late")
    train, test = flights[flights["day"] % 4 > 0], flights[flights["day"] % 4 == 0]

    run = sr.fit(train, formula="late ~ bs(hour, df=4) + log(distance) + carrier + origin + C(month)")
    online = run.summary()["online"]
    print(f"progressive log-loss {online['progressive']:.4f}, accuracy {online['accuracy']:.3f}")
    print(f"held-out log-loss {log_loss(test['late'], run.predict(test)):.4f}")
    print(f"held-out log-loss of the base rate {log_loss(test['late'], train['late'].mean()):.4f}")


if __name__ == "__main__":
    main()
