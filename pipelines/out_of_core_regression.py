"""Fit arrival delays from a folder of Parquet files, then stream predictions back to disk.

Nothing here holds the data in memory, so the folder could be of any size. It is the sample, a month a file.
"""

import sys
from pathlib import Path

import pyarrow.dataset as ds

import streamreg as sr

SAMPLE = Path(__file__).parents[1] / "data" / "flights.parquet"


def main(out: Path) -> None:
    folder = out / "flights"
    ds.write_dataset(
        ds.dataset(SAMPLE),
        folder,
        format="parquet",
        partitioning=["month"],
        partitioning_flavor="hive",
        preserve_order=True,
        existing_data_behavior="delete_matching",
    )
    run = sr.fit(
        folder,
        target="arr_delay",
        features=["dep_delay", "distance", "hour"],
        categorical=["carrier", "origin", "month"],
        out=out / "delay.model",
        overwrite=True,
    )
    print(f"{run.rows['used']:,} of {run.rows['read']:,} rows used")
    print(f"progressive MSE of the learner: {run.history['progressive'].iloc[-1]:.1f}")
    print(f"in-sample MSE of the best fixed weights: {run.reference.loss:.1f}")
    print(run.reference.table().head(4))

    counts = sr.load(out / "delay.model").predict(
        folder, keep=["arr_delay"], out=out / "delays.parquet", overwrite=True
    )
    print(f"{counts['rows']:,} predictions written")


if __name__ == "__main__":
    (out := Path(sys.argv[1] if sys.argv[1:] else "out")).mkdir(exist_ok=True)
    main(out)
