"""The pipelines, and the examples in the README and the docs."""

import doctest
import os
import re
import runpy
import shlex

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pipeline(name):
    return runpy.run_path(str(ROOT / "pipelines" / f"{name}.py"))["main"]


def test_out_of_core_regression(tmp_path, capsys):
    pipeline("out_of_core_regression")(tmp_path)
    assert "112,259 predictions written" in capsys.readouterr().out


def test_classification(capsys):
    pipeline("classification")()
    model, base_rate = map(float, re.findall(r"held-out.* ([\d.]+)", capsys.readouterr().out))
    assert model < base_rate


def test_drifting_sensor(capsys):
    pipeline("drifting_sensor")(None)
    out = capsys.readouterr().out
    ((row, before, after),) = re.findall(r"drift at row ([\d,]+): volts went from (\d+) to (\d+)", out)
    assert 15_000 < int(row.replace(",", "")) < 17_000
    assert int(before) < int(after)
    assert "per volt now: 33" in out


def test_day_ahead(capsys):
    pipeline("day_ahead")()
    model, last_week, coverage = map(float, re.findall(r": ([\d.]+)", capsys.readouterr().out)[:3])
    assert model < last_week
    assert coverage == pytest.approx(90, abs=3)


def test_association_mapping(tmp_path, capsys):
    pipeline("association_mapping")(tmp_path, splits=1)
    batch, online, normal, *_ = map(float, re.search(r"^40 (.*)", capsys.readouterr().out, re.MULTILINE)[1].split())
    assert batch == pytest.approx(online, abs=0.02)
    assert normal > batch
    assert (tmp_path / "association_mapping.png").stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, cli, tmp_path, monkeypatch):
    """`pycon` blocks are doctests. In `console` blocks, each command must print the lines below it."""
    monkeypatch.chdir(tmp_path)
    os.symlink(ROOT / "data", "data")
    text, names = page.read_text(), {}
    for kind, block in re.findall(r"^```(pycon|console)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs
            continue
        for command, shown in re.findall(
            r"^\$ streamreg (.*)\n((?:(?!\$ ).*\n)*)", block.replace("\\\n", ""), re.MULTILINE
        ):
            status, out, error = cli(*shlex.split(command))
            assert status == 0, error
            assert not shown or out.split() == shown.split()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
