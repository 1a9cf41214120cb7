import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, datasets, ensemble, evaluate, metrics, model_selection, multiclass, preprocessing, tree
from support import frame_of, regression, table

import streamreg as sr
from streamreg.river import LMSRegressor, LogisticSGDClassifier, RidgeSGDRegressor, iter_rows


@pytest.mark.parametrize("kind", [LMSRegressor, RidgeSGDRegressor, LogisticSGDClassifier])
def test_rivers_own_checks_pass_with_none_skipped(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


def test_one_many_and_native_are_one_algorithm():
    X, y = regression(500)
    frame, expected = frame_of(X, y).drop(columns="y"), sr.LMS().fit(X, y).predict(X)
    one = LMSRegressor()
    for x, target in zip(frame.to_dict("records"), y, strict=True):
        one.learn_one(x, target)
    np.testing.assert_allclose([one.predict_one(x) for x in frame.to_dict("records")], expected, atol=1e-10)
    for convert, answer in (pd.DataFrame, pd.Series), (pl.from_pandas, pl.Series), (pa.table, pa.ChunkedArray):
        many = LMSRegressor()
        many.learn_many(convert(frame[:200]), y[:200])
        many.learn_many(convert(frame.iloc[200:, ::-1].reset_index(drop=True)), y[200:])
        assert isinstance(predictions := many.predict_many(convert(frame)), answer)
        np.testing.assert_allclose(predictions.to_numpy(), expected, atol=1e-10)


def test_strings_none_nan_and_late_keys():
    model, random = LMSRegressor(), np.random.default_rng(0)
    for i in range(6000):
        a, b = random.normal(size=2)
        x = {"a": [a, None, math.nan][max(i % 20 - 17, 0)], "kind": "pq"[i % 2]} | ({"b": 1e4 + b} if i > 1000 else {})
        model.learn_one(x, 2 * a * (i % 20 < 18) + 3 * (i % 2) + b * (i > 1000))
    weights = model.weights
    assert [weights["a"], weights["b"], weights["kind[q]"] - weights["kind[p]"]] == pytest.approx([2, 1, 3], abs=0.05)
    assert math.isfinite(model.predict_one({"kind": "new", "other": 4}))


def test_a_bag_of_words_stays_sparse():
    model, random, score = LogisticSGDClassifier(), np.random.default_rng(0), metrics.Accuracy()
    for i in range(6000):
        x = {f"w{k}": 1 for k in random.integers(0, 5000, 8)} | {f"cue{i % 2}{random.integers(20)}": 1}
        score.update(bool(i % 2), model.predict_one(x))
        model.learn_one(x, bool(i % 2))
    assert score.get() > 0.95
    assert model._rows.weights.width < 20


def test_they_compose_with_rivers_tools():
    pipeline = preprocessing.StandardScaler() | LogisticSGDClassifier()
    for model in pipeline, ensemble.BaggingClassifier(LogisticSGDClassifier(), 3, seed=0):
        assert evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy(), delay=10).get() > 0.85
    several = multiclass.OneVsRestClassifier(LogisticSGDClassifier())
    assert evaluate.progressive_val_score(datasets.ImageSegments(), several, metrics.Accuracy()).get() > 0.75
    chooser = model_selection.GreedyRegressor([RidgeSGDRegressor(l2=50), LMSRegressor()], metrics.MAE())
    assert evaluate.progressive_val_score(datasets.TrumpApproval(), chooser, metrics.MAE()).get() < 0.5


def test_iter_rows_feeds_any_model(write):
    assert list(iter_rows(write("x;kind;y\n1,5;a;u\n;b;v\n2;;w\n3;a;\n"), "y")) == [
        ({"x": 1.5, "kind": "a"}, "u"),
        ({"kind": "b"}, "v"),
        ({"x": 2.0}, "w"),
    ]
    assert [y for _, y in iter_rows({"x": [1, 2], "y": [True, False]}, "y")] == [True, False]
    model = tree.HoeffdingTreeClassifier(nominal_attributes=["kind"])
    rows = iter_rows(table(3000, classes=True), "y")
    assert evaluate.progressive_val_score(rows, model, metrics.Accuracy()).get() > 0.7
