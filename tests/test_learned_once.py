"""A resumed run knows rows by their content, and harms no output."""

import subprocess

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
from support import assert_same, lines_in, started, table, wait_for

import streamreg as sr
from streamreg.engine.learned.sieve import Sieve

FRAME = table(900)


@pytest.fixture
def resume(tmp_path):
    return lambda source, **options: sr.fit(source, "y", out=tmp_path / "model", resume=True, **options)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "data").mkdir()
    return path


def coarse(rows, seed):
    return pd.DataFrame(np.random.default_rng(seed).integers(0, 2, (rows, 2)), columns=["x", "y"])


def test_a_dask_frame_whose_folder_grew(resume, folder):
    for name, start in ("b", 0), ("c", 300), ("a", 600):
        FRAME[start : start + 300].to_parquet(folder / f"{name}.parquet", index=False)
        run = resume(dd.read_parquet(sorted(map(str, folder.iterdir()))))
    assert_same(run, sr.fit(FRAME, "y"))


@pytest.mark.parametrize("name", ["all.parquet", "0.parquet", "all.csv"])
def test_compacted_files(resume, folder, name):
    FRAME[:300].to_parquet(folder / "0.parquet")
    FRAME[300:600].to_parquet(folder / "1.parquet")
    resume(folder)
    for path in folder.iterdir():
        path.unlink()
    FRAME.to_csv(folder / name, index=False) if "csv" in name else FRAME.to_parquet(folder / name)
    for _ in range(2):
        assert_same(resume(folder, chunk_rows=70), sr.fit(FRAME, "y"))


def test_rows_in_another_order(resume):
    resume(FRAME)
    assert resume(FRAME.sort_values("b")).rows["read"] == 900


@pytest.mark.parametrize("row", [0, 123, 599])
@pytest.mark.parametrize("frame", [FRAME.fillna({"y": 0}), coarse(900, 0)], ids=["fine", "coarse"])
def test_a_corrected_cell_needs_the_flag(resume, frame, row):
    resume(frame[:600])
    corrected = frame.assign(y=frame["y"].mask(frame.index == row, 1 - frame["y"]))
    with pytest.raises(sr.StreamregError, match="--overlap"):
        resume(corrected)
    assert_same(resume(corrected, overlap="skip"), sr.fit(frame, "y"))
    assert resume(corrected).rows["read"] == 900


@pytest.mark.parametrize(("overlap", "rows"), [("skip", 900), ("learn", 920)])
def test_a_window_that_moved_on(resume, overlap, rows):
    resume(FRAME[:600])
    with pytest.raises(sr.StreamregError, match="--overlap"):
        resume(FRAME[580:])
    assert resume(FRAME[580:], overlap=overlap).rows["read"] == rows


@pytest.mark.parametrize("panel", [False, True])
def test_new_rows_that_equal_old_ones_by_chance_are_learned(resume, panel):
    for day in range(8):
        frame = coarse(100, day)
        run = resume(frame.assign(x=np.sqrt(frame.index)) if panel else frame)
    assert run.rows["read"] == 800


def test_a_coarse_table_that_grows_by_a_row(resume):
    frame = coarse(60, 0)
    for rows in range(30, 61):
        assert resume(frame[:rows]).rows["read"] == rows


def test_a_renamed_object(resume):
    store = fsspec.filesystem("memory")
    store.pipe("/renamed/a.parquet", FRAME.to_parquet())
    resume("memory://renamed")
    store.mv("/renamed/a.parquet", "/renamed/b.parquet")
    assert resume("memory://renamed").rows["read"] == 900
    store.rm("/renamed", recursive=True)


def test_a_half_line_waits(resume, folder):
    text, path = FRAME.to_csv(index=False), folder / "a.csv"
    path.write_text(text[: text.index("\n", 20_000) - 3])
    resume(path)
    path.write_text(text.rstrip())
    assert resume(path).rows["read"] == 899
    assert_same(resume(path), sr.fit(FRAME, "y"))


def test_a_half_line_that_was_learned_does_not_block_the_file(resume, folder, tmp_path):
    text, path = FRAME.to_csv(index=False), folder / "a.csv"
    path.write_text(text[: text.index("\n", 20_000) - 3])
    sr.fit(path, "y", out=tmp_path / "model")
    path.write_text(text)
    assert resume(path).rows["used"] == sr.fit(FRAME, "y").rows["used"]


@pytest.mark.parametrize("output", ["predictions", "log"])
def test_unrelated_outputs_are_kept(resume, tmp_path, output):
    (path := tmp_path / "mine.csv").write_text("mine\n")
    with pytest.raises(sr.StreamregError, match="--overwrite"):
        resume(FRAME, **{output: path})
    assert path.read_text() == "mine\n"


def test_served_predictions_outlive_kills(tmp_path):
    served = tmp_path / "p.csv"
    flags = ["--target", "y", "--out", tmp_path / "model", "--resume", "--predictions", served]
    before = ""
    for number, is_killed in enumerate([True, False, True, False], 1):
        with started("fit", "-", *flags, stdin=subprocess.PIPE) as process:
            process.stdin.write(table(50, number, gaps=False).to_csv(index=False))
            process.stdin.flush()
            if is_killed:
                wait_for(lambda rows=50 * number: lines_in(served) > rows)
            else:
                process.communicate(timeout=120)
        assert served.read_text().startswith(before)
        assert lines_in(served) == 50 * number + 1
        before = served.read_text()


def machines(day, faults=(), rows=200):
    numbers = np.arange(rows)
    return pd.DataFrame({"date": f"2024-01-{day + 1:02d}", "x": numbers * 3.5, "y": np.isin(numbers, faults) * 1.0})


DAYS = {
    "quiet": machines,
    "one fault": lambda day: machines(day, [7] if day in (0, 3) else [], 24),
    "rare faults": lambda day: machines(day, [day + 20, day + 90]),
    "same counts": lambda day: machines(day, rows=12).assign(y=np.arange(12) // 3),
    "one row": lambda day: machines(day, rows=1),
}


@pytest.mark.parametrize("kind", DAYS)
def test_daily_files_of_the_same_cases_are_new(resume, folder, kind):
    for day in range(4):
        (frame := DAYS[kind](day)).to_csv(folder / f"{day}.csv", index=False)
        assert resume(folder, features=["x"]).rows["read"] == len(frame) * (day + 1)


def test_daily_tables_with_a_rare_target_are_new(resume):
    for day in range(4):
        assert resume(DAYS["rare faults"](day), features=["x"]).rows["read"] == 200 * (day + 1)


def test_a_table_that_grows_by_quiet_days(resume):
    for days in range(1, 5):
        assert resume(pd.concat(map(machines, range(days))), features=["x"]).rows["read"] == 200 * days


@pytest.mark.parametrize("names", [(None, None), ("a.csv", "a.csv"), ("a.csv", "b.csv")])
def test_a_quiet_day_in_place_of_another_needs_the_flag(resume, folder, names):
    def source(day):
        if names[day] is None:
            return machines(day)
        machines(day).to_csv(folder / names[day], index=False)
        return folder / names[day]

    resume(source(0), features=["x"])
    with pytest.raises(sr.StreamregError, match="--overlap"):
        resume(source(1), features=["x"])
    assert resume(source(1), features=["x"], overlap="learn").rows["read"] == 400


@pytest.mark.parametrize(("overlap", "rows"), [(None, 900), ("learn", 1800)])
def test_a_copy_beside_its_file(resume, folder, overlap, rows):
    FRAME.to_parquet(folder / "a.parquet")
    resume(folder)
    FRAME.to_csv(folder / "b.csv", index=False)
    assert resume(folder, overlap=overlap).rows["read"] == rows


@pytest.mark.parametrize(("overlap", "rows"), [("skip", 300), ("learn", 600)])
def test_a_dask_frame_that_was_learned_without_a_ledger(resume, monkeypatch, overlap, rows):
    first, second, grown = (dd.from_pandas(part, 1) for part in (FRAME[:300], FRAME[300:600], FRAME[300:]))
    with monkeypatch.context() as patch:
        patch.setattr("streamreg.engine.learned.sieve.TABLE_KEYS", ())
        patch.setattr(Sieve, "commit", lambda _: None)
        resume(first)
    assert resume(first).rows["read"] == 300
    with pytest.raises(sr.StreamregError, match="--overlap"):
        resume(second)
    assert resume(second, overlap=overlap).rows["read"] == rows
    assert resume(grown).rows["read"] == rows + 300


def test_targets_that_moved_to_other_rows_are_new(resume):
    for day in range(2):
        ranks = np.random.default_rng(day).permutation(200)
        assert resume(machines(day).assign(y=ranks), features=["x"]).rows["read"] == 200 * (day + 1)
