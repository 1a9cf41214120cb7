"""The accumulator, against exact arithmetic and NIST."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SHARED, outside, regression

import streamreg as sr


def exact_fit(X, y):
    A = np.array([[Fraction(1), *map(Fraction, row)] for row in np.column_stack([X, y]).tolist()])
    M = (A.T @ A)[:-1]
    for k in range(len(M)):
        M[k] /= M[k, k]
        M[np.arange(len(M)) != k] -= np.outer(np.delete(M[:, k], k), M[k])
    return M[:, -1].astype(float)


@given(
    st.integers(0, 999),
    st.integers(1, 4),
    st.sampled_from([0, 1e3, 2**20 - 9]),
    st.sampled_from([1e-200, 1, 1e200]),
    st.integers(1, 9),
)
def test_merged_parts_give_the_exact_answer_in_any_unit(seed, features, offset, unit, parts):
    X, y = regression(700, features, seed)
    X = (X + offset) * unit * np.linspace(1, 1 + 30 * (not offset), 700)[:, None]
    total = sr.Moments()
    for rows in np.array_split(np.arange(700), parts):
        total.merge(sr.Moments().update(X[rows], y[rows]))
    solution = total.solve()
    np.testing.assert_allclose([solution.intercept, *solution.coef_], exact_fit(X, y), rtol=1e-13)


def digits(found, certified):
    errors = [abs(Fraction(a) - Fraction(b)) / (abs(Fraction(b)) or 1) for a, b in zip(found, certified, strict=True)]
    return -np.log10(max(float(max(errors)), 1e-15))


@pytest.mark.parametrize(("name", "known"), outside("nist", "certified.json"))
def test_nist_to_the_ceiling_in_any_order_and_chunking(name, known, write):
    header, *rows = (SHARED / "nist" / f"{name}.csv").read_text().splitlines()
    terms = " + ".join(c for c in header.split(",") if c != "y") if name == "Longley" else f"poly(x, {known['degree']})"
    for seed, chunk_rows in enumerate([None, 1, 7]):
        path = write("\n".join([header, *np.random.default_rng(seed).permutation(rows)]))
        fit = sr.solve(path, formula=f"y ~ {terms}", intercept=known["intercept"], chunk_rows=chunk_rows).reference
        assert digits(fit.table()["coef"], known["coef"]) >= known["ceiling_digits"] - 0.5
        assert digits(fit.table()["stderr"], known["stderr"]) >= 6
        assert fit.r2 == pytest.approx(float(known["r2"]), abs=1e-9)


def test_unix_times_keep_their_slope():
    t = 1.7e9 + np.arange(100_000.0) / 8
    assert sr.Moments().update(t[:, None], 2 * t + 1).solve().coef_ == pytest.approx([2], rel=1e-13)


def test_the_worked_example():
    fit = sr.Moments().update(np.arange(1, 6)[:, None], [2, 4, 5, 4, 5]).solve()
    assert [fit.intercept, *fit.coef_] == pytest.approx([2.2, 0.6], rel=1e-15)
    assert [fit.intercept_stderr, *fit.stderr.values()] == pytest.approx([0.9381, 0.2828], abs=5e-5)


@pytest.mark.parametrize("shape", ["sum of two", "wide"])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_singular_design_gets_the_minimum_norm(shape, standardize):
    X, y = regression(*((200, 4) if shape == "sum of two" else (12, 30)))
    if shape == "sum of two":
        X = np.column_stack([X, X[:, 0] + X[:, 2], np.full(200, 7.0)])
    fit = sr.Moments().update(X, y).solve(standardize=standardize)
    scales = np.where(X.std(axis=0) > 0, X.std(axis=0), 1) if standardize else 1
    expected = np.linalg.pinv((X - X.mean(axis=0)) / scales, rcond=1e-10) @ (y - y.mean()) / scales
    np.testing.assert_allclose(fit.coef_, expected, atol=1e-10)
    assert fit.rank == (5 if shape == "sum of two" else 12)
    assert shape == "wide" or sorted(fit.collinear) == ["x0", "x2", "x4", "x5"]


def test_merge_matches_columns_by_name():
    X, y = regression()
    frame = pd.DataFrame(X).add_prefix("c")
    merged = sr.Moments().update(frame[:100], y[:100]).merge(sr.Moments().update(frame.iloc[100:, ::-1], y[100:]))
    assert merged.solve().coef == pytest.approx(sr.Moments().update(frame, y).solve().coef, rel=1e-14)
    with pytest.raises(sr.StreamregError, match="5 and of 2 columns"):
        merged.merge(sr.Moments().update(X[:, :2], y))
