"""Overlapping exports, half lines, compacted tables and added codes, none of which may spoil a resumed run."""

import numpy as np
import pandas as pd
import pytest

import streamreg as sr

KINDS = ["fine", "rare", "coarse"]


def rows(kind, count, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    columns = {
        "fine": (x, x + random.normal(size=count)),
        "rare": (x, random.random(count) < 0.01),
        "coarse": (random.integers(0, 3, count), random.integers(0, 2, count)),
        "coarse and rare": (random.integers(0, 3, count), random.random(count) < 0.02),
        "some repeats": (random.integers(0, 2000, count), random.random(count) < 0.02),
        "panel": (np.sqrt(np.arange(count)), random.random(count) < 0.03),
        "even panel": (np.sqrt(np.arange(count)), random.random(count) < 0.2),
        "hours": (np.arange(count) % 24, random.random(count) < 0.5),
    }[kind]
    return pd.DataFrame(dict(zip("xy", columns, strict=True))).astype(float).round(6)


def assert_fit_of(run, frame):
    assert run.rows["read"] == len(frame)
    assert run.reference.coef == pytest.approx(sr.fit(frame, "y", model="lms").reference.coef)


@pytest.fixture
def fit(tmp_path):
    return lambda source, resume=True, **more: sr.fit(
        source, "y", model="lms", out=tmp_path / "model", resume=resume, **more
    )


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "data").mkdir()
    return path


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("files", [1, 10])
def test_an_overlapping_export_beside_its_files(fit, folder, kind, files):
    frame = rows(kind, 3600)
    for start in range(0, 3000, 3000 // files):
        frame[start : start + 3000 // files].to_csv(folder / f"{start}.csv", index=False)
    fit(folder)
    for end in 3300, 3600:
        frame[end - 1000 : end].to_csv(folder / f"{end}.csv", index=False)
        with pytest.raises(sr.StreamregError, match="--overlap"):
            fit(folder)
        assert_fit_of(fit(folder, overlap="skip"), frame[:end])


@pytest.mark.parametrize("kind", [*KINDS, "coarse and rare", "some repeats", "panel", "even panel", "hours"])
@pytest.mark.parametrize("count", [10, 48, 1200])
def test_daily_files_never_stop(fit, folder, kind, count):
    for day in range(12):
        rows(kind, count, day).to_csv(folder / f"{day}.csv", index=False)
        assert fit(folder).rows["read"] == count * (day + 1)


@pytest.mark.parametrize("kind", [*KINDS, "coarse and rare", "panel", "hours"])
def test_daily_tables_never_stop(fit, kind):
    for day in range(12):
        assert fit(rows(kind, 300, day).assign(day=day), features=["x"]).rows["read"] == 300 * (day + 1)


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("ones", [[], [77], [5, 77, 301]])
def test_a_changed_first_row_with_a_steady_target(fit, column, ones):
    frame = rows("fine", 500).assign(y=np.isin(np.arange(500), ones) * 1.0)
    fit(frame)
    frame.loc[0, column] = 1.0
    with pytest.raises(sr.StreamregError, match="--overlap"):
        fit(frame)
    assert fit(frame, overlap="skip").rows["read"] == 500


@pytest.mark.parametrize("sign", ["open", "short", "none"])
def test_a_half_line_in_a_first_run(fit, folder, sign):
    frame, path = rows("fine", 200), folder / "a.csv"
    text = frame.to_csv(index=False)
    cut = text.index("\n", 2000) + (4 if sign == "short" else -4)
    with path.open("w") as writer:
        writer.write(text[:cut])
        writer.flush() if sign == "open" else writer.close()
        first = fit(path, resume=False, on_error="skip")
    assert first.rows["read"] == text[:cut].count("\n") - (sign != "none")
    path.write_text(text)
    assert_fit_of(fit(path), frame)


def test_a_half_line_that_cannot_be_mended_needs_the_flag(fit, folder):
    (folder / "a.csv").write_text("x,y\n1,2\n2,5\n3,1")
    assert fit(folder, resume=False).rows["used"] == 3
    (folder / "a.csv").write_text("x,y\n1,2\n2,5\n3,10\n4,7\n")
    (folder / "b.csv").write_text("x,y\n5,9\n")
    with pytest.raises(sr.StreamregError, match=r"line 4.*--overlap skip"):
        fit(folder)
    assert fit(folder, overlap="skip").rows["used"] == 5


@pytest.mark.parametrize("kind", ["fine", "coarse"])
@pytest.mark.parametrize("how", ["compact", "z-order", "partitions", "vacuum"])
def test_a_compacted_delta_table(fit, folder, kind, how):
    delta = pytest.importorskip("deltalake")
    frame = rows(kind, 1400).assign(part=np.tile(["a b", "c%"], 700))
    for day in range(7):
        partitions = ["part"] if how == "partitions" else None
        delta.write_deltalake(folder, frame[200 * day : 200 * (day + 1)], mode="append", partition_by=partitions)
        if day in (2, 3, 4):
            optimize = delta.DeltaTable(folder).optimize
            optimize.z_order(["x"]) if how == "z-order" else optimize.compact()
        if how == "vacuum":
            delta.DeltaTable(folder).vacuum(0, dry_run=False, enforce_retention_duration=False)
        if day != 3:
            assert_fit_of(fit(folder), frame[: 200 * (day + 1)])
    delta.DeltaTable(folder).optimize.compact()
    assert_fit_of(fit(folder), frame)


@pytest.mark.parametrize("column", ["x", "y"])
def test_the_advised_na_can_be_added(fit, folder, column):
    frame = rows("fine", 400)
    frame[:200].to_csv(folder / "a.csv", index=False)
    fit(folder)
    frame.loc[300, column] = np.nan
    frame[200:].to_csv(folder / "b.csv", index=False, na_rep="-9999")
    with pytest.raises(sr.StreamregError, match="--na=-9999"):
        fit(folder)
    with pytest.raises(sr.StreamregError, match="another --na"):
        fit(folder, na=["0"])
    for _ in range(2):
        assert_fit_of(fit(folder, na=["-9999"]), frame)
    with pytest.raises(sr.StreamregError, match="another --na"):
        fit(folder, na=[])
