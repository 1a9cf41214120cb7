"""The exported expression, run in DuckDB and SQLite, against `predict`."""

import sqlite3

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import streamreg as sr

ODD = 'it\'s "odd"; --'
WORDS = ["Male", "female", "UA", "aa", "New York", "Zürich", "O'Hare'); --", "7", "Na", None]
SPELLINGS = [" MALE\t", "mALe", "feMale", "ua", "uA", "AA", "new\u00a0york", "ZÜRICH", "Zu\u0308rich", "7.00", "007"]
EXTREMES = [0.0, -1.0, 1.0, np.nan, np.inf, -np.inf, None, 40.0, -7.5, 2.0]


def table(rows, is_new=False):
    rng = np.random.default_rng(rows)

    def pick(known, new=()):
        values = [*known, *(new if is_new else ())]
        return [values[i] for i in rng.integers(len(values), size=rows)]

    return pa.table(
        {
            "x": pick([*rng.normal(1, 2, 40).tolist(), None], EXTREMES * 2),
            ODD: pick(rng.normal(size=40).tolist(), EXTREMES),
            "n": pick(range(-3, 6), [None, 77]),
            "m": pick([2, -2, 3, 0]),
            "g": pick(WORDS, [*SPELLINGS, "unseen", "", "N/A", "NA", "nan"]),
            "h": pick(["a", "b"], ["A", "c", None]),
            "f": pick([0.5, 1.0, 1e-5, 1 / 3, 2e15, None], [np.nan, np.inf, 9.0]),
            "flag": pick([True, False], [None]),
            "yes": pick(["yes", "no"], [" YES", "NA", None]),
            "zip": pick(["00501", "02134", "90210"], ["501", "0501", "1"]),
            "t": pick([*rng.uniform(-3e9, 5e9, 200).tolist(), 951782400.0, 951868800.0, 4107542400.0], [None]),
            "years": pick([0.5, 1.0, 2.0], [0.0, None]),
            "y": rng.poisson(3, rows),
        }
    )


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def assert_same(run, rows, sql=None, **keywords):
    query = f"SELECT {sql or run.to_sql(**keywords)} FROM t"
    with duckdb.connect(config={"threads": 1}) as duck:
        duck.register("t", rows)
        in_duckdb = duck.execute(query).fetchall()
    lite = sqlite3.connect(":memory:")
    lite.execute(f"CREATE TABLE t ({', '.join(map(quoted, rows.column_names))})")
    cells = [list(row.values()) for row in rows.to_pylist()]
    lite.executemany(f"INSERT INTO t VALUES ({', '.join('?' * rows.num_columns)})", cells)
    in_sqlite = lite.execute(query).fetchall()
    lite.close()
    expected = run.predict(rows, **keywords)
    for results in in_duckdb, in_sqlite:
        np.testing.assert_allclose(np.array(results, float)[:, 0], expected, rtol=1e-9, atol=1e-9)


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of unseen levels


@pytest.mark.parametrize(
    "terms",
    [
        f"x * `{ODD}` + n + flag + yes",
        "g + h + C(n) + C(f) + C(flag) + C(zip)",
        "g:h:C(m) + C(n):h + g:x + C(flag):poly(x, 2) + C(x > 1) + C(n / 4)",
        "log(x) + log2(n) + log10(x) + log1p(x) + sqrt(x) + expm1(x / 9) + exp(-x) + tanh(x) + tan(x) + sign(x)",
        "I(n / m) + I(n // m) + I(n % m) + I(x % 0.7) + I(x // -0.7) + I(x ^ m) + I(n ^ 0.5) + I((x > 0) & (n != 2))",
        "minimum(x, n) + maximum(x, 0) + floor(x) + ceil(-x) + abs(sin(log(1 / x))) + cos(x * n)",
        "bs(x, df=6) + bs(n, knots=[1, 1], degree=1) + rbf(x, n, features=5) + haar(x, 3) + fourier(x, 2.5, 2)",
        "C(hour(t)) + weekday(t) + month(t) + dayofyear(t) + fourier(t, '1d', 2)",
    ],
)
def test_terms(terms):
    assert_same(sr.solve(table(400), formula=f"y ~ {terms}", l2=0.01), table(500, is_new=True))


@pytest.mark.parametrize(
    "keywords",
    [
        {"formula": "y ~ x + g", "model": "poisson", "exposure": "years", "offset": "m"},
        {"formula": "flag ~ x + g", "model": "logistic"},
        {"formula": "y ~ n + g + x", "na": ["5", "aa"]},
        {"formula": "y ~ x + h + h:n", "by": "zip"},
    ],
)
def test_models(keywords):
    assert_same(sr.solve(table(400), **keywords), table(300, is_new=True))


def test_command_gives_either_weights(cli, tmp_path):
    run = sr.fit(table(400), formula="y ~ x + g + h:n", out=tmp_path / "m")
    for weights in "online", "reference":
        status, sql, _ = cli("export", tmp_path / "m", "--sql", "--weights", weights)
        assert status == 0
        assert_same(run, table(200, is_new=True), sql, weights=weights)


def test_more_terms_and_levels_than_an_expression_may_be_deep():
    rng = np.random.default_rng(0)
    rows = pa.table({"x": rng.normal(size=1100), "g": [f"g{i}" for i in range(1100)], "y": rng.normal(size=1100)})
    assert_same(sr.fit(rows, formula="y ~ C(g) + fourier(x, 9, 520)", reference=False), rows[::50])


def test_text_in_a_numeric_column_is_never_cast_to_a_wrong_number():
    run = sr.solve(table(100), formula="y ~ x")
    assert_same(run, pa.table({"x": ["1.5", " 2 ", "NA", "", None, "inf", "1e3"]}))
    lite = sqlite3.connect(":memory:")
    assert lite.execute(f"SELECT {run.to_sql()} FROM (SELECT '$1,200' AS x)").fetchall() == [(None,)]
    lite.close()


@pytest.mark.parametrize(
    ("formula", "named"),
    [("g ~ x", "softmax"), ("y ~ log(lag(y, 2))", r"lag\(y, 2\)"), ("y ~ x + C(month(day))", r"month\(day\)")],
)
def test_what_has_no_form_is_refused_by_name(formula, named):
    rows = {"x": np.arange(60) % 7, "g": ["a", "b", "c"] * 20, "day": ["2024-01-31", "2024-02-01"] * 30, "y": range(60)}
    with pytest.raises(sr.StreamregError, match=f"{named}.* has no plain SQL form"):
        sr.solve(rows, formula=formula).to_sql()
