"""What the user or the first rows say of a column holds for all its rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import streamreg as sr


@pytest.mark.parametrize("position", [0, 20])
def test_a_row_of_words_for_missing_is_no_header(position, tmp_path):
    rows = [f"{x},{2 * x}" for x in range(40)]
    rows[position:position] = ["", "unknown,refused"]
    path = tmp_path / "survey.csv"
    path.write_text("\n".join(["x,y", *rows, ""]))
    model = sr.solve(path, target="y", na=["Unknown", "refused"])
    assert model.rows == {"read": 41, "used": 40, "skipped": {"missing target": 1}}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_later_file_in_another_currency_is_refused(suffix, tmp_path):
    for name, sign in ("a", "$"), ("b", "€"):
        records = [{"price": f"{sign}{x}", "y": x} for x in range(50)]
        lines = map(json.dumps, records) if suffix == "jsonl" else ["price,y", *(f"{sign}{x},{x}" for x in range(50))]
        (tmp_path / f"{name}.{suffix}").write_text("\n".join([*lines, ""]), encoding="utf-8")
    with pytest.raises(sr.StreamregError, match=rf"b\.{suffix}.* amounts in \$"):
        sr.solve(tmp_path, target="y")


@pytest.mark.parametrize("chunk_rows", [None, 10])
def test_spellings_of_a_level_share_a_slope(chunk_rows):
    sex = np.repeat(["Male", "female", "male", "FEMALE", "MALE"], 20)
    age = np.random.default_rng(0).uniform(20, 60, len(sex))
    frame = pd.DataFrame({"sex": sex, "age": age, "y": np.where(np.char.lower(sex) == "male", 2, 3) * age})
    model = sr.solve(frame, formula="y ~ sex:age", chunk_rows=chunk_rows)
    assert dict(model.reference.coef) == pytest.approx({"sex[Male]:age": 2, "sex[female]:age": 3})
    assert model.predict({"sex": ["Female"], "age": [10]}) == pytest.approx([30])


def test_models_that_spell_a_level_otherwise_merge():
    age = np.arange(20.0, 60)
    parts = [{"sex": names * 20, "age": age, "y": age * ([2, 3] * 20)} for names in (["Male", "f"], ["MALE", "f"])]
    merged = sr.merge([sr.solve(part, formula="y ~ sex:age") for part in parts])
    assert dict(merged.reference.coef) == pytest.approx({"sex[Male]:age": 2, "sex[f]:age": 3})


@pytest.mark.parametrize("code", ["-32767", "-2147483648", "9.96921e+36", "-3.4028235e+38"])
def test_a_fill_value_is_refused_until_it_is_named(code, tmp_path):
    path = tmp_path / "grid.csv"
    path.write_text("x,y\n" + "".join(f"{x},{2 * x}\n" for x in range(40)) + f"{code},5\n1,2\n")
    with pytest.raises(sr.StreamregError, match=re.escape(f"--na={code} ")):
        sr.solve(path, target="y")
    assert sr.solve(path, target="y", na=[code]).reference.coef["x"] == pytest.approx(2)
