"""A CSV feed without numbers, where only the names can show a new header."""

import pytest

from streamreg.sources.csv.dialect import Dialect
from streamreg.sources.csv.new_header import HeaderWatch


def header_in(text):
    data = text.encode()
    header = HeaderWatch().find(data, len(data), Dialect(",", ["home", "away", "tip", "winner"], header_lines=1))
    return header and header.names


def test_levels_that_are_spelt_like_names_are_rows():
    assert header_in("Ayr,Hull,home,draw\nHull,Ayr,home,away\n") is None


@pytest.mark.parametrize("rows", [1, 31, 32, 33, 500])
@pytest.mark.parametrize("row", ["Ayr,Hull,won,lost\n", "Ayr,Hull,home,draw\n"])
@pytest.mark.parametrize("header", ["winner,tip,away,home", "Winner,Tip,city,ground"])
def test_a_header_below_rows_of_words(rows, row, header):
    assert header_in(row * rows) is None
    assert header_in(row * rows + header + "\n" + row) == header.split(",")


@pytest.mark.parametrize("rows", [0, 31, 32, 33, 500])
@pytest.mark.parametrize("title", ["", "Results", "Results,,,"])
def test_new_names_below_a_break(rows, title):
    text = "Ayr,Hull,won,lost\n" * rows + f"Ayr,Hull,1,2\n{title}\np,q,r,s\n"
    assert header_in(text) == ["p", "q", "r", "s"]
