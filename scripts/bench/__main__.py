"""Times streamreg beside its peers, in turn and in one run, and prints Markdown tables."""

import argparse
import os
import platform
import warnings
from importlib.metadata import version

from bench import ahead, families, forecasts, groups, losses, memory, references, speed
from bench.harness import FOLDER

PARTS = [speed.fit, speed.shapes, speed.tables, speed.text, speed.solve, speed.arrays, speed.command, speed.feed]
PARTS += [memory.memory, losses.losses, ahead.late, ahead.lasting, ahead.faults, references.references]
PARTS += [families.families, groups.groups, forecasts.forecast]

listing = "\n".join(f"  {part.__name__:10} {part.__doc__}" for part in PARTS)
epilog = f"parts:\n{listing}\n\nAbout 15 GB of files are made once, in {FOLDER} (STREAMREG_BENCH_DIR)."
parser = argparse.ArgumentParser(
    "scripts/benchmark", None, __doc__, epilog, formatter_class=argparse.RawTextHelpFormatter
)
parser.add_argument("parts", nargs="*", help="default: all")
names = parser.parse_args().parts
if unknown := set(names) - {part.__name__ for part in PARTS}:
    parser.error(f"there is no part {min(unknown)}")
warnings.simplefilter("ignore")
packages = ["pyarrow", "numba", "scikit-learn", "river", "vowpalwabbit", "dask-ml", "statsmodels"]
print(
    f"{os.cpu_count()} cores, Python {platform.python_version()}, " + ", ".join(f"{p} {version(p)}" for p in packages)
)
for part in PARTS:
    if part.__name__ in names or not names:
        print(f"\n## {part.__name__}\n", flush=True)
        part()
