import inspect
import json
import re
import subprocess
import sys

import pytest
from support import table

import streamreg as sr
from streamreg.cli import commands


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("data.csv", index=False)
    return "data.csv"


def test_fit_show_and_predict(cli, data):
    status, out, error = cli("fit", data, "--target", "Y", "-x", "b", "-x", "a", "-c", "flag", "--out", "m", "--json")
    summary = json.loads(out, parse_constant=pytest.fail)
    assert (status, error) == (0, "")
    assert summary["online"].keys() >= {"model", "metric", "progressive", "rolling", "intercept", "coef"}
    assert summary["reference"].keys() >= {"loss", "r2", "rank", "intercept", "coef", "intercept_stderr", "stderr"}
    assert list(summary["reference"]["coef"]) == ["b", "a", "a[missing]", "flag[true]"]
    assert json.loads(cli("show", "m", "--json")[1]) == summary
    assert len(cli("show", "m")[1].splitlines()) < 30
    assert cli("predict", "m", data, "--keep", "kind")[1].splitlines()[0] == "kind,prediction"
    assert not json.loads(cli("solve", data, "--target", "y", "--l1", "cv", "--json")[1]).keys() & {"online", "alerts"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit data.csv", "--target"),
        ("fit data.csv --target y -x knd", "did you mean 'kind'"),
        ("fit data.csv --target y --drop knd", "did you mean 'kind'"),
        ("fit data.csv --target y -x y", "cannot be a feature"),
        ("fit nothing.csv --target y", "does not exist"),
        ("fit data.csv --target y --lr fast", "--lr must be a number"),
        ("fit data.csv --target y --lr 1 --no-standardize --predictions p.csv --out m", "diverged"),
        ("fit data.csv --target y --batch-size x", "--batch-size"),
        ("fit data.csv --target y --window 99999999", "at most"),
        ("fit data.csv --target y --window 5min", "--time"),
        ("fit data.csv --target kind --model logistic --out m", "third class"),
        ("fit data.csv --target y --wrong", "--wrong"),
        ("fit data.csv --target y --out data.csv --overwrite", "an input"),
        ("fit . --target y --predictions p.csv", "would be read as one"),
        ("fit data.csv --target y --out m --log m", "is also --out"),
        ("fit data.csv --target y --out no/m", "folder that exists"),
        ("solve data.csv --target y --l1 -1", "at least 0"),
        ("solve data.csv --target flag --best-subset 1", "linear models"),
        ("show data.csv", "not a streamreg model"),
    ],
)
def test_an_error_is_one_line_with_status_2_and_leaves_nothing(cli, data, tmp_path, arguments, message):
    status, out, error = cli(*arguments.split())
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert [path.name for path in tmp_path.iterdir()] == [data]


def test_an_existing_output_is_kept_without_overwrite(cli, data, write):
    path = write("precious", "m")
    assert (cli("fit", data, "--target", "y", "--out", path)[0], path.read_text()) == (2, "precious")
    assert cli("fit", data, "--target", "y", "--out", path, "--overwrite")[0] == 0
    assert cli("predict", path, data, "--out", path, "--overwrite")[0] == 2


def test_names_cannot_steer_the_terminal(cli, write):
    out = cli("fit", write("[red]x\x1b[2J,y\n1,2\n2,3\n"), "--target", "y")[1]
    assert "[red]x\\x1b[2J" in out


def test_a_missing_extra_names_its_install_command(cli, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert 'pip install ".[serve]"' in cli("fit", data, "--target", "y", "--serve", "0")[2]


@pytest.mark.parametrize("name", ["fit", "solve"])
def test_each_flag_is_a_keyword(name):
    flags = {flag.removeprefix("no_") for flag in inspect.signature(getattr(commands, name)).parameters} - {"json"}
    assert flags == inspect.signature(getattr(sr, name)).parameters.keys() - {"callback", "progress"}


@pytest.mark.parametrize("command", ["", "fit", "solve", "predict", "score", "show", "merge"])
def test_help_shows_no_python_types(cli, command):
    status, out, _ = cli(*command.split(), "--help")
    assert (status, out.startswith("Usage: streamreg")) == (0, True)
    assert not set("<>{}") & set(out)


def test_each_public_parameter_is_documented():
    from streamreg import river

    public = [getattr(sr, name) for name in sr.__all__] + [getattr(river, name) for name in river.__all__]
    functions = [item for item in public if item not in (sr.Run, sr.Solution, sr.StreamregError)]
    functions += [sr.Run.predict, sr.Run.score, sr.Run.save]
    functions += [sr.LMS.fit, sr.LMS.score, sr.LogisticSGD.partial_fit, sr.Moments.update]
    for function in functions:
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert re.search(rf"\b{name}\b", function.__doc__), (function, name)


def test_help_loads_nothing_heavy():
    script = "import sys, streamreg.cli as c; c.run(['fit', '--help']); print({'numpy', 'pyarrow'} & set(sys.modules))"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "Examples" in out
    assert out.endswith("set()\n")
