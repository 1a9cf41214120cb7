"""Files as people save them."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED, assert_same, outside, table

import streamreg as sr
from streamreg.core import limits
from streamreg.river import iter_rows


@pytest.mark.parametrize(("name", "known"), outside("saved-csv", "index.json"))
@pytest.mark.parametrize("command", ["fit", "solve"])
def test_published_files_give_their_stored_fits(name, known, command, cli, tmp_path):
    features = [word for feature in known["features"] for word in ("-x", feature)]
    flags = ["--target", known["target"], *features, "--missing", "drop", *known["options"], "--out", tmp_path / "m"]
    status, _, error = cli(command, SHARED / "saved-csv" / known["file"], *flags)
    assert status == 0, error
    run = sr.load(tmp_path / "m")
    assert run.rows["used"] == known["rows_used"]
    assert [run.reference.intercept, *run.reference.coef_] == pytest.approx(
        [known["intercept"], *known["coef"]], rel=1e-8
    )


LEVELS = ["plain", "two words", "a,b", "a;b", 'say "hi"', "line\nbreak", "größe", "x|y", "tab\there"]
NUMBERS = st.integers(-(10**9), 10**9).map(lambda n: n / 100)


@settings(max_examples=150)
@given(
    rows=st.lists(st.tuples(st.none() | NUMBERS, st.sampled_from(LEVELS), NUMBERS), min_size=1, max_size=25),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([(".", ""), (",", ""), (".", ","), (",", "."), (",", "\u00a0"), (".", "'")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    missing=st.sampled_from(["", "NA", "NaN", "null", "n/a", "?", "-", ".", "***"]),
    above=st.sampled_from(
        [[], [["Sales report"]], [["# made by hand, in 2024"], []], [["Report", "", ""], ["", "", ""]]]
    ),
    below=st.sampled_from([[], [[]], [[], ["Source: the office"]], [["Note: all figures are final", "", ""]]]),
    chunk_rows=st.none() | st.integers(1, 9),
)
def test_random_tables_in_random_dialects_read_back_equal(
    tmp_path_factory, rows, delimiter, marks, encoding, newline, quoting, missing, above, below, chunk_rows
):
    def spell(number):
        return missing if number is None else f"{number:,.2f}".translate({46: marks[0], 44: marks[1]})

    text = io.StringIO()
    body = [[spell(x), kind, spell(y)] for x, kind, y in rows]
    body.insert(len(body) // 2, [])
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows([*above, [" Größe ", "kind", "Y"], *body, *below])
    path = tmp_path_factory.mktemp("dialect") / "data.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    found = list(iter_rows(path, "y", features=["größe", "kind"], chunk_rows=chunk_rows))
    assert found == [({"kind": kind} | ({} if x is None else {"Größe": x}), y) for x, kind, y in rows]


CLEAN = "x,y\n1,2\n2,4\n3,5\n4,4\n5,5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", " "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("y,", "y"),
        CLEAN.replace("3,5\n", "3,5\n   \n# a remark\nx,y\n"),
        CLEAN.rstrip(),
        CLEAN + "Total,20\n",
        CLEAN + "end of data\n",
        ",x,y\na,1,2\nb,2,4\nc,3,5\nd,4,4\ne,5,5\nTotal,15,20\nAverage,3,4\n",
        CLEAN.replace("y\n", "y,\n"),
        "# " + CLEAN.replace(",", " "),
        "Variable,y\nUnit,USD\n\n" + CLEAN,
        '"x"\t"y"\n"a"\t1\t2\n"b"\t2\t4\n"c"\t3\t5\n"d"\t4\t4\n"e"\t5\t5\n',
        'x, y\n"1", "2"\n2, "4"\n3, 5\n4, 4\n5, 5\n',
        "# " + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "y\n\n" + CLEAN,
        'x,y\n$1.00,200%\n$2.00,400%\n$3.00,500%\n$4.00,400%\n"$5.00",500%\n',
    ],
)
def test_other_spellings_of_one_file(write, text):
    fit = sr.solve(write(text), "y").reference
    assert (fit.intercept, fit.coef) == (pytest.approx(2.2), pytest.approx({"x": 0.6}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y\n"1,234",1\n"5,678",2\n', "'1,234' is ambiguous.*--decimal"),
        ("x;y\n1.234;1,5\n5.678;2,5\n", "'1.234' is ambiguous"),
        ("1,2\n3,4\n5,6\n", "has no header"),
        ("x,x,y\n1,2,3\n", "two columns named 'x'"),
        ("x,yy\n1,2\n", "no column 'y'; did you mean 'yy'"),
        ("", "is empty"),
        ("x,y\n", "has no rows"),
        ("x,y\n1,\n2,NA\n", "no row could be used"),
        ("x,z,y\n1,2,3\n4,5", "line 3.*cut off"),
        ("k,z,y\na,2,3\nb", "line 3.*cut off"),
        ("x,y\n1,2\n\n3,4,5\n6,7\n", "line 4: the row has 3 fields"),
        ('k,y\n"a\nb",1\nc,2\nd,3\ne,x\n', "line 6, column 'y': 'x'"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(write, text, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.fit(write(text), "y")


@pytest.mark.parametrize(
    "rows",
    [
        ["12 High St,a", "3 Low Rd,b", "Rose Cottage,a", "The Mill,b"],
        ["Ann,a", "Bob,b", "Mary Ann Lee,"],
        ["1,a", "2,b", "A3,"],
        ['"Jan 1, 2024",a', '"Jan 3, 2024",'],
        ["BP,1", "Shell,7", "Eni,2", "Total,4"],
        ["g,a", "0,g", "1,a"],
    ],
)
def test_real_rows_are_taken_for_neither_header_nor_notes(write, rows):
    run = sr.solve({"g": ["a", "b"], "y": [1, 2]}, "y")
    assert len(run.predict(write("\n".join([",g", *rows, ""])))) == len(rows)


def test_decimal_settles_an_ambiguous_column(write):
    path = write('x,y\n"1,000",1\n"2,000",2\n')
    assert [sr.solve(path, "y", decimal=mark).reference.coef["x"] for mark in ".,"] == pytest.approx([0.001, 1])


@pytest.mark.parametrize("later", ["b", '"b"', 'b"c'])
@pytest.mark.parametrize("chunk_rows", [None, 2])
def test_an_unclosed_quote_costs_only_its_own_row(write, later, chunk_rows):
    path = write(f'x,k,y\n1,a,1\n2,"a,2\n3,a,3\n4,a,4\n5,{later},5\n6,a,6\n')
    with pytest.raises(sr.StreamregError, match="line 3: a quote opens here"):
        sr.fit(path, "y", chunk_rows=chunk_rows)
    rows = sr.fit(path, "y", on_error="skip", chunk_rows=chunk_rows).rows
    assert rows == {"read": 6, "used": 5, "skipped": {"unclosed quote": 1}}


def test_quoted_newlines_and_late_accents_in_a_file_of_many_pieces(tmp_path):
    frame = table(250_000)
    frame["kind"] = frame["kind"].replace({"p": "two\nlines", "late": "café"})
    frame.to_csv(tmp_path / "big.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    run = sr.fit(tmp_path / "big.csv", "y")
    assert_same(run, sr.fit(frame, "y"))
    assert run.read_as == ["separated by semicolons", "decimal commas"]


def test_limits_on_a_line_and_on_columns(write):
    with pytest.raises(sr.StreamregError, match="line 3: the line is longer than the limit"):
        sr.fit(write("x,y\n1,2\n" + "9" * (limits.LINE_BYTES + (5 << 20))), "y")
    names = ",".join(f"c{j}" for j in range(limits.COLUMNS))
    with pytest.raises(sr.StreamregError, match="20,001 columns"):
        sr.fit(write(f"{names},y\n{'1,' * limits.COLUMNS}1\n"), "y")
