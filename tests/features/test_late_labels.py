import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import regression

import streamreg as sr

X, y = regression(150, 2)


@given(st.integers(0, 40), st.sampled_from([1, 7, 1000]), st.sampled_from([10, 1000]), st.integers(1, 280))
def test_late_labels_match_a_loop_that_holds_rows_across_a_restart(tmp_path_factory, delay, chunk_rows, hold, cut):
    events = [(i, {"id": f"r{i}", "a": X[i, 0], "b": X[i, 1]}) for i in range(150)]
    events += [(i + delay + 0.5, {"id": f"r{i}", "y": y[i]}) for i in range(150) if i % 10]
    records = [record for _, record in sorted(events, key=lambda event: event[0])]
    learner, held, answers, errors = sr.LMS(lr=0.01, standardize=False), {}, {}, []
    for record in records:
        if "y" not in record:
            held[record["id"]] = row = [[record["a"], record["b"]]]
            answers[record["id"]] = learner.predict(row)[0] if errors else 0.0
            held = dict(list(held.items())[-hold:])
        elif row := held.pop(record["id"], None):
            errors.append(answers[record["id"]] - record["y"])
            learner.partial_fit(row, [record["y"]])

    folder = tmp_path_factory.mktemp("late")
    for part in records[:cut], records[cut:]:
        options = {"out": folder / "m", "resume": True, "predictions": folder / "p.csv", "chunk_rows": chunk_rows}
        run = sr.fit(part, "y", id="id", hold=hold, lr=0.01, standardize=False, **options)
    written = pd.read_csv(folder / "p.csv")
    assert dict(zip(written["id"], written["prediction"], strict=True)) == pytest.approx(answers, abs=1e-9)
    assert (run.rows["read"], run.rows["used"]) == (len(records), len(errors))
    assert run.rows["skipped"]["waiting for its label"] == len(held)
    if errors:
        assert run.summary()["online"]["progressive"] == pytest.approx(np.mean(np.square(errors)))


def test_a_labels_own_keys_do_not_make_it_a_row_and_its_weight_counts():
    records = [
        {"id": 1, "x": 1},
        {"id": 2, "x": 2},
        {"id": 1, "y": 1, "by": "ann"},
        {"id": 2, "y": 5, "by": "ann", "w": 3},
    ]
    run = sr.fit(records, "y", id="id", hold=1, weight="w")
    assert (run.rows["used"], run.rows["skipped"]["expired without a label"], run.moments.weight) == (
        1,
        1,
        pytest.approx(3),
    )


def test_text_labels_that_come_late_make_a_classifier():
    records = [{"id": i, "x": i % 2, "kind": "ab"[i % 2]} for i in range(12_000)]
    records += [{"id": i, "y": ["no", "yes"][i % 2]} for i in range(12_000)]
    run = sr.fit(records, "y", id="id")
    assert run.summary()["online"]["progressive"] == pytest.approx(np.log(2))
    assert run.predict({"x": [1], "kind": ["b"]}) > 0.99
