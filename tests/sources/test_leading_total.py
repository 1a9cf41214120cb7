"""A row of totals just below the header."""

import numpy as np
import pytest

import streamreg as sr


def table(count):
    numbers = np.random.default_rng(0).integers(1, 500, (count, 2))
    return [f"{'abc'[i % 3]},{x},{y}" for i, (x, y) in enumerate(numbers.tolist())], "{},{}".format(*numbers.sum(0))


def written(path, lines):
    path.write_text("\n".join(["g,x,y", *lines, ""]))
    return path


@pytest.mark.parametrize("count", [5, 300, 130_000])
@pytest.mark.parametrize("again_below", [False, True])
def test_it_is_no_row(tmp_path, count, again_below):
    rows, sums = table(count)
    total = f"Total,{sums}"
    run = sr.solve(written(tmp_path / "a.csv", [total, *rows, *[total] * again_below]), "y")
    assert run.reference.rows == count
    assert run.reference.coef == pytest.approx(sr.solve(written(tmp_path / "b.csv", rows), "y").reference.coef)
    assert "is a total" in str(run.summary())


@pytest.mark.parametrize("first", ["ALL,20,30", "Total,400,499", "All,,7"])
def test_a_row_that_does_not_add_up_is_data(tmp_path, first):
    assert sr.solve(written(tmp_path / "a.csv", [first, *table(50)[0]]), "y").reference.rows == 51


def test_predict_answers_it(tmp_path):
    rows, sums = table(50)
    path = written(tmp_path / "a.csv", [f"Total,{sums}", *rows])
    assert len(sr.solve(path, "y").predict(path)) == 51
