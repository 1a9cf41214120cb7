"""Rare keys of rows that wait for their labels, and what a resumed run remembers of its columns."""

import json

import numpy as np
import pytest

import streamreg as sr


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def rows(count, keys, **common):
    random = np.random.default_rng(0)
    made = [{f"k{j}": random.uniform(1, 2) for j in random.integers(0, keys, 4)} | common for _ in range(count)]
    return made, [sum(row.values()) + random.normal() for row in made]


def with_late_labels(features, targets, lag, **own):
    records = []
    for i in range(len(features) + lag):
        if i < len(features):
            records.append({"id": f"r{i}"} | features[i])
        if i >= lag:
            records.append({"id": f"r{i - lag}", "y": targets[i - lag]} | own)
    return records


@pytest.mark.parametrize(("lag", "common"), [(3, {}), (400, {"x": 1.5})])
def test_labels_get_their_rows_terms_across_a_resume(tmp_path, lag, common):
    features, targets = rows(2500, 600, **common)
    records, out = with_late_labels(features, targets, lag), tmp_path / "m.model"
    sr.fit(written(tmp_path / "a.jsonl", records[:3001]), "y", id="id", out=out, chunk_rows=300)
    run = sr.fit(written(tmp_path / "b.jsonl", records[3001:]), "y", id="id", out=out, resume=True)
    whole = sr.solve([row | {"y": y} for row, y in zip(features, targets, strict=True)], "y")
    assert run._state.encoder.sparse.slots
    assert run.predict(features) == pytest.approx(whole.predict(features), abs=1e-7)


def test_labels_are_told_from_rows_that_have_only_sparse_terms(tmp_path):
    features, targets = rows(2300, 19_000)
    records = with_late_labels(features, targets, 2100, by="ann")
    records += [records[-1], {"id": "new", "y": 1.0, "by": "bob"}, {"id": "new", "k1": 1.0}]
    records += [{"id": "whole", "y": 2.0, "other": 1.0}]
    run = sr.fit(written(tmp_path / "a.jsonl", records), "y", id="id", reference=False)
    skipped = run._state.tally.skipped
    assert run._state.tally.used == 2302
    assert (skipped["repeated label"], skipped["joined to its row"]) == (1, 1)


def test_wide_records_have_room_for_late_keys(tmp_path):
    records = [{f"k{j}": (i * j) % 7 + 0.5 for j in range(520)} | {"y": i % 5} for i in range(40)]
    out = tmp_path / "m.model"
    sr.fit(written(tmp_path / "a.jsonl", records), "y", out=out, reference=False)
    later = written(tmp_path / "b.jsonl", [records[0] | {"y": 0.5, "late": 2.5}])
    run = sr.fit(later, "y", out=out, resume=True, reference=False)
    assert "late" in run._state.encoder.dense


@pytest.mark.parametrize(("sign", "cell", "problem"), [("", "-9999", "--na=-9999"), ("$", "€5", "currenc")])
def test_a_tiny_file_is_judged_by_the_earlier_ones(tmp_path, sign, cell, problem):
    first, second, out = tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "m.model"
    first.write_text("x,y\n" + "".join(f"{sign}{i % 17}.5,{i % 5}\n" for i in range(100)))
    second.write_text(f"x,y\n{cell},1\n", encoding="utf-8")
    sr.fit(first, "y", out=out)
    with pytest.raises(sr.StreamregError, match=problem):
        sr.fit(second, "y", out=out, resume=True)


@pytest.mark.parametrize("verb", [sr.fit, sr.solve])
def test_keys_that_start_with_a_chunk_were_missing_before(tmp_path, verb):
    a, late, noise = np.random.default_rng(0).normal(size=(3, 13_000))
    is_late = np.arange(13_000) >= 12_000
    y = a + noise + 5 * is_late
    records = [{"a": a[i], "y": y[i]} | ({"late": late[i]} if is_late[i] else {}) for i in range(13_000)]
    expected = np.linalg.lstsq(np.column_stack([a, late * is_late, ~is_late, np.ones(13_000)]), y)[0][:3]
    run = verb(written(tmp_path / "all.jsonl", records), "y", chunk_rows=1000)
    assert list(run.reference.coef.values()) == pytest.approx(expected)
    assert run.summary()["missing"] == {"late": 12_000}
    if verb is sr.fit:
        sr.fit(written(tmp_path / "a.jsonl", records[:12_000]), "y", out=tmp_path / "m")
        run = sr.fit(written(tmp_path / "b.jsonl", records[12_000:]), "y", out=tmp_path / "m", resume=True)
        assert list(run.reference.coef.values()) == pytest.approx(expected)
