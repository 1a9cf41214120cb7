"""The model file. `PYTHONPATH=tests python tests/model/test_file.py` adds missing fixtures.

Never replace one of a released format.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, assert_same, table

import streamreg as sr
from streamreg.model.file import FORMAT

MODELS = Path(__file__).parents[1] / "models"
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
        options = {"target": "y", "overlap": "learn"} | KINDS[path.stem.partition("-")[2]][1]
        assert sr.fit(rows[:50], out=tmp_path / "m", resume=True, **options).rows["read"] == len(rows) + 50


def test_each_kind_has_a_fixture():
    assert {path.stem.partition("-")[2] for path in MODELS.glob("*.model")} == set(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip_keeps_everything(kind, tmp_path):
    run = fitted(kind, out=tmp_path / "m")
    assert sr.load(tmp_path / "m").summary() == run.summary()


def document(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def keys(value, prefix=""):
    if isinstance(value, list):
        return set().union(*(keys(item, prefix) for item in value))
    if isinstance(value, dict):
        return {prefix} | set().union(*(keys(item, f"{prefix}/{key}") for key, item in value.items()))
    return {prefix}


@pytest.mark.parametrize("kind", KINDS)
def test_the_saved_keys_change_only_with_the_format(kind, tmp_path):
    """If this fails, raise FORMAT and add a migration. While FORMAT is unreleased, delete and remake its fixtures."""
    fitted(kind, out=tmp_path / "m")
    assert keys(document(tmp_path / "m")) == keys(document(MODELS / f"{FORMAT}-{kind}.model"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_saved_keys_are_documented(kind):
    page, saved = (ROOT / "docs" / "model-file.md").read_text(), document(MODELS / f"{FORMAT}-{kind}.model")
    outline = {path for path in keys(saved["checkpoint"]) if path.count("/") <= 2 and "/settings/" not in path}
    names = {path.rpartition("/")[2] for path in keys(saved["model"]) | outline} - {""}
    assert not {name for name in names if f"`{name}`" not in page}


@pytest.mark.parametrize("path", sorted(MODELS.glob("1-*.model")), ids=lambda path: path.stem)
def test_a_migrated_model_is_saved_whole(path, tmp_path):
    run, rows = sr.load(path), pd.read_csv(MODELS / "rows.csv")
    run.save(tmp_path / "m")
    assert document(tmp_path / "m")["streamreg_format"] == FORMAT
    assert sr.load(tmp_path / "m").summary() == run.summary()
    assert (sr.load(tmp_path / "m").predict(rows) == run.predict(rows)).all()


def numbers_in(path):
    """Each float in a model file."""
    with zipfile.ZipFile(path) as archive:
        found = set()
        json.loads(archive.read("model.json"), parse_float=lambda text: found.add(float(text)))
        for name in archive.namelist():
            if name.endswith(".npy"):
                found |= set(np.load(archive.open(name)).ravel().tolist())
    return found


@pytest.mark.parametrize("options", [{}, {"model": "huber"}, {"model": "logistic"}, {"lr": 0.01, "batch_size": 7}])
def test_a_finished_runs_file_holds_none_of_its_rows(options, tmp_path):
    values = np.random.default_rng(0).normal(size=(3000, 3))
    frame = pd.DataFrame(values, columns=["a", "b", "y"])
    frame = frame.assign(y=frame["y"] > 0) if options.get("model") == "logistic" else frame
    (path := tmp_path / "data.csv").write_text(frame.to_csv(index=False) + "secret,1,\n1,2,1\n")
    reports = sr.watch(path, "y", out=tmp_path / "stopped", on_error="skip", chunk_rows=100, **options)
    next(reports)
    reports.close()
    assert numbers_in(tmp_path / "stopped") & set(values.ravel().tolist())
    run = sr.fit(path, "y", out=tmp_path / "m", on_error="skip", **options)
    assert not numbers_in(tmp_path / "m") & set(values.ravel().tolist())
    assert b"secret" not in (tmp_path / "m").read_bytes()
    assert sr.load(tmp_path / "m").summary()["online"] == run.summary()["online"]


@given(st.floats(0, 1), st.booleans(), st.sampled_from([1, FORMAT]))
def test_damage_is_a_clear_error_or_harmless(tmp_path_factory, where, cut, version):
    good = MODELS / f"{version}-lms.model"
    data, path = bytearray(good.read_bytes()), tmp_path_factory.mktemp("damage") / "m"
    at = int(where * (len(data) - 1))
    data[at] ^= 0xFF
    path.write_bytes(data[:at] if cut else data)
    try:
        run = sr.load(path)
    except sr.StreamregError as error:
        assert "damaged" in str(error)
    else:  # the byte was a date in the archive, or the like
        assert_same(run, sr.load(good))


@pytest.mark.parametrize(
    ("version", "old", "new", "message"),
    [
        (1, '"streamreg_format":1', '"streamreg_format":99', "later version"),
        (1, '"class":"Tally"', '"class":"os.system"', "damaged"),
        (1, '"width":3', '"width":3000', "damaged"),
        (2, '"width":3', '"width":3000', "damaged"),
        (2, '"name":"linear"', '"name":"os.system"', "damaged"),
        (2, '"slots":[0,', '"slots":[99,', "damaged"),
    ],
)
def test_a_file_cannot_name_code_or_sizes_that_it_lacks(tmp_path, version, old, new, message):
    with zipfile.ZipFile(MODELS / f"{version}-lms.model") as good, zipfile.ZipFile(tmp_path / "m", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(old.encode(), new.encode()))
    with pytest.raises(sr.StreamregError, match=message):
        sr.load(tmp_path / "m")


def test_a_file_that_unpacks_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr("streamreg.core.limits.MODEL_BYTES", 1000)
    with pytest.raises(sr.StreamregError, match="more than the limit"):
        sr.load(MODELS / "1-lms.model")


if __name__ == "__main__":
    if not (MODELS / "rows.csv").exists():
        labels = table(80, classes=True)["y"]
        table(80).assign(label=labels, key=[f"k{i}" for i in range(80)]).to_csv(MODELS / "rows.csv", index=False)
    for kind in KINDS:
        if not (path := MODELS / f"{FORMAT}-{kind}.model").exists():
            run, rows = fitted(kind, out=path), pd.read_csv(MODELS / "rows.csv")[:20]
            kinds = ["reference"] + ["online"] * (run.online is not None)
            path.with_suffix(".json").write_text(json.dumps({w: run.predict(rows, weights=w).tolist() for w in kinds}))
