"""`lag` and `trailing` against a naive loop and pandas."""

import itertools
import signal

import numpy as np
import pandas as pd
import pytest

import streamreg as sr
from streamreg.api.keywords import reader_from
from streamreg.core import limits
from streamreg.core.errors import StreamregError
from streamreg.engine.decoding import Purpose
from streamreg.engine.ordered.learning import Learning
from streamreg.engine.settings import Settings
from streamreg.features.delay import DelayLine

HOUR = pd.Timedelta("1h")
TERMS = {
    "lag(y, '5h')": ("lag", "y", 5 * HOUR),
    "trailing(y, '12h')": ("trailing", "y", 12 * HOUR),
    "lag(y, 6)": ("lag", "y", 6),
    "trailing(y, 9)": ("trailing", "y", 9),
    "lag(x, 1)": ("lag", "x", 1),
    "trailing(x, '3h')": ("trailing", "x", 3 * HOUR),
}
FORMULA = "y ~ x + " + " + ".join(TERMS)
PLAIN = "y ~ x + " + " + ".join(f"t{k}" for k in range(len(TERMS)))


def hourly(rows=240, groups=1, seed=0):
    """With gaps in time, and missing values."""
    rng = np.random.default_rng(seed)
    hours = np.repeat(np.arange(rows // groups), groups)
    hours += 14 * (hours > 30)
    frame = pd.DataFrame({"ts": pd.Timestamp("2024-01-01") + hours * HOUR, "x": rng.normal(size=len(hours))})
    frame["g"] = [f"s{k % groups}" for k in range(len(frame))]
    frame["y"] = (np.sin(hours / 4) + frame["x"] + rng.normal(size=len(frame))).mask(
        (rng.random(len(frame)) < 0.1) & (hours != 45)
    )
    return frame[rng.random(len(frame)) > 0.1].reset_index(drop=True)


def naive(frame, has_come=lambda label, row: True):
    table = np.full((len(frame), len(TERMS)), np.nan)
    times, groups, columns = frame["ts"].tolist(), frame["g"].tolist(), {name: frame[name].tolist() for name in "xy"}
    for i in range(len(frame)):
        earlier = [j for j in range(i) if groups[j] == groups[i]]
        for k, (function, name, span) in enumerate(TERMS.values()):
            if isinstance(span, int):
                rows = earlier[-span:] if function == "trailing" else earlier[-span:][: len(earlier) >= span]
            else:
                start = times[i] - span
                rows = [
                    j for j in earlier[-30:] if (times[j] >= start if function == "trailing" else times[j] == start)
                ]
            values = [columns[name][j] for j in rows if name != "y" or has_come(j, i)]
            if values := [value for value in values if not np.isnan(value)]:
                table[i, k] = np.mean(values)
    return table


def with_terms(frame, table):
    return frame.assign(**{f"t{k}": column for k, column in enumerate(table.T)})


def derived(source, formula=FORMULA, chunk_rows=None, **settings):
    """The terms' values in the rows that a fit would use."""
    with reader_from({"source": source, "chunk_rows": chunk_rows}) as reader:
        encoder = reader.first_look(Settings("fit", formula=formula, **settings).schema())
        blocks = [block for block, _ in reader.chunks(encoder, Purpose.LEARN)]
    return np.vstack([np.array(block.dense).T for block in blocks])[:, 1:]


def same(one, two):
    np.testing.assert_allclose(one, two, rtol=1e-8, atol=1e-10)


def coefficients(run):
    return [run.reference.intercept, *run.reference.coef.values()]


@pytest.mark.parametrize("chunk_rows", [None, 1, 7])
@pytest.mark.parametrize("groups", [1, 3])
def test_values_are_those_of_a_naive_loop(chunk_rows, groups):
    frame = hourly(150, groups)
    same(derived(frame, chunk_rows=chunk_rows, by="g"), naive(frame)[frame["y"].notna()])


def test_values_are_those_of_pandas():
    frame = hourly()
    frame["ts"] += pd.Timedelta("123456us")
    y = frame.set_index("ts")["y"]
    expected = [
        y.shift(freq="5h").reindex(y.index),
        y.rolling("12h", closed="left").mean(),
        y.shift(6),
        y.shift().rolling(9, min_periods=1).mean(),
    ]
    same(derived(frame, chunk_rows=50)[:, :4], np.array(expected).T[y.notna()])


def test_a_huge_value_leaves_no_trace():
    frame = pd.DataFrame({"x": [0.0, 70, 0, 0, 0, 0], "y": 1.0})
    assert derived(frame, "y ~ x + trailing(exp(x), 2)")[4:, 0].tolist() == [1, 1]


@pytest.mark.parametrize("delay", [3, "3h"])
def test_a_delay_hides_the_labels_that_the_delay_line_holds(delay):
    frame = hourly(150, 1 + (delay == "3h"))
    used = np.flatnonzero(frame["y"].notna())
    with reader_from({"source": frame}) as reader:
        encoder = reader.first_look(Settings("fit", formula="y ~ x", time="ts").schema())
        ((block, parsed),) = reader.chunks(encoder, Purpose.LEARN)
    line = DelayLine(*Settings("fit", delay=delay).label_delay, capacity=1000)
    events = line.join(block, parsed.times, parsed, parsed.tally)
    arrivals = dict(zip(used, np.flatnonzero(np.isfinite(events.block.target)), strict=False))
    asked = dict(zip(used, events.asked, strict=True))
    expected = naive(frame, lambda label, row: arrivals.get(label, np.inf) < asked.get(row, -1))
    formula = "y ~ x + " + " + ".join(list(TERMS)[1:])  # after a gap, 5 hours are fewer than 3 rows
    same(derived(frame, formula, chunk_rows=11, delay=delay, by="g"), expected[used, 1:])


@pytest.mark.parametrize(
    ("term", "delay"),
    [
        ("lag(y, '2h')", "3h"),
        ("lag(abs(y), 3)", 3),
        ("trailing(y, '2h')", "3h"),
        ("lag(y, 1)", "3h"),
        ("lag(y, '1h')", 3),
    ],
)
def test_a_lag_shorter_than_the_delay_is_refused(term, delay):
    with pytest.raises(StreamregError, match="shorter than --delay"):
        sr.fit(hourly(), formula=f"y ~ {term}", delay=delay)


def test_a_backtest_does_not_depend_on_labels_that_had_not_come(tmp_path):
    frame = hourly().dropna().reset_index(drop=True)
    changed = frame.assign(y=frame["y"].mask(frame.index >= 120, 50.0))
    answers = []
    for rows in frame, changed:
        formula = "y ~ lag(y, '24h') + trailing(y, '7d') + C(hour(ts))"
        sr.fit(rows, formula=formula, time="ts", delay="24h", predictions=tmp_path / "p.csv", overwrite=True)
        answers.append(pd.read_csv(tmp_path / "p.csv")["prediction"])
    assert (answers[0] == answers[1]).tolist() == (frame["ts"] < frame["ts"][120] + 24 * HOUR).tolist()


@pytest.mark.parametrize("chunk_rows", [None, 5])
def test_a_late_label_fills_the_place_of_its_row(chunk_rows):
    frame = hourly(120, 2)
    arrivals = frame.index + np.random.default_rng(1).integers(-3, 16, len(frame)) + 0.5
    rows = frame.assign(id=frame.index, y=np.nan, at=frame.index)
    labels = pd.DataFrame({"id": frame.index, "y": frame["y"], "at": arrivals}).dropna()
    records = pd.concat([rows, labels]).sort_values("at", kind="stable").reset_index(drop=True)
    expected = naive(frame, lambda label, row: arrivals[label] < row)
    same(derived(records, chunk_rows=chunk_rows, id="id", by="g")[records["y"].isna()], expected)


def test_late_labels_go_on_after_a_resume(tmp_path):
    frame = hourly(120).dropna().reset_index(drop=True)
    labels = pd.DataFrame({"id": frame.index, "y": frame["y"], "at": frame.index + 6.5})
    records = pd.concat([frame.assign(id=frame.index, y=np.nan, at=frame.index), labels]).sort_values("at")
    for part in records[:90], records[90:]:
        run = sr.fit(part, formula=FORMULA, id="id", out=tmp_path / "m", resume=True)
    table = naive(frame, lambda label, row: label + 6.5 < row)
    same(run.reference.loss, sr.solve(with_terms(frame, table), formula=PLAIN).reference.loss)


@pytest.mark.parametrize("options", [{}, {"model": "huber"}, {"robust_errors": True}, {"l2": "cv"}])
def test_solve_takes_them_in_all_its_passes(options):
    frame = hourly()
    run = sr.solve(frame, formula=FORMULA, time="ts", chunk_rows=60, **options)
    same(coefficients(run), coefficients(sr.solve(with_terms(frame, naive(frame)), formula=PLAIN, **options)))


@pytest.mark.parametrize("stopped_in", ["learn", "relearn"])
def test_epochs_and_stops_change_nothing(stopped_in, tmp_path, monkeypatch):
    frame = hourly()
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    keywords = {"formula": FORMULA, "epochs": 2, "chunk_rows": 20, "out": tmp_path / "m", "resume": True}
    step, pieces = getattr(Learning, stopped_in), itertools.count()

    def interrupted(*arguments):
        if next(pieces) == 3:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(Learning, stopped_in, interrupted)
    with pytest.raises(KeyboardInterrupt):
        sr.fit(path, **keywords)
    run, plain = sr.fit(path, **keywords), sr.fit(with_terms(frame, naive(frame)), formula=PLAIN, epochs=2)
    same(run.epoch_losses, plain.epoch_losses)
    same(coefficients(run), coefficients(plain))


@pytest.mark.parametrize("verb", [sr.fit, sr.solve])
def test_predict_and_score_go_on_from_the_history(verb, tmp_path):
    frame = hourly()
    plain_rows = with_terms(frame, naive(frame))
    verb(frame[:150], formula=FORMULA, out=tmp_path / "m")
    run, plain = sr.load(tmp_path / "m"), sr.solve(plain_rows[:150], formula=PLAIN)
    for _ in range(2):  # the model stays as it is
        same(run.predict(frame[150:], chunk_rows=9), plain.predict(plain_rows[150:]))
    same(run.score(frame[150:])["loss"], plain.score(plain_rows[150:])["loss"])
    same(run.predict(frame), plain.predict(plain_rows))
    blind = frame.assign(y=frame["y"].mask(frame.index >= 150))
    same(run.predict(frame[150:].drop(columns="y")), plain.predict(with_terms(blind, naive(blind))[150:]))


def test_predict_keeps_the_delay():
    frame = hourly()
    run = sr.fit(frame[:150], formula=FORMULA, delay="3h")
    rows = with_terms(frame, naive(frame, lambda label, row: frame["ts"][label] + 3 * HOUR <= frame["ts"][row]))
    same(run.predict(frame[150:]), sr.solve(rows[:150], formula=PLAIN).predict(rows[150:]))


def test_without_times_the_training_rows_are_known_again():
    frame = hourly().dropna()[["x", "y"]]
    rows = frame.assign(before=frame["y"].shift())
    run, plain = sr.solve(frame[:150], formula="y ~ x + lag(y, 1)"), sr.solve(rows[:150], formula="y ~ x + before")
    same(run.predict(frame, chunk_rows=50), plain.predict(rows))
    same(run.predict(frame[150:]), plain.predict(rows[150:]))


def test_rows_out_of_order_are_refused_or_counted():
    frame = hourly().dropna()
    swapped = pd.concat([frame[:50], frame[51:60], frame[50:51], frame[60:]])
    with pytest.raises(StreamregError, match="row 60.*not in time order"):
        sr.fit(swapped, formula=FORMULA)
    assert sr.solve(swapped, formula=FORMULA, on_error="skip").rows["skipped"] == {"out of time order": 1}


def test_several_series_are_not_mixed_up_silently():
    panel = hourly(groups=3)
    with pytest.raises(StreamregError, match="same time.*--by"):
        sr.fit(panel, formula=FORMULA)
    notes = sr.fit(panel, formula="y ~ trailing(y, '3h')").summary()["notes"]
    assert any("same time" in note for note in notes)


def test_the_history_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_ROWS", 20)
    sr.fit(hourly(), formula=FORMULA)
    with pytest.raises(StreamregError, match="more than 20 earlier rows"):
        sr.fit(hourly(), formula="y ~ trailing(y, '7d')")


def test_they_go_into_other_terms():
    frame = hourly().dropna()
    frame["up"] = np.where(frame["y"] > 0, "true", "false")
    rows = frame.assign(before=frame["x"].shift(), was=(frame["y"] > 0).astype(float).shift())
    spline = "bs({}, knots=[0], lower_bound=-2, upper_bound=2)"
    run = sr.solve(frame, formula=f"up ~ lag(up, 1):x + {spline.format('lag(x, 1)')}", missing="drop")
    plain = sr.solve(rows, formula=f"up ~ was:x + {spline.format('before')}", missing="drop")
    same(coefficients(run), coefficients(plain))
    sr.solve(frame, formula="y ~ bs(lag(y, 1), 4) + C(lag(x > 0, 2)) + lag(hour(ts), 1)")


def test_a_feed_gives_what_a_table_does():
    frame = hourly(90)
    records = frame.assign(ts=frame["ts"].astype(str)).to_dict("records")
    same(coefficients(sr.fit(iter(records), formula=FORMULA)), coefficients(sr.solve(frame, formula=FORMULA)))
