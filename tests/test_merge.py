import pytest
from support import assert_same, table

import streamreg as sr

FRAME = table(900)


@pytest.mark.parametrize("options", [{}, {"l1": 0.05}, {"formula": "y ~ kind * a + b"}])
def test_merged_models_are_the_fit_of_all_rows(tmp_path, cli, options):
    parts = [FRAME[:300].dropna(), FRAME[300:600].iloc[:, ::-1], FRAME[600:]]
    for k, part in enumerate(parts):
        (sr.fit if k == 2 else sr.solve)(part, "y", out=tmp_path / f"{k}.model", **options)
    assert cli("merge", *sorted(tmp_path.iterdir()), "--out", tmp_path / "all")[0] == 0
    assert_same(sr.load(tmp_path / "all"), sr.solve(parts, "y", **options), 1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "b"}, "its target is 'b'"),
        ({"drop": ["b"]}, "only one has the feature 'b'"),
        ({"categorical": ["flag"]}, "'flag' is categorical in only one"),
        ({"missing": "drop"}, "--missing"),
        ({"model": "huber"}, "cannot be merged exactly"),
    ],
)
def test_models_that_do_not_belong_together_are_refused(options, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.merge(sr.solve(FRAME, "y"), sr.solve(FRAME, **{"target": "y"} | options))


def test_other_knots_and_the_same_file_twice_are_refused(tmp_path):
    with pytest.raises(sr.StreamregError, match="same knots"):
        sr.merge(*(sr.solve(part, formula="y ~ bs(b, df=4)") for part in (FRAME[:400], FRAME[400:])))
    with pytest.raises(sr.StreamregError, match="'NA' is a level of 'g' in one"):
        sr.merge(*(sr.solve({"g": g, "y": [1, 2]}, "y", categorical="g") for g in (["NA", "EU"], ["NA", "NA"])))
    grown = []
    for rows in 300, 400:
        FRAME[:rows].to_csv(tmp_path / "d.csv", index=False)
        grown.append(sr.solve(tmp_path / "d.csv", "y"))
    with pytest.raises(sr.StreamregError, match="count twice"):
        sr.merge(grown)
    FRAME.to_parquet(tmp_path / "d.parquet")
    with pytest.raises(sr.StreamregError, match="count twice"):
        sr.merge([sr.solve(tmp_path / "d.parquet", "y")] * 2)
