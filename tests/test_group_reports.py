"""What a run with `--by` tells of its groups."""

import numpy as np
import pandas as pd
import pytest

import streamreg as sr


def fleet(names, each):
    random, group = np.random.default_rng(0), np.repeat(np.arange(len(names)), each)
    x, noise = random.normal(size=(2, len(group)))
    return pd.DataFrame({"g": np.take(names, group), "x": x, "y": 5 * group + (group - 3) * x + 0.1 * noise})


def test_groups_that_come_late_do_not_count_against_the_exact_fits():
    run = sr.fit(fleet([f"s{k}" for k in range(9)], 700), "y", by="g")
    assert run.summary()["ahead"]["reference"] == pytest.approx(0.1**2, rel=0.3)
    assert "consider --weights online" not in run.html()


@pytest.mark.parametrize("make", [sr.fit, sr.solve])
def test_the_page_lists_the_groups_as_text(make):
    page = make(fleet(["<b>north</b>", "south"], 50), "y", by="g").html()
    assert "<td>&lt;b&gt;north&lt;/b&gt;</td>" in page and "<td>south</td>" in page and "<b>north" not in page
    assert "Coefficients, of the pooled model" in page


@pytest.mark.parametrize(
    "weights, options", [("online", {}), ("online", {"model": "huber"}), ("reference", {"l1": 1e-3})]
)
def test_each_group_has_intervals_of_its_own_width(tmp_path, weights, options):
    rows = fleet(list("abcd"), 1500).sample(frac=1, random_state=0)
    rows["y"] *= np.where(rows.g == "b", 30, 1)
    sr.fit(rows, "y", by="g", out=tmp_path / "m", **options)
    run = sr.load(tmp_path / "m")
    bounds = run.predict(rows, interval=0.9, weights=weights).set_axis(rows.index)
    assert rows.y.between(bounds.lower, bounds.upper).groupby(rows.g).mean().between(0.84, 0.96).all()
    with pytest.warns(UserWarning, match="no group"):
        bounds = run.predict(rows.assign(g="new"), interval=0.9, weights=weights).set_axis(rows.index)
    assert rows.y.between(bounds.lower, bounds.upper).mean() > 0.75
