"""The reference beside `fit`'s learner."""

import numpy as np
import pandas as pd
import pytest
from support import frame_of, regression

import streamreg as sr
from streamreg.exact.reference import Reference


@pytest.mark.parametrize("chunk_rows", [700, 1900])
def test_wide_blocks_are_summed_in_parallel_to_the_exact_fit(chunk_rows, monkeypatch):
    X, y = regression(6000, 70)
    X[4000::7, 3] = np.nan
    frame = frame_of(X, y).assign(kind=np.repeat(["a", "b", "c"], 2000))
    joins, join = [], Reference.join
    monkeypatch.setattr(Reference, "join", lambda *arguments: joins.append(join(*arguments)))
    fit = sr.fit(frame, "y", chunk_rows=chunk_rows).reference
    design = np.column_stack(
        [np.ones(6000), np.nan_to_num(X), np.isnan(X[:, 3]), pd.get_dummies(frame["kind"]).values[:, 1:]]
    )
    expected = design @ np.linalg.lstsq(design, y)[0]
    assert len(joins) >= 3
    assert fit.loss == pytest.approx(np.mean((y - expected) ** 2), rel=1e-12)
    assert fit.coef == pytest.approx(sr.solve(frame, "y").reference.coef, rel=1e-13)


@pytest.mark.parametrize("model", ["lms", "logistic", "huber"])
@pytest.mark.parametrize(("rows", "chunk_rows"), [(5000, 100), (40_000, None)])
def test_past_the_limit_on_terms_the_learner_goes_on_alone(model, rows, chunk_rows, tmp_path):
    X, y = regression(rows, 2)
    frame = frame_of(X, y > 1.5 if model == "logistic" else y)
    frame = frame.assign(shop=np.arange(rows) % 5000, till=np.arange(rows) % 4500)
    options = {"model": model, "categorical": ["shop", "till"], "chunk_rows": chunk_rows}
    run = sr.fit(frame, "y", out=tmp_path / "m", **options)
    assert (run.reference, run.rows["used"]) == (None, rows)
    assert "4,096 terms beside the levels of one column, and column" in run.summary()["notes"][0]
    assert (
        sr.load(tmp_path / "m").predict(frame) == sr.fit(frame, "y", reference=False, **options).predict(frame)
    ).all()


@pytest.mark.parametrize("model", ["logistic", "huber"])
def test_daily_updates_from_other_files_stay_near_the_exact_fit(model, tmp_path):
    X, y = regression(20_000)
    frame = frame_of(X, y > 1.5 if model == "logistic" else y)
    for start in range(0, 20_000, 1000):
        run = sr.fit(frame[start : start + 1000], "y", model=model, out=tmp_path / "m", resume=True)
    exact = sr.solve(frame, "y", model=model).reference
    assert (np.abs(run.reference.coef_ - exact.coef_) < np.array(list(exact.stderr.values()))).all()
