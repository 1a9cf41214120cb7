"""Columns of very many levels, and fixed effects."""

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.core import limits
from streamreg.engine.summary import for_terminal


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.integers(count, size=2000) for name, count in [("id", 70), ("year", 5)]})
    frame["x"] = rng.normal(size=2000) + frame["id"] / 30
    frame["y"] = 2 * frame["x"] + np.sin(frame["id"]) + frame["year"] + rng.normal(size=2000)
    return frame


@pytest.mark.parametrize("command", [sr.solve, sr.fit])
@pytest.mark.parametrize(
    ("effects", "terms", "counts"),
    [
        ("id + year", "C(id) + C(year)", {"id": 70, "year": 5}),
        ("year^I(id % 2)", "C(year):C(id % 2)", {"year:id % 2": 10}),
        ("year:I(id % 2) + year", "C(year):C(id % 2) + C(year)", {"year:id % 2": 10, "year": 5}),
    ],
)
def test_fixed_effects_are_levels_that_tables_leave_out(panel, command, effects, terms, counts, tmp_path):
    command(panel, formula=f"y ~ x | {effects}", out=tmp_path / "m")
    run, spelt_out = sr.load(tmp_path / "m"), command(panel, formula=f"y ~ x + {terms}")
    assert run.reference.coef == spelt_out.reference.coef
    assert np.array_equal(run.predict(panel), spelt_out.predict(panel))
    assert list(run.reference.table().index) == ["(intercept)", "x"]
    assert list(run.summary()["reference"]["coef"]) == ["x"]
    assert run.summary()["fixed_effects"] == counts


def test_a_bar_inside_a_call_is_logical(panel):
    assert len(sr.solve(panel, formula="y ~ I((x > 1) | (id < 3))").reference.coef) == 1


@pytest.mark.parametrize("right", ["x |", "x | id | year", "x | id * year", "(x | id)", "x | poly(id, 2)", "x | id^2"])
def test_other_uses_of_a_bar_are_refused(panel, right):
    with pytest.raises(sr.StreamregError, match="formula"):
        sr.solve(panel, formula=f"y ~ {right}")


def test_a_long_table_starts_with_the_numbers(panel):
    run = sr.solve(panel, formula="y ~ C(id) + x")
    assert list(run.reference.table().index[:3]) == ["(intercept)", "x", "id[1]"]
    assert next(iter(for_terminal(run._state, False)[1].coef)) == "x"
    assert list(sr.solve(panel, formula="y ~ C(year) + x").reference.table().index)[-1] == "x"


@pytest.mark.parametrize("chunk", [37, 2000])
@pytest.mark.parametrize(("crowded_from", "named"), [(60, 100), (85, 300)])
def test_only_a_lone_wide_column_goes_on_naming(chunk, crowded_from, named, monkeypatch, tmp_path):
    """The 101st id comes at row 100, and the 21st shop 20 rows after `crowded_from`."""
    for name, limit in ("TERMS", 20), ("NAMED_LEVELS", 100), ("WIDE_LEVELS", 300):
        monkeypatch.setattr(limits, name, limit)
    rows = np.arange(600)
    frame = pd.DataFrame({"id": rows, "shop": np.maximum(rows - crowded_from, 0), "y": np.sin(rows)})
    chunks = (frame[start : start + chunk] for start in range(0, 600, chunk))
    run = sr.fit(chunks, "y", categorical=["id", "shop"], out=tmp_path / "m")
    loaded = sr.load(tmp_path / "m")
    columns = [name.partition("[")[0] for name in loaded.summary()["online"]["coef"]]
    assert (columns.count("id"), columns.count("shop")) == (named, 100)
    assert np.array_equal(loaded.predict(frame), run.predict(frame))
