"""A second header among the rows of a feed."""

import itertools

import pytest

import streamreg as sr
from streamreg.sources.base import Reading, Request
from streamreg.sources.feeds.follow import Follow
from streamreg.sources.files.text import Text
from streamreg.sources.position import Position

REQUEST = Request(("x", "y"))
FIRST = b"x,y\n1,2\n3,4\n"


def read(data, by_line=False, mark=None):
    """The rows as text, and the last mark."""
    chunks = data.splitlines(keepends=True) if by_line else [data]
    rows = []
    for piece, after in filter(None, Text(iter(chunks), Reading(), True, "feed").pieces(REQUEST, mark)):
        if batch := piece.read(REQUEST):
            pairs = zip(batch.columns["x"].to_pylist(), batch.columns["y"].to_pylist(), strict=True)
            rows += [f"{x},{y}" for row, (x, y) in enumerate(pairs) if row not in batch.faults]
        mark = after
    return rows, mark


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize(
    "second", [b"y,x\n6,5\n", b"\nx,z1,y\n5,0,6\n", b'"Y","X"\r\n6,5\r\n', b"x,y\n5,6\n", b"y,x\nx,y\n5,6\n"]
)
def test_rows_are_read_by_the_header_above_them(second, by_line):
    assert read(FIRST + second, by_line)[0] == ["1,2", "3,4", "5,6"]


@pytest.mark.parametrize("by_line", [False, True])
@pytest.mark.parametrize("second", [b"z,y\n5,6\n", b"\nu,v\n5,6\n", b"Sales\nu,v\n5,6\n", b"z,y,w\n5,6,7\n"])
def test_a_header_that_lacks_a_column_stops_the_run(second, by_line):
    with pytest.raises(sr.StreamregError, match=r"new header at line [45], has no column 'x'"):
        read(FIRST + second, by_line)


@pytest.mark.parametrize("line", [b"oops,bad\n", b"# y,x\n", b'7,"a\ny,x\nb"\n', b"\nNA,NA\n"])
def test_other_lines_are_no_header(line):
    assert read(FIRST + line + b"5,6\n")[0][-1] == "5,6"


def test_a_resumed_run_keeps_the_later_header():
    _, mark = read(FIRST + b"y,x\n6,5\n")
    assert read(FIRST + b"y,x\n6,5\n8,7\n", mark=mark)[0] == ["7,8"]


def test_a_truncated_log_goes_on_under_the_last_header(tmp_path):
    log, position, rows = tmp_path / "a.csv", Position(), []

    def catch_up():
        stream = Follow([str(log)], Reading()).stream(REQUEST, position)
        for piece in filter(None, itertools.islice(stream, 20)):
            position.advance(piece.marks)
            if batch := piece.read(REQUEST):
                rows.extend(batch.columns["x"].to_pylist())

    def copy_and_truncate(suffix, unread, new):
        (tmp_path / f"a.csv.{suffix}").write_bytes(log.read_bytes() + unread)
        log.write_bytes(new)

    log.write_bytes(FIRST)
    catch_up()
    copy_and_truncate("20240101", b"y,x\n6,5\n", b"8,7\n10,9\n")
    catch_up()
    copy_and_truncate("20240102", b"12,11\nx,y\n13,14\n", b"15,16\n")
    catch_up()
    assert rows == [str(x) for x in range(1, 16, 2)]


def test_a_header_is_noticed_just_where_a_run_resumes():
    _, mark = read(FIRST)
    with pytest.raises(sr.StreamregError, match="new header at line 4"):
        read(FIRST + b"z,y\n5,6\n", mark=mark)
