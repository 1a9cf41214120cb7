"""Quantities that look like codes, identifiers or marks for a missing value."""

import numpy as np
import pytest

import streamreg as sr


def drawn(values, rows, replace=True):
    return np.random.default_rng(0).choice(values, rows, replace=replace)


def padded(name, values, width):
    return f"{name},y\n" + "".join(f"{value:0{width}d},{2 * value + 1}\n" for value in values)


@pytest.mark.parametrize(
    ("values", "width"),
    [
        (range(24), 2),
        (range(10), 2),
        (drawn(24, 500), 2),
        (drawn(360, 2000), 3),
        (10 * drawn(36, 500), 3),
        (drawn(60_000, 500), 5),
        (drawn(3000, 1000), 5),
    ],
    ids=["hours", "few", "repeated hours", "wind", "wind in tens", "sensor", "sensor with repeats"],
)
def test_a_padded_quantity_is_a_number(write, values, width):
    run = sr.solve(write(padded("x", values, width)), "y")
    assert run.reference.coef == pytest.approx({"x": 2})
    assert run.predict({"x": [5, 5.5]}) == pytest.approx([11, 12])


@pytest.mark.parametrize(("name", "step"), [("zip", 1), ("State FIPS", 1), ("shop_id", 1), ("g", 2)])
def test_padded_codes_are_levels_by_their_name_or_their_gaps(write, name, step):
    codes = [number**step for number in range(30)]
    assert len(sr.solve(write(padded(name, codes * 3, 5)), "y").reference.coef) == 29


@pytest.mark.parametrize("name", ["Sn", "SnO", "case_n", "s_index"])
def test_a_vague_name_does_not_make_an_identifier(name):
    x = drawn(900, 40, replace=False)
    assert sr.solve({name: x, "Cu": x % 7, "y": 2 * x}, "y").reference.coef[name] == pytest.approx(2)


@pytest.mark.parametrize("name", ["number", "No", "Sn"])
def test_the_only_feature_is_no_row_counter(name):
    x = np.arange(1, 10)
    for others in {}, {"user_id": x + 100}:
        assert sr.solve({name: x, **others, "y": 2 * x}, "y").reference.coef == pytest.approx({name: 2})


@pytest.mark.parametrize(
    "prices", [[19, 29, 49, 59, 79, 99, 129, 149, 999], [9.99, 19.99, 24.99, 49.99, 79.99, 999.99]]
)
def test_a_price_of_nines_is_no_code(prices):
    x = drawn(prices, 5000)
    assert sr.solve({"x": x, "y": 2 * x}, "y").rows["used"] == 5000


@pytest.mark.parametrize("code", [-999, 999_999])
def test_prices_may_still_have_a_code(code):
    with pytest.raises(sr.StreamregError, match=f"--na={code} if it is"):
        sr.solve({"x": [19, 29, 49, 59, code], "y": [1, 2, 3, 4, 5]}, "y")
