"""Outside inputs that look ordinary and are easy to misread."""

import json

import numpy as np
import pytest
from support import SHARED, outside

import streamreg as sr


@pytest.mark.parametrize(("name", "case"), outside("failing", "index.json"))
def test_it_is_read_right_or_refused(cli, name, case):
    status, out, error = cli("solve", SHARED / "failing" / name, *case["flags"], "--json")
    if "stop" in case or (status and "or_stop" in case):
        assert (status, len(error.splitlines())) == (2, 1)
        return
    summary = json.loads(out)
    found = summary["reference"]["coef"]
    if "*" in case["coef"]:
        (only,) = found.values()
        found = {"*": only}
    assert summary["rows"]["used"] == case["rows_used"]
    assert {term: found.get(term) for term in case["coef"]} == pytest.approx(case["coef"], rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("value", [1e3, 1e5, 1e6, 1e7])
def test_a_round_number_is_no_code_for_a_missing_value(value):
    x = np.append(np.arange(20.0), value)
    assert sr.solve({"x": x, "y": 2 * x}, "y").reference.coef == pytest.approx({"x": 2})
