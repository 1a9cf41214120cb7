"""How many flights does an airline cancel? A Poisson model of daily counts, with planned flights as exposure."""

from pathlib import Path

import numpy as np
import pandas as pd

import streamreg as sr

SAMPLE = Path(__file__).parents[1] / "data" / "flights.parquet"


def main() -> None:
    flights = pd.read_parquet(SAMPLE)
    flights["cancelled"] = flights["dep_delay"].isna()
    groups = flights.groupby(["month", "day", "carrier", "origin"], observed=True)
    days = groups["cancelled"].agg(cancelled="sum", planned="size").reset_index()
    train, test = days[days["day"] % 4 > 0], days[days["day"] % 4 == 0]

    run = sr.solve(train, formula="cancelled ~ carrier + origin", model="poisson", exposure="planned")
    for term, coefficient in run.reference.coef.items():
        if term.startswith("origin"):
            print(f"rate ratio of {term}: {np.exp(coefficient):.2f}")

    scores = run.score(test)
    print(f"held-out deviance {scores['loss']:.4f}")
    print(f"held-out deviance of one rate for all {scores['constant']['loss']:.4f}")
    print(f"expected {run.predict(test).sum():.0f} cancellations, and there were {test['cancelled'].sum()}")


if __name__ == "__main__":
    main()
