"""The model file. `python tests/test_store.py` adds fixtures that are missing; never replace a released one."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, table

import streamreg as sr

MODELS = Path(__file__).parent / "models"
KINDS = {
    "lms": (sr.fit, {"id": "key", "drop": ["label"]}),
    "ridge": (sr.fit, {"model": "ridge", "lr": 0.01, "batch_size": 7, "l1": 0.01, "half_life": 50, "drop": ["label"]}),
    "huber": (sr.fit, {"model": "huber", "drop": ["label"]}),
    "logistic": (sr.fit, {"target": "label", "drop": ["y"]}),
    "solved": (sr.solve, {"formula": "y ~ bs(a, df=4) + rbf(b, features=3) + kind * flag", "l2": "cv"}),
    "solved-logistic": (sr.solve, {"target": "label", "drop": ["y"]}),
}


def fitted(kind, **more):
    command, options = KINDS[kind]
    return command(pd.read_csv(MODELS / "rows.csv"), **{"target": "y"} | options | more)


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.model")), ids=lambda path: path.stem)
def test_saved_models_open_predict_the_same_and_go_on(path, tmp_path):
    run, rows, known = (
        sr.load(path),
        pd.read_csv(MODELS / "rows.csv"),
        json.loads(path.with_suffix(".json").read_text()),
    )
    for weights, predictions in known.items():
        np.testing.assert_allclose(run.predict(rows[:20], weights=weights), predictions, rtol=1e-12)
    assert "used" in run.html()
    if run.online is not None:
        run.save(tmp_path / "m")
        options = {"target": "y"} | KINDS[path.stem.partition("-")[2]][1]
        assert sr.fit(rows[:50], out=tmp_path / "m", resume=True, **options).rows["read"] == len(rows) + 50


def test_each_kind_has_a_fixture():
    assert {path.stem.partition("-")[2] for path in MODELS.glob("*.model")} == set(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip_keeps_everything(kind, tmp_path):
    run = fitted(kind, out=tmp_path / "m")
    assert sr.load(tmp_path / "m").summary() == run.summary()


@given(st.floats(0, 1), st.booleans())
def test_damage_is_a_clear_error_or_harmless(tmp_path_factory, where, cut):
    data, path = bytearray((MODELS / "1-lms.model").read_bytes()), tmp_path_factory.mktemp("damage") / "m"
    at = int(where * (len(data) - 1))
    data[at] ^= 0xFF
    path.write_bytes(data[:at] if cut else data)
    try:
        run = sr.load(path)
    except sr.StreamregError as error:
        assert "damaged" in str(error)
    else:  # the byte was a date in the archive, or the like
        assert_same(run, sr.load(MODELS / "1-lms.model"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"streamreg_format":1', '"streamreg_format":99', "later version"),
        ('"class":"Tally"', '"class":"os.system"', "damaged"),
        ('"width":3', '"width":3000', "damaged"),
    ],
)
def test_a_file_cannot_name_code_or_sizes_that_it_lacks(tmp_path, old, new, message):
    with zipfile.ZipFile(MODELS / "1-lms.model") as good, zipfile.ZipFile(tmp_path / "m", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(sr.StreamregError, match=message):
        sr.load(tmp_path / "m")


def test_a_file_that_unpacks_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr("streamreg.core.limits.MODEL_BYTES", 1000)
    with pytest.raises(sr.StreamregError, match="more than the limit"):
        sr.load(MODELS / "1-lms.model")


if __name__ == "__main__":
    from streamreg.model.file import FORMAT

    if not (MODELS / "rows.csv").exists():
        labels = table(80, classes=True)["y"]
        table(80).assign(label=labels, key=[f"k{i}" for i in range(80)]).to_csv(MODELS / "rows.csv", index=False)
    for kind in KINDS:
        if not (path := MODELS / f"{FORMAT}-{kind}.model").exists():
            run, rows = fitted(kind, out=path), pd.read_csv(MODELS / "rows.csv")[:20]
            kinds = ["reference"] + ["online"] * (run.online is not None)
            path.with_suffix(".json").write_text(json.dumps({w: run.predict(rows, weights=w).tolist() for w in kinds}))
