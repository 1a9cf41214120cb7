"""The estimators under scikit-learn's own checks and routers, and away from their run."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from support import regression

import streamreg as sr

X, y = regression(300)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(y))
ONE_PASS = {
    f"check_sample_weight_equivalence_on_{form}_data": "it shuffles the rows, and one pass depends on their order"
    for form in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [sr.LMS, sr.RidgeSGD, sr.HuberSGD, sr.LogisticSGD])
def test_check_estimator(kind):
    check_estimator(kind(), expected_failed_checks=ONE_PASS)


@pytest.mark.parametrize(("kind", "target"), [(sr.LMS, y), (sr.LogisticSGD, y > 1.5)])
def test_weights_are_routed(kind, target):
    expected = kind().fit(X, target, WEIGHTS)
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            make_pipeline(kind()).fit(X, target, sample_weight=WEIGHTS)
        learner = clone(kind().set_fit_request(sample_weight="w").set_score_request(sample_weight="w"))
        search = GridSearchCV(learner, {}, cv=2).fit(X, target, w=WEIGHTS)
        everything = [(np.arange(len(y)),) * 2]
        scores = cross_validate(learner, X, target, cv=everything, params={"w": WEIGHTS})["test_score"]
    assert (search.best_estimator_.coef_ == expected.coef_).all()
    assert scores == pytest.approx([expected.score(X, target, WEIGHTS)])


def test_scikit_learn_stays_optional():
    program = "import sys, streamreg as sr; assert not hasattr(sr.LMS(), 'coef_'); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_error_of_an_unfitted_learner_can_leave_a_worker():
    with pytest.raises(NotFittedError) as raised:
        sr.LMS().predict(X)
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), sr.StreamregError)


def test_a_narrow_sparse_matrix_is_learned_as_its_dense_form():
    assert (sr.LMS().fit(sparse.csr_array(X), y).coef_ == sr.LMS().fit(X, y).coef_).all()


def test_a_nullable_target_may_have_gaps():
    target = pd.Series(y, dtype="Float64").mask(y > 2)
    assert (sr.LMS().fit(X, target).coef_ == sr.LMS().fit(X, np.where(y > 2, np.nan, y)).coef_).all()


@pytest.mark.parametrize("options", [{}, {"l2": 0.01}, {"lr": 0.01}, {"model": "logistic"}])
def test_a_pickled_learner_keeps_its_runs_levels(options):
    frame = pd.DataFrame({"x": X[:, 0], "g": np.resize(["a", "b", "c"], len(y))})
    frame["y"] = (y + 3 * (frame.g == "b") > 2).astype(int)
    run = sr.fit(frame, formula="y ~ g + poly(x, 2)", **options)
    learner = pickle.loads(pickle.dumps(run.online))
    new = pd.DataFrame({"g": ["c", "b", "new", None], "x": [0.0, 1.0, 2.0, 3.0]})
    found = learner.predict_proba(new)[:, 1] if "model" in options else learner.predict(new)
    np.testing.assert_allclose(found, run.predict(new, weights="online"))
    assert (learner.coef_ == run.online.coef_).all()
