"""Peak resident memory of whole processes."""

import subprocess
import sys

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from bench.harness import COMMAND, FOLDER, peak_megabytes, simulated
from bench.speed import ROWS, many_levels, tenfold


def memory() -> None:
    """Peak memory, on files and on a long feed."""
    print("| Job | Peak memory |\n| --- | --- |")
    path, scikit = simulated(ROWS, 32), "import sys, pathlib, bench.peers as p; p.{}(pathlib.Path(sys.argv[1]))"
    jobs = {
        "`fit`, 4 million rows of 32 features (1.3 GB)": [*COMMAND, "fit", path],
        "ten times the rows (13 GB)": [*COMMAND, "fit", tenfold()],
        "row groups of a million": [*COMMAND, "fit", simulated(ROWS, 32, group_rows=1_000_000)],
        "CSV": [*COMMAND, "fit", simulated(1_000_000, 32, ".csv")],
        "`solve`": [*COMMAND, "solve", path],
        "`solve --l1 cv`": [*COMMAND, "solve", path, "--l1", "cv"],
        "`solve`, a category of 2,000 levels": [*COMMAND, "solve", many_levels()],
    }
    for name, command in jobs.items():
        print(f"| {name} | {peak_megabytes([*command, '--target', 'y']):,.0f} MB |", flush=True)
    for name, job in (
        ("pyarrow + scikit-learn, online", "sklearn_parquet"),
        ("pandas + `LinearRegression`", "sklearn_exact"),
    ):
        print(f"| {name} | {peak_megabytes([sys.executable, '-c', scikit.format(job), path]):,.0f} MB |", flush=True)
    _late_labels()


def _late_labels(step: int = 10_000, rows: int = 20_000_000) -> None:
    """Each label comes 10,000 rows late, and one in ten never does."""
    random, sizes = np.random.default_rng(0), []
    flags = ["--target", "y", "--id", "id", "--serve", "0", "--out", FOLDER / "feed.model", "--overwrite"]
    with subprocess.Popen(
        [*COMMAND, "fit", "-", *map(str, flags)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        process.stdin.write(b"id,a,b,y\n")
        labels, blank = None, pa.nulls(step, pa.float64())
        for start in range(0, rows, step):
            ids, (a, b, noise) = np.arange(start, start + step), random.normal(size=(3, step)).round(4)
            for table in filter(None, [pa.table([ids, a, b, blank], list("iaby")), labels]):
                pyarrow.csv.write_csv(
                    table, text := pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=False)
                )
                process.stdin.write(text.getvalue())
            labels = pa.table([ids, blank, blank, a - b + noise], list("iaby")).filter(ids % 10 > 0)
            sizes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        process.stdin.close()
    quarters = ", ".join(f"{max(part):,.0f}" for part in np.array_split(sizes, 4))
    print(f"| 20 million live rows with late labels and the server on, in each quarter | {quarters} MB |")
