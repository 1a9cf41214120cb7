"""Imports go one way."""

import ast

import pytest
from support import ROOT

# What each package may import of the others. The modules at the top join them.
ALLOWED = {
    "core": set(),
    "online": {"core"},
    "exact": {"core"},
    "sources": {"core"},
    "features": {"core", "sources"},
    "monitor": {"core"},
}
FOREIGN = {"pyarrow": {"sources", "features"}, "dask": {"sources"}, "river": {"monitor"}, "rich": {"monitor"}}


def imported(package):
    for path in (ROOT / "streamreg" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", ALLOWED)
def test_direction(package):
    names = list(imported(package))
    assert {name[1] for name in names if name[0] == "streamreg"} - {package} <= ALLOWED[package]
    assert all(package in FOREIGN[name[0]] for name in names if name[0] in FOREIGN)
