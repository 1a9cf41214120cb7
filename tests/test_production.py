"""From history to production: `lag` and `trailing` with `--init`, `--id`, a kill, and mistaken times."""

import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import streamreg as sr

FORMULA = "y ~ x + lag(y, '24h') + trailing(y, '2d')"


def demand(hours=400, groups=1):
    rng, steps = np.random.default_rng(0), np.repeat(np.arange(hours), groups)
    frame = pd.DataFrame({"ts": pd.Timestamp("2024-03-01") + pd.to_timedelta(steps, unit="h")})
    frame["g"], frame["x"] = [f"s{k % groups}" for k in range(len(frame))], rng.normal(size=len(frame))
    frame["y"] = 10 + 3 * np.sin(steps * np.pi / 12) + frame["x"] + rng.normal(size=len(frame))
    return frame[rng.random(len(frame)) > 0.05].reset_index(drop=True)


def events(frame, late=5):
    rows = frame.assign(ts=frame["ts"].astype(str)).to_dict("records")
    for key, row in enumerate(rows):
        yield {"key": key} | {name: value for name, value in row.items() if name != "y"}
        if key >= late:
            yield {"key": key - late, "y": rows[key - late]["y"]}


def predictions(path, source, **keywords):
    sr.fit(source, predictions=path, overwrite=True, **keywords)
    return pd.read_csv(path)["prediction"].to_numpy()


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("is_carried", [False, True])
def test_later_targets_change_no_earlier_prediction(tmp_path, by, is_carried):
    frame, path = demand(groups=2 if by else 1), tmp_path / "p.csv"
    history, rest = frame[:200], frame[200:].reset_index(drop=True)
    start = {"init": sr.solve(history, formula=FORMULA, by=by)} if is_carried else {"formula": FORMULA, "by": by}
    changed = rest.assign(y=rest["y"] + 5 * (rest.index >= 100))
    one, two = (predictions(path, rows, delay="24h", **start) for rows in (rest, changed))
    assert np.argmax(one != two) == rest["ts"].searchsorted(rest["ts"][100] + pd.Timedelta("24h"))
    one, two = (predictions(path, list(events(rows)), id="key", **start) for rows in (rest, changed))
    assert np.argmax(one != two) in (106, 107)


@pytest.mark.parametrize("by", [None, "g"])
def test_a_carried_feed_goes_on_after_a_kill(tmp_path, by):
    frame = demand(groups=2 if by else 1)
    sr.solve(frame[:200], formula=FORMULA, by=by, out=tmp_path / "history.model")
    records = list(events(frame[200:]))
    lines, feed, out = [json.dumps(record) + "\n" for record in records], tmp_path / "f.jsonl", tmp_path / "live.model"
    feed.write_text("".join(lines[:151]))
    flags = "--follow --init history.model --id key --out live.model --predictions p.csv --checkpoint-every 0.05"
    with subprocess.Popen([sys.executable, "-m", "streamreg", "fit", feed, *flags.split()], cwd=tmp_path) as process:
        try:
            while process.poll() is None and not (out.exists() and sr.load(out).rows["read"] == 151):
                time.sleep(0.05)
        finally:
            process.kill()
    feed.write_text("".join(lines))
    sr.fit(feed, out=out, resume=True, predictions=tmp_path / "p.csv")
    unbroken = predictions(tmp_path / "q.csv", feed, init=tmp_path / "history.model", id="key")
    assert pd.read_csv(tmp_path / "p.csv")["prediction"].to_numpy() == pytest.approx(unbroken, rel=1e-9)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("chunk_rows", [1, 7, None])
def test_a_group_goes_on_after_a_time_far_in_the_future(by, chunk_rows):
    frame = demand(120, groups=2 if by else 1)
    mistaken, leaps = frame.copy(), [60, 91]
    mistaken.loc[leaps, "ts"] += pd.Timedelta(days=3650)
    mistaken.loc[leaps, "y"] = np.nan
    followers = [frame.index[(frame.index > row) & (frame["g"] == frame["g"][row])][0] for row in leaps]
    run = sr.solve(mistaken, formula=FORMULA, by=by, on_error="skip", chunk_rows=chunk_rows)
    assert run.rows["skipped"]["out of time order"] == 2
    assert run.reference.coef == pytest.approx(
        sr.solve(frame.drop(leaps + followers), formula=FORMULA, by=by).reference.coef
    )
    assert "2 rows have a time far ahead" in str(run.summary())


def test_the_label_of_a_leap_fills_no_other_row():
    frame = demand(120)
    frame.loc[60, "ts"] += pd.Timedelta(days=3650)
    runs = [
        sr.fit(
            list(events(frame.assign(y=frame["y"].mask(frame.index == 60, y)))), formula=FORMULA, id="key", chunk_rows=9
        )
        for y in (0.0, 20.0)
    ]
    one, two = (run._state.encoder.history.recent.packed()[3] for run in runs)
    assert len(one) > 40
    np.testing.assert_array_equal(one, two)


def test_rows_past_the_horizon_are_counted(tmp_path):
    frame = demand()
    ahead = pd.DataFrame({"ts": frame["ts"].max() + pd.to_timedelta(np.arange(1, 31), unit="h"), "x": 0.0})
    lacking = (~(ahead["ts"] - pd.Timedelta("24h")).isin(frame["ts"])).sum()
    counts = sr.solve(frame, formula=FORMULA).predict(ahead, out=tmp_path / "p.csv")
    assert counts["missing_lags"] == {"lag(y, '24h')": lacking}


def test_resume_reads_as_the_first_run_did(tmp_path):
    path, out = tmp_path / "rows.csv", tmp_path / "m.model"
    lines = [f"{k % 7},{k % 9}00;{k % 5}\n" for k in range(200)]
    path.write_text("x;y\n" + "".join(lines))
    sr.fit(path, "y", delimiter=";", decimal=",", real=[-9999], on_error="skip", out=out)
    path.write_text("x;y\n" + "".join(lines) + "-9999;1\n1;2;3\n" + "".join(lines[:3]))
    whole = sr.fit(path, "y", delimiter=";", decimal=",", real=[-9999], on_error="skip")
    resumed = sr.fit(path, out=out, resume=True)
    assert resumed.rows["used"] == 204
    assert resumed.reference.coef == pytest.approx(whole.reference.coef)

    other = tmp_path / "other.csv"  # which the first file's options do not describe
    other.write_text("x,y\n1.5,2\n-9999,3\n2.5,4\n")
    assert sr.fit(other, out=out, resume=True).rows["used"] == 207


def test_real_values_come_with_a_solved_model(tmp_path):
    rows = {"x": [*range(50), -9999], "y": [*range(51)]}
    sr.solve(rows, "y", real=[-9999], out=tmp_path / "m.model")
    assert sr.fit(rows, init=tmp_path / "m.model").rows["used"] == 51


def test_saved_rows_that_a_carried_run_goes_back_over_are_counted():
    frame = demand()
    run = sr.fit(frame[190:], init=sr.solve(frame[:200], formula=FORMULA))
    assert "10 rows that came with the model are not before" in str(run.summary())


@pytest.mark.parametrize("as_text", [False, True])
def test_times_without_a_zone_do_not_follow_local_ones(as_text):
    def table(times):
        return pd.DataFrame({"t": times.astype(str) if as_text else times, "y": np.arange(len(times)) % 7.0})

    hours = pd.date_range("2024-01-01", periods=60, freq="h", tz="Europe/Berlin")
    run = sr.solve(table(hours[:50]), formula="y ~ lag(y, '2h')")
    assert (run.predict(table(hours[50:].tz_convert("UTC"))) == run.predict(table(hours[50:]))).all()
    with pytest.raises(sr.StreamregError, match="has no zone"):
        run.predict(table(hours[50:].tz_localize(None)))
