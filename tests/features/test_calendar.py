"""Calendar terms against pandas, and the bases `fourier` and `haar` against their definitions."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import streamreg as sr

TIMES = pd.Series(pd.date_range("2023-10-20", "2024-04-05", freq="437min", tz="Europe/Berlin"))
FORMULA = "y ~ hour(t) + weekday(t) + month(t) + dayofyear(t) + fourier(t, '1d', 2) + fourier(t, '1w')"


def target(times):
    clock = times.dt
    day = (clock.hour + clock.minute / 60) / 24
    parts = clock.hour + 2 * clock.day_of_week + 3 * clock.month + clock.day_of_year / 4
    return parts + 5 * np.sin(4 * np.pi * day) + 6 * np.cos(2 * np.pi * (clock.day_of_week - 3 + day) / 7)


def as_form(form, tmp_path):
    frame = pd.DataFrame({"t": TIMES, "y": target(TIMES)})
    texts = frame.assign(t=[time.isoformat() for time in TIMES])
    path = tmp_path / f"rows.{form}"
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "csv":
        frame.to_csv(path, index=False)
    elif form == "jsonl":
        texts.to_json(path, orient="records", lines=True, double_precision=15)
    elif form == "polars":
        return pytest.importorskip("polars").from_pandas(frame)
    else:
        naive = TIMES.dt.tz_localize(None)
        return {
            "pandas": frame,
            "dicts": [{"t": datetime.fromisoformat(t), "y": y} for t, y in zip(texts.t, frame.y, strict=True)],
            "written": frame.assign(t=TIMES.dt.strftime("%a, %d %b %Y %H:%M:%S %z")),
            "naive": frame.assign(t=naive),
            "seconds": frame.assign(t=(naive - pd.Timestamp(0)).dt.total_seconds()),
        }[form]
    return path


@pytest.mark.parametrize(
    "form", ["parquet", "csv", "jsonl", "polars", "pandas", "dicts", "written", "naive", "seconds"]
)
def test_a_time_is_read_in_its_own_zone(form, tmp_path):
    source = as_form(form, tmp_path)
    run = sr.solve(source, formula=FORMULA)
    assert list(run.reference.coef.values()) == pytest.approx([1, 2, 3, 0.25, 0, 0, 5, 0, 0, 6], abs=1e-7)
    assert run.predict(source, chunk_rows=100) == pytest.approx(target(TIMES).to_numpy())


def test_dates_before_1970_and_missing_ones():
    days = pd.Series(pd.date_range("1899-12-01", "2001-01-01", freq="97D"))
    y = days.dt.day_of_week + 2 * days.dt.month + 3 * days.dt.day_of_year
    rows = {"t": [*days.dt.date, None], "y": [*y, -50]}
    run = sr.solve(rows, formula="y ~ C(weekday(t)) + month(t) + bs(dayofyear(t), df=4)")
    assert run.predict(rows) == pytest.approx(rows["y"])


def test_a_sine_that_is_sampled_at_its_zeros_gets_no_weight():
    rng = np.random.default_rng(0)
    rows = {"x": np.arange(200), "y": rng.normal(size=200)}
    assert max(map(abs, sr.solve(rows, formula="y ~ fourier(x, 4, 2)").reference.coef.values())) < 1


def test_haar_fits_the_mean_of_each_cell():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": [0, 8, *rng.uniform(0, 8, 300)], "y": rng.normal(size=302)})
    means = frame.y.groupby(np.minimum(frame.x // 1, 7)).mean().to_numpy()
    run = sr.solve(frame, formula="y ~ haar(x, 3)")
    assert len(run.reference.coef) == 7
    assert run.predict({"x": np.arange(-1, 9) + 0.5}) == pytest.approx([means[0], *means, means[-1]])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("fourier(x)", "its period"),
        ("fourier(x, 'daily')", "its period"),
        ("fourier(x, 24, 0)", "order must"),
        ("haar(x, 40)", "levels must"),
        ("haar(x, lower_bound=9)", "set both its bounds"),
        ("hour(word)", "is not a date"),
        ("lag(x, 0)", "earlier rows"),
        ("trailing(x, 'soon')", "a duration"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.solve({"x": [1, 2, 3], "word": ["a", "b", "c"], "y": [1, 2, 4]}, formula=f"y ~ {term}")
