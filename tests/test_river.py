import copy
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, datasets, ensemble, evaluate, metrics, model_selection, multiclass, preprocessing, tree
from support import frame_of, regression, table

import streamreg as sr
from streamreg.core import limits
from streamreg.features import levels, records
from streamreg.river import LMSRegressor, LogisticSGDClassifier, RidgeSGDRegressor, iter_rows
from streamreg.sources import spelling


@pytest.mark.parametrize("kind", [LMSRegressor, RidgeSGDRegressor, LogisticSGDClassifier])
def test_rivers_own_checks_pass_with_none_skipped(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


def test_one_many_and_native_are_one_algorithm():
    X, y = regression(500)
    frame, expected = frame_of(X, y).drop(columns="y"), sr.LMS(delay=0).fit(X, y).predict(X)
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


def learned(rows, model=None):
    model = model or LMSRegressor()
    for i, x in enumerate(rows):
        model.learn_one(x, i % 3)
    return model


@pytest.mark.parametrize("kind", [LMSRegressor, RidgeSGDRegressor, LogisticSGDClassifier])
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["red", " red\t", "dark\u00a0blue", "dark blue"], {"red", "dark blue"}),
        (["cafe\u0301", "caf\u00e9", "tea"], {"caf\u00e9", "tea"}),
        (["7.0", "7", "7,00", "7.5", "07", "a", "b", "c"], {"7", "7.5", "07", "a", "b", "c"}),
        (["Male", "male", "MALE", "Aa", "AA", "x1a", "X1A"], {"Male", "Aa", "AA", "x1a", "X1A"}),
        (["TRUE", "True", "maybe", "never"], {"true", "maybe", "never"}),
        (["red", "NA", "", " null ", "N/A", "?", "-", None, "blue"], {"red", "blue"}),
        (["NA", "US", "DE", "null"], {"NA", "US", "DE"}),
        (["US", "NA", "Germany", "France"], {"US", "Germany", "France"}),
        (["-", "+", "NA"], {"-", "+"}),
    ],
)
def test_the_wrappers_and_fit_make_the_same_levels(kind, texts, expected):
    rows = [{"g": text} for text in texts * 20]
    fitted = sr.fit([x | {"y": float(i % 2)} for i, x in enumerate(rows)], target="y", features=["g"])
    one, many = kind(), kind()
    for i, x in enumerate(rows):
        one.learn_one(x, i % 2)
    many.learn_many(pl.DataFrame(rows), np.arange(len(rows)) % 2)
    assert (
        set(one.weights)
        == set(fitted.summary()["online"]["coef"]) - {"g[missing]"}
        == {f"g[{name}]" for name in expected}
    )
    assert many.weights == one.weights


def test_one_text_and_a_column_of_texts_have_the_same_names():
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    parts = ["", " ", "\n", "\u00a0", "\u200b", "-", "+", "7", "\u0667", "0", ".", ",", "N", "a", "\u0301", "\u212b"]
    texts = [*map("".join, itertools.product(parts, repeat=4)), *(f"{space}7.0{space}" for space in spaces)]
    texts += [word.upper() for word in spelling.MISSING]
    one_by_one = [levels.level_name(text, spelling.MISSING) for text in texts]
    assert levels.level_names(pa.array(texts), spelling.MISSING).to_pylist() == one_by_one


@pytest.mark.parametrize("settings", [{}, {"lr": 0.01, "standardize": False}])
def test_a_spelling_of_missing_is_none(settings):
    def rows(missing):
        return [{"x": i % 5 or missing, "g": ["red", "blue", missing][i % 3]} for i in range(1, 200)]

    spelt, none = (learned(rows(missing), LMSRegressor(**settings)) for missing in ("n/a", None))
    assert spelt.weights == none.weights
    assert spelt.predict_one({"x": "NA", "g": ""}) == none.predict_one({"x": None, "g": None})


def test_na_is_judged_again_when_a_level_arrives():
    model = learned([{"g": "US"}, {"g": "DE"}, {"g": "NA"}] * 30)
    assert model.predict_one({"g": "NA"}) != model.predict_one({"g": None})
    model.learn_one({"g": "Germany"}, 1)
    assert model.predict_one({"g": "NA"}) == model.predict_one({"g": None})


def test_each_key_has_its_own_limit_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "NAMED_LEVELS", 5)
    monkeypatch.setattr(records, "_CACHED_TEXTS", 10)
    rows = [{"a": f"a{i % 30}", "b": f"b{i // 100}"} for i in range(300)]
    model = learned(rows)
    fitted = sr.fit([x | {"y": i % 3} for i, x in enumerate(rows)], target="y", features=["a", "b"], reference=False)
    assert set(model.weights) == set(fitted.summary()["online"]["coef"])
    assert len(model.weights) == 5 + 3
    assert model.predict_one({"a": "a29"}) > model.predict_one({"a": "a27"})  # hashed, and learned
    assert len(model._encoder._text_slots) <= 10


def test_keys_past_the_limit_on_columns_share_a_table(monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 1)
    model = learned([{"a": "p", "b": text} for text in ["Low", "LOW", "high"] * 30])
    assert list(model._encoder.levels) == ["a"]
    assert set(model.weights) == {"a[p]", "b[Low]", "b[high]"}
    assert model.predict_one({"b": "HIGH"}) > model.predict_one({"b": "low"})


def test_predictions_and_refused_rows_add_no_level():
    model = learned([{"g": "red"}] * 5)
    model.predict_one({"g": "blue", "h": "new"})
    with pytest.raises(sr.StreamregError, match="give a number, text or None"):
        model.learn_one({"g": "green", "x": [1]}, 1)
    assert list(model.weights) == ["g[red]"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_goes_on_exactly_as_the_original(duplicate):
    rows = [{"x": i / 7, "g": ["US", "NA", f"G{i % 40}"][i % 3], f"word{i % 9}": 1} for i in range(200)]
    model = learned(rows[:50])
    twin = duplicate(model)
    assert learned(rows[50:], model).weights == learned(rows[50:], twin).weights


def test_a_bag_of_words_stays_sparse():
    model, random, score = LogisticSGDClassifier(), np.random.default_rng(0), metrics.Accuracy()
    for i in range(6000):
        x = {f"w{k}": 1 for k in random.integers(0, 5000, 8)} | {f"cue{i % 2}{random.integers(20)}": 1}
        score.update(bool(i % 2), model.predict_one(x))
        model.learn_one(x, bool(i % 2))
    assert score.get() > 0.95
    assert model._buffer.weights.width < 20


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
