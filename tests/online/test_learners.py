"""The scikit-learn conventions."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import regression

import streamreg as sr

X, y = regression(2000)


def test_scikit_learn_can_clone_pipe_and_score_them():
    assert clone(sr.RidgeSGD(l2=0.3)).get_params()["l2"] == 0.3
    assert cross_val_score(make_pipeline(StandardScaler(), sr.LMS()), X, y).min() > 0.4
    assert cross_val_score(sr.LogisticSGD(), X, np.where(y > 1.5, "b", "a"), scoring="roc_auc").min() > 0.75
    assert GridSearchCV(sr.RidgeSGD(), {"l2": [0.001, 100]}).fit(X, y).best_params_ == {"l2": 0.001}


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(X).add_prefix("x")
    learner, expected = sr.LMS().fit(frame, y), sr.LMS().fit(X, y).predict(X)
    for given in frame.iloc[:, ::-1], pl.from_pandas(frame), frame.astype("Float64"):
        np.testing.assert_allclose(learner.predict(given), expected, atol=1e-12)
    with pytest.raises(sr.StreamregError, match="no column 'x0'"):
        learner.predict(frame.rename(columns={"x0": "z"}))


@pytest.mark.parametrize("kind", [sr.LMS, sr.LogisticSGD])
@pytest.mark.parametrize(
    "bad",
    [(X[:9, :4], y[:9] > 0), (X[:9], y[:8] > 0), (X[0], y[:5] > 0), (X[:2], y[:2] > 0, [1, -1]), ([["a"] * 5], [True])],
)
def test_bad_input_leaves_the_state_untouched(kind, bad):
    learner = kind().partial_fit(X, y > 0)
    before = pickle.dumps(learner)
    with pytest.raises(sr.StreamregError):
        learner.partial_fit(*bad)
    assert pickle.dumps(learner) == before


@pytest.mark.parametrize("labels", [("a", "b"), (0, 1), (1, 2), (-1, 1), (False, True)])
@pytest.mark.parametrize("first", [0, 1])
def test_the_later_label_is_positive_whichever_comes_first(labels, first):
    index = (y > 1.5).astype(int)
    index[:10] = first
    whole, target = sr.LogisticSGD().fit(X, index), np.array(labels)[index]
    split = sr.LogisticSGD().partial_fit(X[:10], target[:10]).partial_fit(X[10:], target[10:])
    assert split.classes_.tolist() == list(labels)
    np.testing.assert_allclose(split.predict_proba(X), whole.predict_proba(X), atol=1e-9)
    with pytest.raises(sr.StreamregError, match="third class"):
        split.partial_fit(X[:1], ["c" if labels[0] == "a" else 7])


def test_a_pickled_learner_goes_on_alike():
    learner = sr.RidgeSGD(batch_size=7).partial_fit(X[:1000], y[:1000])
    copy = pickle.loads(pickle.dumps(learner))
    assert (copy.partial_fit(X[1000:], y[1000:]).coef_ == learner.partial_fit(X[1000:], y[1000:]).coef_).all()
    assert not hasattr(sr.LMS(), "coef_")
