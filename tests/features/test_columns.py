"""From columns to terms."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import assert_same, table

import streamreg as sr


def test_every_kind_of_missing_number_is_counted(write):
    run = sr.fit(write("x,y\n1,2\n,3\nNaN,4\ninf,5\n2,4\n"), "y")
    assert run.summary()["missing"] == {"x": 3}
    assert run.reference.coef == pytest.approx({"x": 2, "x[missing]": 4})


def test_columns_that_cannot_serve_are_left_out_unless_named():
    frame = table(40, gaps=False).assign(
        user_id=range(40),
        code=[f"K{i}" for i in range(40)],
        note=[f"it was a long and winding road number {i}" for i in range(40)],
        day=pd.date_range("2024-01-01", periods=40),
        spelt=[f"{i % 28 + 1}/03/2024" for i in range(40)],
        tags=[[1]] * 40,
        nothing=None,
    )
    reasons = {"user_id": "identifier", "code": "identifier", "note": "free text", "day": "date or time"}
    reasons |= {"spelt": "date or time", "tags": "not a plain value", "nothing": "empty"}
    assert sr.fit(frame, "y").summary()["left_out"] == reasons
    assert list(sr.solve(frame, "y", features=["day", "user_id"]).reference.coef) == ["day", "user_id"]
    assert len(sr.fit(frame, "y", features=[], categorical=["code"]).online.coef_) == 40


def test_arrow_types():
    x = [1, 2, 4, 7]
    kinds = [pa.int8(), pa.uint64(), pa.float16(), pa.float32()]
    columns = [*(pa.array(x).cast(kind) for kind in kinds), pa.array([Decimal(v) / 10 * 10 for v in x])]
    for column in columns:
        assert sr.solve(pa.table({"x": column, "y": [3 * v for v in x]}), "y").reference.coef == {"x": 3}
    levels = pa.array(["b", "a", "b", "a"])
    for column in levels.dictionary_encode(), levels.cast(pa.large_string()), levels.cast(pa.string_view()):
        assert sr.solve(pa.table({"k": column, "y": [5, 1, 5, 1]}), "y").reference.coef == {"k[b]": 4}


def test_numeric_levels_sort_as_numbers_and_match_across_types(write):
    run = sr.solve(write("m,y\n10,3\n2,1\n10.0,3\n9,2\n"), "y", categorical=["m"])
    assert run.reference.coef == pytest.approx({"m[9]": 1, "m[10]": 2})
    assert run.predict({"m": [10.0, 2.0]}) == pytest.approx([3, 1])


def test_words_are_one_level_in_any_case_but_short_codes_are_not():
    run = sr.solve({"k": ["São Paulo", "Bern", "SA\u0303O\u00a0PAULO", "bern"], "y": [3, 1, 3, 1]}, "y")
    assert run.reference.coef == {"k[São Paulo]": 2}
    run = sr.solve({"k": ["AA", "Aa", "BB"], "y": [1, 2, 6]}, "y")
    assert "Aa and AA" in run.summary()["notes"][0]
    assert run.predict({"k": ["Aa", "bb"]}) == pytest.approx([2, 6])


def test_what_only_looks_missing(write):
    assert "k[None]" in sr.solve(write("k,y\nNone,1\nYes,2\nNo,4\n"), "y").reference.coef
    assert sr.solve(write("x,y\n0, $-  \n1, $2.00 \n"), "y").reference.coef == {"x": 2}
    assert sr.fit(write("x,y\n1,+\n2,-\n3,+\n"), "y").rows["used"] == 3


def test_a_sorted_column_that_starts_with_no_is_not_boolean():
    assert sr.solve({"c": ["NO"] * 20_000 + ["SE"], "y": [1] * 20_000 + [3]}, "y").reference.coef == {"c[SE]": 2}


def test_a_duration_is_seconds():
    frame = pd.DataFrame({"t": pd.to_timedelta([1, 2, 4], unit="min"), "y": [60, 120, 240]})
    assert sr.solve(frame, "y").reference.coef == {"t": 1}


def test_na_is_a_level_among_country_codes_only(write):
    assert "c[NA]" in sr.solve(write("c,y\nDE,1\nNA,2\nUS,4\n,5\n"), "y").reference.coef
    assert sr.solve(write("c,y\nred,1\nNA,2\nblue,4\n"), "y").summary()["missing"] == {"c": 1}


@pytest.mark.parametrize("words", [("True", "False"), ("yes", "NO"), ("Y", "N"), ("T", "F"), ("1", "0")])
def test_a_late_blank_in_a_boolean_column_is_missing(write, words):
    rows = f"{words[0]},3\n{words[1]},1\n" * 50_000
    assert sr.solve(write(f"b,y\n{rows},7\n"), "y").reference.coef == pytest.approx({"b": 2, "b[missing]": 6})


@pytest.mark.parametrize("command", [sr.fit, sr.solve])
def test_a_type_that_shows_late(tmp_path, command):
    frame = table(30_000)
    frame.loc[:15_000, ["a", "kind"]] = None
    frame.to_csv(tmp_path / "late.csv", index=False)
    records = [{k: v for k, v in row.items() if pd.notna(v)} for row in frame.to_dict("records")]
    expected = command(frame, "y", categorical=["kind"])
    assert "a[missing]" in expected.reference.coef
    for source in tmp_path / "late.csv", records:
        assert_same(command(source, "y", chunk_rows=250), expected)


@pytest.mark.parametrize("row", [0, 3, 19_999])
def test_a_stray_word_never_makes_a_column_categorical(write, row):
    lines = [f"{i / 8},{i}" for i in range(20_000)]
    lines[row] = "oops,1"
    path = write("x,y\n" + "\n".join(lines))
    with pytest.raises(sr.StreamregError, match=f"data.csv, line {row + 2}, column 'x': 'oops' is not a number"):
        sr.fit(path, "y")
    run = sr.fit(path, "y", on_error="skip")
    assert (run.rows["skipped"], run.reference.coef) == ({"unreadable value": 1}, {"x": 8})


def test_classes(write):
    path = write("x,y\n1,Cat\n2,dog\n3,cat\n4,DOG\n5,dog\n2,cat\n")
    usual, other = sr.solve(path, "y"), sr.solve(path, "y", positive="cat")
    assert usual.summary()["classes"] == {"negative": "Cat", "positive": "dog"}
    np.testing.assert_allclose(usual.predict(path), 1 - other.predict(path))
    with pytest.raises(sr.StreamregError, match="line 4, column 'y': 'c' is a third class"):
        sr.fit(write("x,y\n1,a\n2,b\n3,c\n"), "y", model="logistic")
    with pytest.raises(sr.StreamregError, match="--positive is 'z'"):
        sr.fit(write("x,y\n1,a\n2,b\n"), "y", positive="z")


def test_a_second_class_that_comes_late_on_a_feed_changes_nothing():
    frame = table(30_000, classes=True, gaps=False)
    frame.loc[:20_000, "y"] = "up"
    fed = sr.fit((frame[k : k + 1000] for k in range(0, 30_000, 1000)), "y")
    with_both_known = sr.fit(iter([frame]), "y", positive="up")
    assert_same(fed, with_both_known, 1e-6)


def test_weights(write):
    run = sr.fit(write("x,w,y\n1,1,1\n2,0,5\n3,,1\n4,2,4\n"), "y", weight="w")
    assert (run.rows["skipped"], run.reference.coef) == (
        {"zero weight": 1, "missing weight": 1},
        pytest.approx({"x": 1}),
    )
    with pytest.raises(sr.StreamregError, match="line 2, column 'w'.*negative"):
        sr.fit(write("x,w,y\n1,-1,1\n"), "y", weight="w")


def test_a_design_past_the_limit_is_refused_by_name():
    frame = pd.DataFrame({"shop": np.arange(20_000) % 5000, "till": np.arange(20_000) % 4500, "y": 1.0})
    with pytest.raises(sr.StreamregError, match="4,096 terms.*'shop'"):
        sr.solve(frame, "y", categorical=["shop", "till"])
