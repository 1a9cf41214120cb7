"""A column with many levels is absorbed, and the answers stay those of the whole design."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import streamreg as sr
from streamreg.core import limits
from streamreg.core.block import Block, Layout
from streamreg.core.sparse import SparseRows
from streamreg.core.terms import Term, dense_terms
from streamreg.engine.checkpoint.exact import read_moments, write_moments
from streamreg.exact import absorption, solvers
from streamreg.exact.accumulator import Accumulator, TooManyTerms
from streamreg.exact.system import System

ROWS, LARGE, SMALL = 1500, 60, 25
LAYOUT = Layout(LARGE + SMALL + 1, [0, LARGE])
TERMS = [
    *dense_terms(["x", "gappy", "trait"]),
    *(Term(f"a[{k}]", "slot", k, "a", k == 1, 0) for k in range(LARGE)),
    *(Term(f"b[{k}]", "slot", LARGE + k, "b", k == 1, 1) for k in range(SMALL)),
    Term("rare", "slot", LARGE + SMALL, "rare", is_sparse=True),
]


def rows(singular=False):
    """The smaller column has all its levels before the larger has a second, and the sizes of the values grow."""
    random = np.random.default_rng(0)
    a, b = random.integers(LARGE, size=ROWS), random.integers(SMALL, size=ROWS)
    a[:300] = 1
    x, gappy, trait = random.normal(size=(3, ROWS)) * np.linspace(1, 9, ROWS)
    y = x + gappy + np.sin(a) + np.cos(b) + random.normal(size=ROWS)
    gappy[random.random(ROWS) < 0.1] = np.nan
    having = np.arange(0, ROWS, 7)
    sparse = SparseRows.of(ROWS, having, np.full(len(having), LARGE + SMALL, np.int32), random.normal(size=len(having)))
    weights = random.uniform(0.5, 2, ROWS) * np.linspace(1, 40, ROWS)
    dense = [x + 1e4, gappy + 50, a % 5 * 1.0 if singular else trait]
    return Block(dense, np.array([a, LARGE + b], np.int32), y, weights, LAYOUT, sparse)


def summed(block, few_levels, intercept=True, step=100):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(absorption, "FEW_LEVELS", few_levels)
        moments = Accumulator(intercept)
        for start in range(0, len(block), step):
            moments.add(block.take(slice(start, start + step)))
    return moments.named(TERMS)


def assert_same(found, expected, block):
    assert (found.rank, list(found.coef)) == (expected.rank, list(expected.coef))
    assert sorted(found.collinear) == sorted(expected.collinear)
    for name in "intercept", "coef", "loss", "r2", "sigma2", "stderr", "intercept_stderr":
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-8, abs=1e-10, nan_ok=True), name
    np.testing.assert_allclose(found.linear.unseen, expected.linear.unseen, atol=1e-8)
    if expected.covariance_root is not None:
        strangers = replace(block, slots=np.where(np.arange(ROWS) % 3, block.slots, -1).astype(np.int32))
        np.testing.assert_allclose(found.variance(strangers), expected.variance(strangers), rtol=1e-7)
        np.testing.assert_allclose(found.covariance(), expected.covariance(), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("singular", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("penalties", [(0, 0), (0, 0.01), (0.02, 0)])
def test_equals_the_whole_matrix(singular, intercept, penalties):
    block = rows(singular)
    absorbed, whole = summed(block, 10, intercept), summed(block, 1000, intercept)
    assert (absorbed.absorbed, whole.absorbed) == (LARGE, 0)
    assert_same(solvers.solve(absorbed, *penalties), solvers.solve(whole, *penalties), block)


@pytest.mark.parametrize("singular", [False, True])
@pytest.mark.parametrize("few_for_meat", [10, 1000])
def test_robust_errors(singular, few_for_meat):
    block = rows(singular)
    meat = summed(block.retarget(block.target, (block.weights * block.target) ** 2), few_for_meat)
    assert_same(solvers.robust(summed(block, 10), meat), solvers.robust(summed(block, 1000), meat), block)


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_path(intercept):
    absorbed, whole = (System(summed(rows(), few, intercept), True) for few in (10, 1000))
    np.testing.assert_allclose(solvers.l2_grid(absorbed, 5), solvers.l2_grid(whole, 5))
    l2s = [10, 0.1, 1e-3]
    for l2, weights in zip(l2s, absorbed.descend([0] * 3, l2s), strict=True):
        expected = whole.linear(whole.eliminate(l2).weights)
        np.testing.assert_allclose(absorbed.linear(weights).margins(rows()), expected.margins(rows()), atol=1e-6)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_parts_add_up_in_any_order(order, monkeypatch):
    block = rows()
    parts = [summed(block.take(slice(*ends)), few) for *ends, few in [(0, 300, 10), (300, 700, 1000), (700, ROWS, 10)]]
    monkeypatch.setattr(absorption, "FEW_LEVELS", 10)
    total = parts[order[0]].copy()
    for k in order[1:]:
        total = read_moments(write_moments(pickle.loads(pickle.dumps(total))))
        total.absorb(parts[k], np.arange(3))
    assert total.absorbed == LARGE
    assert_same(solvers.solve(total.named(TERMS)), solvers.solve(summed(block, 1000)), block)


def test_late_columns_and_fading():
    block = rows()
    early = block.take(slice(0, 900))
    early = replace(early, dense=early.dense[:2], slots=early.slots[:1], layout=Layout(LAYOUT.slot_count, [0]))
    solutions = []
    for few in 10, 1000:
        moments = summed(early, few)
        moments.discount(0.5)
        moments.negate_target()
        moments.add(block.take(slice(900, None)))
        solutions.append(solvers.solve(moments))
    assert_same(*solutions, block)


def test_a_design_past_the_limit_changes_nothing(monkeypatch):
    block = rows()
    moments = summed(block.take(slice(0, 300)), 10)
    before = solvers.solve(moments).coef
    monkeypatch.setattr(absorption, "FEW_LEVELS", 10)
    monkeypatch.setattr(limits, "LEVEL_SUMS", 1000)
    with pytest.raises(TooManyTerms, match="1,000 levels times other terms"):
        moments.add(block)
    assert solvers.solve(moments).coef == before


def panel(count, levels):
    random = np.random.default_rng(1)
    ids, x = np.arange(count) % levels, random.normal(size=count)
    margins = x / 2 + np.sin(ids) / 2
    columns = {"id": [f"u{k:05}" for k in ids], "year": random.choice(list("abc"), count), "x": x}
    outcomes = {"y": margins + random.normal(size=count), "won": 1 * (random.logistic(size=count) < margins)}
    return pd.DataFrame(columns | outcomes)


@pytest.mark.parametrize("kind", ["classical", "HC1", "logistic"])
def test_equals_statsmodels(kind):
    frame = panel(9000, 270)
    if kind == "logistic":
        expected = smf.logit("won ~ x + id + year", frame).fit(disp=0)
        found = sr.solve(frame, "won", features=["x", "id", "year"], model="logistic")
    else:
        expected = smf.ols("y ~ x + id + year", frame).fit(cov_type="HC1" if kind == "HC1" else "nonrobust")
        found = sr.solve(frame, "y", features=["x", "id", "year"], robust_errors=kind == "HC1")
    table = found.reference.table()
    names = [name.replace("[", "[T.").replace("(intercept)", "Intercept") for name in table.index]
    np.testing.assert_allclose(table["coef"], expected.params[names], atol=1e-7)
    np.testing.assert_allclose(table["stderr"], expected.bse[names], rtol=1e-5)


def test_more_levels_than_terms(tmp_path):
    frame = panel(15_000, 5000)
    sr.solve(frame, "y", features=["x", "id"]).save(tmp_path / "m")
    found = sr.load(tmp_path / "m").reference
    within = frame[["x", "y"]] - frame.groupby("id")[["x", "y"]].transform("mean")
    assert found.rank == 5001
    assert found.coef["x"] == pytest.approx(within.x @ within.y / (within.x @ within.x), rel=1e-12)
    with pytest.raises(sr.StreamregError, match=r"--l1.*'id'"):
        sr.solve(frame, "y", features=["x", "id"], l1=0.1)
    learned = sr.fit(frame, "y", features=["x", "id"], l1=0.1)
    assert learned.reference is None
    assert "(--l1) takes at most 4,096 terms, and column 'id'" in learned.summary()["notes"][0]


def test_an_offset_costs_no_digits():
    frame = panel(3000, 300)
    frame["x"] = (frame["x"] * 1024).round()
    slopes = [sr.solve(frame.assign(x=frame.x + shift), "y", features=["x", "id"]).reference for shift in (0, 2.0**45)]
    assert slopes[1].coef["x"] == pytest.approx(slopes[0].coef["x"], rel=1e-8)
    assert slopes[1].stderr["x"] == pytest.approx(slopes[0].stderr["x"], rel=1e-8)


def test_levels_of_format_1_stay_beside_the_absorbed_ones(monkeypatch):
    block = rows()
    saved = write_moments(summed(block.take(slice(0, 320)), 1000))
    moments = read_moments({k: v for k, v in saved.items() if k not in ("slot_columns", "absorbed_column")})
    monkeypatch.setattr(absorption, "FEW_LEVELS", 10)
    moments.add(block.take(slice(320, None)))
    assert 0 < moments.absorbed < LARGE
    assert_same(solvers.solve(moments.named(TERMS)), solvers.solve(summed(block, 1000)), block)


@pytest.mark.parametrize(
    "options",
    [{"half_life": 5000}, {"l2": 0.01}, {"model": "huber"}, {"model": "logistic"}, {"model": "logistic", "l2": 0.01}],
    ids=str,
)
def test_the_reference_of_fit_equals_that_of_the_whole_matrix(options, monkeypatch, tmp_path):
    frame, target = panel(20_000, 40), "won" if options.get("model") == "logistic" else "y"

    def fitted(name):
        for part in frame[:3000], frame[3000:]:
            run = sr.fit(part, target, features=["x", "id", "year"], out=tmp_path / name, resume=True, **options)
        return run.reference

    expected = fitted("whole")
    monkeypatch.setattr(absorption, "FEW_LEVELS", 10)
    found = fitted("absorbed")
    assert found.coef == pytest.approx(expected.coef, abs=1e-8)
    assert found.stderr == pytest.approx(expected.stderr, rel=1e-7, nan_ok=True)
