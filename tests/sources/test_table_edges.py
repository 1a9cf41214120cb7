"""Rows above and below a table's data, and cells with spaces in aligned columns."""

import numpy as np
import pytest

import streamreg as sr

X = np.random.default_rng(0).integers(10, 900, 40).tolist()
ROWS = [f"{'ab'[index % 2]},{x},{2 * x + 1}" for index, x in enumerate(X)]


def write(tmp_path, lines):
    path = tmp_path / "table.csv"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def assert_all_rows(model):
    assert model.rows["used"] == len(X)
    assert model.reference.coef["x"] == pytest.approx(2)


@pytest.mark.parametrize("label", ["", "World", "All regions", "Subtotal", "Total (net)", "合計"])
def test_exact_sums_are_a_total_under_any_label(label, tmp_path):
    path = write(tmp_path, ["g,x,y", *ROWS, f"{label},{sum(X)},{2 * sum(X) + len(X)}", "", "Source: a survey"])
    model = sr.solve(path, target="y", features=["x"])
    assert_all_rows(model)
    assert len(model.predict(path)) == len(X) + 1


@pytest.mark.parametrize(
    "xs", [[*X, sum(X) + 40], [1, *(2**power for power in range(20))], [5, 6, 7, 18], [*[0] * 20, 1, 1, 1, 3]]
)
def test_a_large_last_row_is_data(xs, tmp_path):
    path = write(tmp_path, ["x,y", *(f"{x},{2 * x}" for x in xs)])
    assert sr.solve(path, target="y").rows["used"] == len(xs)


@pytest.mark.parametrize("units", ["(1),(2),(3)", ",$000,$000", ",£'000,(000)"])
def test_units_that_look_like_numbers_are_no_row(units, tmp_path):
    assert_all_rows(sr.solve(write(tmp_path, ["g,x,y", units, *ROWS]), target="y"))


@pytest.mark.parametrize("layout", ["{:16}{:6}{:7}", "{:>16} {:>3} {:>4}"])
@pytest.mark.parametrize("chunk_rows", [None, 7])
def test_aligned_cells_may_hold_spaces(layout, chunk_rows, tmp_path):
    cities = ["Oslo", "New York", "Rio de Janeiro"]
    rows = [layout.format(cities[index % 3], x, 2 * x + index % 3) for index, x in enumerate(X)]
    path = write(tmp_path, [layout.format("city", "  x", "  y"), *rows])
    model = sr.solve(path, target="y", chunk_rows=chunk_rows)
    assert_all_rows(model)
    assert dict(model.reference.coef) == pytest.approx({"city[Oslo]": -1, "city[Rio de Janeiro]": 1, "x": 2})


def test_a_surplus_number_in_aligned_columns_is_a_bad_row(tmp_path):
    rows = [f"{x:6}{2 * x:6}" for x in X]
    rows[20] += " 7"
    with pytest.raises(sr.StreamregError, match="line 22: the row has 3 fields"):
        sr.solve(write(tmp_path, ["     x     y", *rows]), target="y")
