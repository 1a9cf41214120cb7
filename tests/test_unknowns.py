"""`predict` and `score` count unseen levels and absent keys."""

import json

import pytest

import streamreg as sr

TRAIN = [{"y": i + i % 3, "x": i, "g": "abc"[i % 3]} for i in range(30)]
NEW = [
    {"y": 1, "x": 1, "g": "a"},
    {"y": 1, "x": 1, "g": "new"},
    {"y": 1, "g": "newer"},
    {"y": 1, "x": None},
    {"y": 1, "x": "word", "g": "new"},  # not predicted, so not counted
]
COUNTS = {"unseen_levels": {"g": 2}, "absent_keys": {"x": 2, "g": 1}}


@pytest.mark.parametrize("chunk_rows", [None, 2])
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x * C(g)", "y ~ x:g"])
def test_counts_by_column(tmp_path, formula, chunk_rows):
    run = sr.solve(TRAIN, formula=formula)
    written = run.predict(NEW, out=tmp_path / "out.csv", chunk_rows=chunk_rows)
    scored = run.score(NEW, chunk_rows=chunk_rows, against=sr.solve(TRAIN, formula="y ~ x"))
    for counts in written, scored:
        assert {key: counts[key] for key in COUNTS} == COUNTS
    assert scored["against"][0]["unseen_levels"] == {}


def test_an_array_comes_with_a_warning(recwarn):
    run = sr.solve(TRAIN, "y")
    run.predict(TRAIN)
    assert not recwarn
    with pytest.warns(UserWarning, match="never saw: 2 in 'g'; rows that lack a key: 2 in 'x', 1 in 'g'"):
        run.predict(NEW)


@pytest.mark.parametrize("verb", ["predict", "score"])
def test_the_command_tells(cli, write, tmp_path, verb):
    sr.solve(TRAIN, "y", out=tmp_path / "model")
    status, out, err = cli(verb, tmp_path / "model", write("\n".join(map(json.dumps, NEW[:-1])), "new.jsonl"))
    assert status == 0
    assert "never saw: 2 in 'g'" in out + err
    assert "lack a key: 2 in 'x', 1 in 'g'" in out + err
