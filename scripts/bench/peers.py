"""The same jobs in other tools, each set up as its documentation would have it for speed."""

import json
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from sklearn import config_context, linear_model
from sklearn.preprocessing import StandardScaler

from bench.harness import cached, quiet


def files(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


def decode(path: Path) -> None:
    """All row groups, on all cores, and nothing else."""

    def read(task: tuple) -> None:
        pq.ParquetFile(task[0], metadata=task[1], pre_buffer=False, buffer_size=1 << 16).read_row_group(
            task[2], use_threads=False
        )

    footers = ((file, pq.read_metadata(file)) for file in files(path))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(read, ((file, footer, g) for file, footer in footers for g in range(footer.num_row_groups))))


def parse(path: Path, delimiter: str = ",") -> None:
    decimal = pyarrow.csv.ConvertOptions(decimal_point="," if delimiter == ";" else ".")
    pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter), convert_options=decimal)


def sklearn_online(chunks: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """Scale, predict, score, learn."""
    scaler, model, loss = StandardScaler(), linear_model.SGDRegressor(penalty=None, shuffle=False, eta0=1e-4), 0.0
    with config_context(assume_finite=True):
        for k, (X, y) in enumerate(chunks):
            Z = (
                np.nan_to_num(scaler.partial_fit(X).transform(X), copy=False)
                if isinstance(X, pd.DataFrame)
                else scaler.partial_fit(X).transform(X)
            )
            loss += float(((model.predict(Z) - y) ** 2).sum()) if k else 0.0
            model.partial_fit(Z, y)
    return loss


def sklearn_parquet(path: Path) -> None:
    batches = (b for file in files(path) for b in pq.ParquetFile(file).iter_batches(16_384))
    sklearn_online((b.drop_columns("y").to_tensor().to_numpy(), b["y"].to_numpy()) for b in batches)


def sklearn_csv(path: Path, delimiter: str = ",") -> None:
    chunks = pd.read_csv(path, chunksize=32_768, sep=delimiter, decimal="," if delimiter == ";" else ".")
    sklearn_online((chunk.drop(columns="y").to_numpy(), chunk["y"].to_numpy()) for chunk in chunks)


def sklearn_table(path: Path, target: str, numeric: list[str], categorical: list[str]) -> None:
    """With the levels known beforehand, which flatters it."""
    levels = {name: pq.read_table(path, columns=[name])[name][:500_000].unique().to_pylist() for name in categorical}

    def chunks() -> Iterable[tuple[pd.DataFrame, np.ndarray]]:
        for batch in pq.ParquetFile(path).iter_batches(32_768, columns=[target, *numeric, *categorical]):
            frame = batch.to_pandas().dropna(subset=target)
            frame = frame.astype({name: pd.CategoricalDtype(known) for name, known in levels.items()})
            yield pd.get_dummies(frame.drop(columns=target), dtype=float), frame[target].to_numpy()

    sklearn_online(chunks())


def vw_text(path: Path) -> Path:
    def convert(to: Path) -> None:
        frames = (
            [pd.read_csv(path)]
            if path.suffix == ".csv"
            else (b.to_pandas() for b in pq.ParquetFile(path).iter_batches())
        )
        with to.open("w") as file:
            for frame in frames:
                form = "%.7g | " + " ".join(f"{j}:%.7g" for j in range(frame.shape[1] - 1))
                np.savetxt(file, frame[["y", *frame.columns[:-1]]].to_numpy(), form)

    return cached(path.name + ".vw", convert)


def vw(*arguments: object) -> None:
    import vowpalwabbit

    vowpalwabbit.Workspace(arg_list=["--quiet", "--passes", "1", *map(str, arguments)]).finish()


def vw_cache(path: Path) -> Path:
    return cached(path.name + ".cache", lambda to: vw("-d", vw_text(path), "--cache_file", to))


def _dask_arrays(path: Path) -> tuple:
    import dask.dataframe as dd

    frame, footer = dd.read_parquet(path, split_row_groups=True), pq.read_metadata(path)
    values = frame.to_dask_array(lengths=[footer.row_group(g).num_rows for g in range(footer.num_row_groups)])
    return values[:, :-1], values[:, -1]


def dask_incremental(path: Path) -> None:
    from dask_ml.wrappers import Incremental

    model = linear_model.SGDRegressor(penalty=None, shuffle=False, eta0=1e-7)
    Incremental(model, shuffle_blocks=False).fit(*_dask_arrays(path))


def dask_exact(path: Path) -> None:
    from dask_ml.linear_model import LinearRegression

    X, y = (array.persist() for array in _dask_arrays(path))
    LinearRegression(solver="newton", C=1e12).fit(X, y)


def _in_memory(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    frame = pd.read_parquet(path)
    return frame, frame.pop("y")


def sklearn_exact(path: Path) -> None:
    linear_model.LinearRegression(copy_X=False).fit(*_in_memory(path))


def sklearn_lasso_cv(path: Path) -> None:
    linear_model.LassoCV().fit(*_in_memory(path))


def statsmodels_exact(path: Path) -> None:
    import statsmodels.api as sm

    X, y = _in_memory(path)
    _ = sm.OLS(y, sm.add_constant(X)).fit().bse


def sklearn_script(path: Path) -> None:
    script = (
        "import sys, pandas; from sklearn.linear_model import LinearRegression; frame = pandas.read_csv(sys.argv[1]);"
        "y = frame.pop('y'); print(LinearRegression().fit(frame, y).coef_)"
    )
    quiet([sys.executable, "-c", script, path])


def river_model():
    from river import linear_model, preprocessing

    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def river_lines(path: Path, rows: int) -> None:
    from river import metrics, utils

    model, metric = river_model(), utils.Rolling(metrics.MSE, window_size=1000)
    with path.open() as file:
        for _, line in zip(range(rows), file, strict=False):
            x = json.loads(line)
            y = x.pop("y")
            metric.update(y, model.predict_one(x))
            model.learn_one(x, y)
