"""What a column's cells mean: case, names like NA, leading zeros, order, codes such as -9999, and identifiers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamreg as sr


def by_level(names, repeats=4):
    """Each level's target is its position."""
    return {"g": names * repeats, "y": list(range(len(names))) * repeats}


def line(rows=60):
    x = np.random.default_rng(0).uniform(1, 20, rows)
    return pd.DataFrame({"x": x, "y": 2 * x + 1})


def reloaded(run, tmp_path):
    run.save(tmp_path / "saved")
    return sr.load(tmp_path / "saved")


@pytest.mark.parametrize(
    "names",
    [
        ["AA", "Aa", "aa"],
        ["aabb", "AaBb", "AABB", "Aabb"],
        ["RRYY", "rryy"],
        ["A/A", "A/a", "a/a"],
        ["AAA", "Aaa", "aaa"],
        ["ABC", "abc", "Abc", "aBc"],
        ["Cl", "K", "Na"],
        ["Na", "Nan", "Phrae"],
        ["NA", "EMEA", "LATAM", "ASIA"],
        ["Europe", "NA", "Asia Pacific"],
    ],
)
def test_levels_stay_apart(names, tmp_path):
    table = by_level(names)
    run = reloaded(sr.solve(table, "y", missing="drop"), tmp_path)
    assert run.rows["skipped"] == {}
    assert run.predict(table) == pytest.approx(table["y"])
    fed = sr.fit(iter(pd.DataFrame(table).to_dict("records")), "y", missing="drop")
    assert fed.predict(table, weights="reference") == pytest.approx(table["y"])


def test_genotypes_are_two_classes(tmp_path):
    run = sr.solve({"x": [1, 2, 3, 4, 5], "y": ["AA", "aa", "AA", "aa", "aa"]}, "y")
    assert reloaded(run, tmp_path).summary()["classes"] == {"negative": "AA", "positive": "aa"}


def test_genotypes_stay_apart_in_an_interaction():
    table = by_level(["AA", "Aa", "aa"]) | {"diet": ["rich"] * 12}
    assert sr.solve(table, formula="y ~ g:diet").predict(table) == pytest.approx(table["y"])


@pytest.mark.parametrize("chunk_rows", [1, 100])
@pytest.mark.parametrize("command", [sr.fit, sr.solve])
def test_merged_spellings_are_listed(command, chunk_rows, tmp_path):
    run = command(by_level(["Male", "female", "male", "MALE"]), "y", chunk_rows=chunk_rows)
    assert len(run.reference.coef) == 1
    assert "MALE as Male, male as Male" in reloaded(run, tmp_path).summary()["notes"][0]


def test_na_beside_sodium_or_north_america_is_missing():
    assert sr.solve(by_level(["Na", "K", "Cl", "NA", "nan"]), "y").summary()["missing"] == {"g": 8}
    assert sr.solve(by_level(["Asia", "Europe", "North America", "NA"]), "y").summary()["missing"] == {"g": 4}
    assert sr.solve(by_level(["Nan", "red", "blue"]), "y", na=["nan"]).summary()["missing"] == {"g": 4}


def test_a_model_of_format_1_reads_levels_as_it_did():
    models = Path(__file__).parents[1] / "models"
    run, rows = sr.load(models / "1-solved.model"), pd.read_csv(models / "rows.csv")
    assert (run.predict(rows.assign(kind="Na")) == run.predict(rows.assign(kind="NA"))).all()


def test_codes_with_leading_zeros_are_levels_and_match_without_them(write, tmp_path):
    path = write("zip,y\n" + "00501,1\n02134,5\n10001,2\n" * 4)
    run = reloaded(sr.solve(path, "y"), tmp_path)
    assert run.reference.coef == pytest.approx({"zip[02134]": 4, "zip[10001]": 1})
    for stripped in [501, 2134], [501.0, 2134.0], ["501", "02134"]:
        assert run.predict({"zip": stripped}) == pytest.approx([1, 5])
    pd.read_csv(path).to_csv(tmp_path / "stripped.csv", index=False)
    assert sr.solve([tmp_path / "stripped.csv", path], "y").reference.coef == pytest.approx(run.reference.coef)


def test_codes_of_several_widths_are_kept_as_written(write):
    run = sr.solve(write("g,y\n" + "01,1\n001,2\n1,3\n0044,4\n" * 4), "y")
    assert run.predict({"g": ["01", "001", "1", "44"]}) == pytest.approx([1, 2, 3, 4])


def test_padded_quantities_are_numbers(write):
    assert sr.solve(write("x,y\n001.5,003\n002,004\n010,020\n"), "y").reference.coef == pytest.approx({"x": 2})


def test_an_ordered_category_keeps_its_order(tmp_path):
    frame = pd.DataFrame(by_level(["mid", "low", "high"]))
    frame["g"] = pd.Categorical(frame["g"], ["low", "mid", "high"], ordered=True)
    frame.to_parquet(tmp_path / "t.parquet")
    for source in frame, tmp_path / "t.parquet":
        coef = sr.solve(source, "y").reference.coef
        assert (list(coef), list(coef.values())) == (["g[mid]", "g[high]"], pytest.approx([-1, 1]))


@pytest.mark.parametrize("command", [sr.fit, sr.solve])
def test_the_higher_of_an_ordered_target_is_positive(command, tmp_path):
    frame = line(200)
    is_high = frame["x"] + np.random.default_rng(1).normal(0, 4, 200) > 10
    frame["y"] = pd.Categorical(np.where(is_high, "high", "low"), ["low", "high"], ordered=True)
    run = reloaded(command(frame, "y"), tmp_path)
    assert run.summary()["classes"] == {"negative": "low", "positive": "high"}
    assert run.reference.coef["x"] > 0


@pytest.mark.parametrize(
    ("column", "code", "row"), [("x", -9999, 0), ("x", 999.9, 7), ("y", -999, 7), ("x", 999, 11_500)]
)
@pytest.mark.parametrize("command", [sr.fit, sr.solve])
def test_a_far_code_is_ambiguous(command, column, code, row):
    frame = line(12_000)
    frame.loc[row, column] = code
    with pytest.raises(sr.StreamregError, match=f"column '{column}'.*--na={code} .*--real={code} "):
        command(frame, "y", chunk_rows=1000)
    assert command(frame, "y", na=[str(code)]).reference.coef["x"] == pytest.approx(2)
    assert command(frame, "y", on_error="skip").rows["skipped"] == {"ambiguous code": 1}
    assert command(frame, "y", real=[code]).rows["used"] == 12_000


def test_a_feed_does_not_stop_at_a_code():
    frame = line()
    frame.loc[30, "x"] = -9999
    assert sr.fit(iter(frame.to_dict("records")), "y").rows["skipped"] == {"ambiguous code": 1}


def test_a_pipe_tells_of_a_code():
    frame = line()
    frame.loc[30, "x"] = -9999
    command = [sys.executable, "-m", "streamreg", "solve", "-", "--target", "y"]
    done = subprocess.run(command, input=frame.to_csv(index=False), capture_output=True, text=True, check=True)
    assert "--na=-9999" in done.stdout


@pytest.mark.parametrize(
    "x",
    [
        [*range(50), -8765],
        [*np.random.default_rng(0).lognormal(3, 2, 200).round(), 9999],
        [1013, 1014, 1015, 1013, 1014, 999],
        [0] * 11_000 + [999, 450, 1300],
        list(range(-10_000, 100_001)),
    ],
    ids=["wild", "skewed", "near", "mostly zeros", "trend"],
)
def test_real_values_are_not_refused(x):
    assert sr.solve({"x": x, "y": x}, "y").rows["used"] == len(x)


@pytest.mark.parametrize("name", ["RowNumber", "Serial No.", "S.No", "row_num", "No", "#", "__null_dask_index__"])
def test_a_row_counter_is_no_feature(name):
    frame = line().assign(**{name: range(1, 61)})
    for rows in frame, frame.sample(frac=1, random_state=0):
        assert sr.solve(rows, "y").summary()["left_out"] == {name: "identifier"}


def test_an_index_may_start_again_but_a_serial_number_that_repeats_is_a_feature():
    frame = line().assign(**dict.fromkeys(["__null_dask_index__", "Unnamed: 0", "serial_no"], list(range(20)) * 3))
    assert list(sr.solve(frame, "y").reference.coef) == ["x", "serial_no"]


def test_a_column_that_repeats_later_is_no_identifier(tmp_path):
    shops = np.tile(np.arange(10_500), 2)
    frame = line(len(shops)).assign(shop_id=shops, shop=[f"S{k}" for k in shops], order_id=range(len(shops)))
    frame.to_csv(tmp_path / "panel.csv", index=False)
    for source in tmp_path / "panel.csv", frame.sample(frac=1, random_state=0):
        assert sr.fit(source, "y", reference=False).summary()["left_out"] == {"order_id": "identifier"}


def test_a_target_that_log_made_infinite_is_skipped_under_that_reason():
    run = sr.solve({"x": [0, 1, 2, 3, 4], "y": [1, np.e, 0, None, np.e**4]}, formula="log(y) ~ x")
    assert run.rows["skipped"] == {"target made infinite or undefined by log": 1, "missing target": 1}
    assert run.reference.coef == pytest.approx({"x": 1})
