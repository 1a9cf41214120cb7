"""Codes such as -9999 on a feed."""

import numpy as np
import pytest

import streamreg as sr
from streamreg.features.screen import Screen

RNG = np.random.default_rng(0)
X = RNG.normal(20, 3, 300).round(2)
Y = 2 * X + RNG.normal(size=300)


def records(x, y=Y):
    return iter([{"x": float(a), "y": float(b)} for a, b in zip(x, y, strict=False)])


def with_code(rows, code):
    x = X.copy()
    x[rows] = code
    return x


@pytest.mark.parametrize("chunk_rows", [1, 7, 1000])
@pytest.mark.parametrize(("rows", "code"), [([50, 200], -9999), ([0, 1, 9, 99], -9999), ([0, 20, 40], 999.9)])
def test_a_code_is_a_bad_row_however_records_are_batched(rows, code, chunk_rows):
    run = sr.fit(records(with_code(rows, code)), "y", chunk_rows=chunk_rows)
    assert run.rows["skipped"] == {"ambiguous code": len(rows)}
    slope, _ = np.polyfit(np.delete(X, rows), np.delete(Y, rows), 1)
    assert run.summary()["reference"]["coef"]["x"] == pytest.approx(slope)
    assert f"--real={code}" in str(run.summary())


def test_a_resumed_feed_remembers_its_values(tmp_path):
    x = with_code([100], 9999)
    for part in slice(100), slice(100, 101), slice(101, None):
        run = sr.fit(records(x[part], Y[part]), "y", out=tmp_path / "m", resume=True)
    assert run.rows == {"read": 300, "used": 299, "skipped": {"ambiguous code": 1}}


@pytest.mark.parametrize("option", [{"real": [-9999]}, {"na": ["-9999"]}])
def test_the_advice_works(option):
    assert sr.fit(records(with_code([0, 50], -9999)), "y", **option).rows["used"] == 300


@pytest.mark.parametrize(
    "x",
    [
        np.arange(1200),
        np.arange(-1200, 0),
        np.r_[999, RNG.choice([19.99, 49, 99, 999, 999.99, 24.99], 300)],
        np.r_[3, 5, 2, 8, 4, 999, RNG.lognormal(4, 2, 300).round()],
        np.r_[np.zeros(100), 999, 450],
    ],
    ids=["counter", "negative counter", "prices", "amounts", "zeros"],
)
def test_an_ordinary_feed_loses_nothing(x):
    assert sr.fit(records(x, np.sin(x)), "y", chunk_rows=5).rows["used"] == len(x)


@pytest.mark.parametrize("seed", range(20))
def test_verdicts_are_those_of_one_value_at_a_time(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(1, 1.5, 1100).round()
    values[rng.integers(40, 1100, 30)] = rng.choice([-99, 999, 9999, 998, 30_000, np.nan, np.inf], 30)
    screen, singly = Screen(), []
    for value in values:
        screen, found = screen.after({"x": np.array([value])}, ())
        singly.append(bool(found))
    whole, found = Screen().after({"x": values}, ())
    assert found.get("x", np.zeros(1100, bool)).tolist() == singly
    assert whole == screen
