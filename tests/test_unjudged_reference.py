import numpy as np
import pandas as pd
import pytest

import streamreg as sr


@pytest.mark.parametrize("model", ["logistic", "poisson"])
def test_a_reference_too_wide_to_fit_along_the_way_has_no_loss_on_later_rows(model):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": random.integers(5000, size=8000).astype(str), "y": random.integers(2, size=8000)})
    run = sr.fit(frame, "y", categorical=["g"], model=model, l2=1)
    figures = run._state.online.holdout.figures(len(frame))
    assert np.isfinite(figures["online"])
    assert np.isnan(figures["reference"])
