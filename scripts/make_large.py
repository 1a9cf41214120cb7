"""Writes simulated regression data of any size, in bounded memory: Parquet, CSV or JSON Lines by extension."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq


def tables(rows: int, features: int, step: int, seed: int = 0, decimals: int | None = None) -> Iterator[pa.Table]:
    """Features in mixed units and offsets, and a target that is linear in them, with unit noise."""
    random = np.random.default_rng(seed)
    slopes, units, offsets = (
        random.normal(size=features),
        10 ** random.uniform(-1, 2, features),
        random.normal(size=features),
    )
    for start in range(0, rows, step):
        z = random.normal(size=(features, min(step, rows - start)))
        columns = [*((z + offsets[:, None]) * units[:, None]), slopes @ z + random.normal(size=z.shape[1])]
        columns = columns if decimals is None else [column.round(decimals) for column in columns]
        yield pa.table(columns, [*(f"x{j}" for j in range(features)), "y"])


def write(path: Path, rows: int, features: int, group_rows: int | None = None, delimiter: str = ",") -> None:
    step = group_rows or max(min(100_000, 4_000_000 // features), 1)
    if path.suffix == ".parquet":
        schema = next(tables(1, features, 1)).schema
        with pq.ParquetWriter(path, schema) as writer:
            for table in tables(rows, features, step):
                writer.write_table(table, step)
        return
    with pa.output_stream(path) as file:
        for k, table in enumerate(tables(rows, features, step, decimals=6)):
            if ".jsonl" in path.suffixes:
                file.write(table.to_pandas().to_json(orient="records", lines=True).encode())
                continue
            text = pa.BufferOutputStream()
            options = pyarrow.csv.WriteOptions(include_header=k == 0, delimiter=delimiter)
            pyarrow.csv.write_csv(table, text, options)
            data = text.getvalue().to_pybytes()
            file.write(data.replace(b".", b",") if delimiter == ";" else data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="such as big.parquet, big.csv.gz or big.jsonl")
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--group-rows", type=int, help="rows in each Parquet row group")
    parser.add_argument("--delimiter", default=",", help="with ; the numbers get decimal commas")
    write(**vars(parser.parse_args()))
