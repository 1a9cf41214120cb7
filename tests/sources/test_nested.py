"""Objects within records, and integers that a float cannot hold."""

import json

import pytest

import streamreg as sr

ROWS = [{"y": 2 * i + 3 * (i * i % 7), "x": i, "m": {"k": {"z": i * i % 7}}} for i in range(40)]
COEF = pytest.approx({"x": 2, "m.k.z": 3})


@pytest.fixture(params=["clean", "by lines", "dicts"])
def given(request, write):
    def given(rows):
        if request.param == "dicts":
            return rows
        indent = " " if request.param == "by lines" else ""
        return write("".join(f"{indent}{json.dumps(row)}\n" for row in rows), "rows.jsonl")

    return given


@pytest.mark.parametrize("keywords", [{}, {"chunk_rows": 3}, {"features": ["x", "m.k.z"]}])
def test_members_are_columns(given, keywords):
    run = sr.solve(given(ROWS), "y", **keywords)
    assert run.reference.coef == COEF
    assert run.predict(given(ROWS)) == pytest.approx([row["y"] for row in ROWS], abs=1e-9)
    assert run.predict(given(ROWS), keep=["m"])["m"][2] == {"k": {"z": 4}}


def test_a_target_within_an_object(given):
    rows = [{"x": i, "out": {"y": 2 * i}} for i in range(9)]
    assert sr.solve(given(rows), "out.y").reference.coef == pytest.approx({"x": 2})


@pytest.mark.parametrize("dropped", ["m", "m.k", "m.k.z"])
def test_dropping_an_object_drops_its_members(given, dropped):
    assert list(sr.solve(given(ROWS), "y", drop=[dropped]).reference.coef) == ["x"]


def test_a_null_object_has_missing_members(given):
    run = sr.solve(given([{"y": 5, "x": 1, "m": None}, *ROWS]), "y")
    assert list(run.reference.coef) == ["x", "m.k.z", "m.k.z[missing]"]


def test_a_key_with_a_dot_is_the_same_column_unless_both_have_values(given):
    rows = [*ROWS, {"y": 5, "x": 1, "m.k.z": 1}, {"y": 0, "x": 1, "m.k.z": 1, "m": {"k": {"z": 2}}}]
    run = sr.solve(given(rows), "y", on_error="skip")
    assert (run.rows["skipped"], run.reference.coef) == ({"ambiguous key": 1}, COEF)


def test_an_object_in_place_of_a_number_is_reported(given):
    run = sr.solve(given([*ROWS, {**ROWS[0], "x": {"a": 1}}]), "y", on_error="skip")
    assert (run.rows["skipped"], run.reference.coef) == ({"unreadable value": 1}, COEF)


def test_a_generator_may_reuse_its_objects():
    def rows():
        inner = {}
        for row in ROWS:
            inner.update(row["m"]["k"])
            yield {**row, "m": {"k": inner}}

    assert sr.fit(rows(), "y").reference.coef == COEF


def test_a_nested_date_keeps_its_spelling(given):
    rows = [{"x": 1, "at": {"day": "2024-01-31", "n": 1}}]
    run = sr.solve(ROWS, "y", features=["x"])
    assert run.predict(given(rows), keep=["at.day"])["at.day"].tolist() == ["2024-01-31"]


@pytest.mark.parametrize("chunk_rows", [None, 1])
@pytest.mark.parametrize("other", [7, -7, None])
def test_kept_ids_stay_exact(given, chunk_rows, other):
    ids = [2**53 + 1, 2**64 - 1, 2**64 - 2, other]
    rows = [{"x": 1, "id": id, "user": {"id": id}} for id in ids]
    run = sr.solve(ROWS, "y", features=["x"])
    frame = run.predict(given(rows), keep=["id", "user.id"], chunk_rows=chunk_rows)
    for name in "id", "user.id":
        assert [int(id) for id in frame[name].dropna()] == [id for id in ids if id is not None]


def test_large_ids_are_distinct_levels(given):
    rows = [{"g": 2**64 - 1 - i % 2, "y": i % 2} for i in range(10)]
    assert sr.solve(given(rows), "y", categorical=["g"]).predict(given(rows[:2])) == pytest.approx([0, 1], abs=1e-9)


def test_late_labels_find_large_ids(given):
    rows = [{"id": 2**64 - 1 - i, "x": i} for i in range(20)] + [{"id": 2**64 - 1 - i, "y": 2 * i} for i in range(20)]
    assert sr.fit(given(rows), "y", id="id").reference.coef == pytest.approx({"x": 2})
