"""The one-pass softmax reference, against the optimum that scikit-learn finds."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from streamreg.core.block import Block, Layout
from streamreg.core.classwise import Classes
from streamreg.core.terms import dense_terms
from streamreg.engine.checkpoint import softmax as saving
from streamreg.exact.accumulator import Accumulator
from streamreg.exact.reference import Reference
from streamreg.exact.softmax import expansion, reference
from streamreg.families import LOGISTIC, softmax

TERMS = dense_terms(list("abc"))
ROWS = 12_000


def classes():
    return Classes(list("wxyz"), [0, 1, 2, 3])


def rows(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 3))
    margins = x @ rng.normal(size=(3, 4)) * 1.5
    return x * [1e-3, 1, 1e4] + [0, 1e6, 0], (margins + rng.gumbel(size=margins.shape)).argmax(axis=1) * 1.0


def block(x, y):
    return Block(list(np.array(x.T, order="C")), np.empty((0, len(y)), np.int32), y, layout=Layout())


def fresh():
    return reference.SoftmaxReference(0.0, 0.0, None, Accumulator(full=False), classes)


def excess(solution, x, y):
    """Its loss over the optimum's."""
    scaled = np.nan_to_num((x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0))
    scaled = np.c_[scaled, np.isnan(x)]
    best = LogisticRegression(C=1e6, tol=1e-8).fit(scaled, y).predict_proba(scaled).T
    own = softmax.probabilities(solution.linear.margins(block(x, y)))
    return softmax.row_scores(y, own)[0].mean() / softmax.row_scores(y, best)[0].mean()


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(reference, "_BLOCK_ROWS", 2000)


@pytest.mark.parametrize("hessian_size", [0, 1000])
def test_one_pass_is_near_the_optimum_whatever_the_chunks(hessian_size, monkeypatch):
    monkeypatch.setattr(expansion, "HESSIAN_SIZE", hessian_size)
    x, y = rows()
    x[7000::9, 1] = np.nan
    whole, parts = fresh(), fresh()
    whole.add(block(x, y))
    for start in range(0, ROWS, 1700):
        parts.add(block(x[start : start + 1700], y[start : start + 1700]))
        parts.solution(TERMS, None)
        parts = saving.read_reference(saving.write_reference(parts), None, classes)
    solution = whole.finish(TERMS, None)
    assert excess(solution, x, y) < 1.003 and not solution.unreliable
    assert parts.finish(TERMS, None).coef == pytest.approx(solution.coef)


def test_a_late_column():
    x, y = rows()
    x[:5000, 2] = np.nan
    fit = fresh()
    fit.add(block(x[:5000, :2], y[:5000]))
    fit.add(block(x[5000:], y[5000:]))
    assert excess(fit.finish(TERMS, None), x, y) < 1.005


@pytest.mark.parametrize("first_row", [5000, ROWS - 3])
def test_a_late_class(first_row):
    x, y = rows()
    y[:first_row][y[:first_row] == 3] = 2
    x, y = np.vstack([x, x[:1]]), np.append(y, 3.0)
    fit = fresh()
    fit.add(block(x, y))
    solution = fit.finish(TERMS, None)
    assert excess(solution, x, y) < 1.01 and not solution.unreliable


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("has_ended", [False, True])
def test_going_on_from_a_logistic_reference(positive, has_ended):
    x, y = rows()
    x, y = np.tile(x, (2, 1)), np.append(y % 2, np.where(np.arange(ROWS) % 50, y % 2, 2 + y % 2))
    binary = Reference.start(LOGISTIC, 0.0, 0.0, True, True, None)
    binary.add(block(x[:ROWS], (y[:ROWS] == positive) * 1.0))
    binary.finish(TERMS, None)
    if has_ended:
        binary.forget_rows()
    fit = reference.SoftmaxReference.after(binary, positive, classes)
    fit.add(block(x[ROWS:], y[ROWS:]))
    assert excess(fit.finish(TERMS, None), x, y) < 1.02


def test_rows_sorted_by_class_take_further_passes():
    x, y = rows()
    x, y = x[y.argsort(kind="stable")], np.sort(y)
    fit = fresh()
    fit.add(block(x, y))
    solution = fit.finish(TERMS, None)
    assert fit.needs_passes and (solution.unreliable or excess(solution, x, y) < 1.02)
    assert excess(fit.refine(TERMS, None, lambda reweigh: reweigh(block(x, y))), x, y) < 1.0005
