"""Layouts and numbers that are read rightly or refused, and never misread."""

import csv
import io

import pandas as pd
import pytest

import streamreg as sr

POINTS = [(1, 2), (2, 4), (3, 5), (4, 4), (5, 5)]
PLAIN = "".join(f"{x},{y}\n" for x, y in POINTS)


def rows(template):
    return "".join(template.format(x=x, y=y, i=index) + "\n" for index, (x, y) in enumerate(POINTS, 1))


SAME_TABLE = {
    "aligned right": "     x      y\n" + rows("{x:6} {y:6}"),
    "aligned left": "x    y\n" + rows("{x:<4} {y:<4}"),
    "aligned, with quotes": "k      x  y\n" + rows('"a  b" {x}  {y}'),
    "aligned, with a rule": "  x    y\n---  ---\n" + rows("{x:3}  {y:3}"),
    "printed by pandas": pd.DataFrame(POINTS, columns=["x", "y"]).to_string() + "\n",
    "one space, with gaps": "x k y\n1 a 2\n2  4\n3 a 5\n4 b 4\n5  5\n",
    "units": "x,y\nV,degC\n" + PLAIN,
    "one unit": "x,y\n,kg\n" + PLAIN,
    "units and statistics": "t,x,y\nTS,m/s,%\n,Avg,Avg\n" + rows("2024-01-0{i},{x},{y}"),
    "backslashes": "k,x,y\n" + rows('"a {i}\\" nail, bent",{x},{y}'),
    "backslash before a comma": "k,x,y\n" + rows('"{i}\\", b",{x},{y}'),
    "backslash at the end": "x,y,k\n" + rows('{x},{y},"{i}\\""'),
    "backslashes over lines": "k,x,y\n" + rows('"a\\"b\nc",{x},{y}'),
    "a Windows folder": "k,x,y\n" + rows('"C:\\",{x},{y}'),
    "open quotes among tabs": "k\tx\ty\n" + rows('"a\t{x}\t{y}'),
    "paired quotes among tabs": 'k\tx\ty\n"a\t1\t2\nb\t2\t4\nc"\t3\t5\n"d" e\t4\t4\nf\t5\t5\n',
    "a stray zero byte": "k,x,y\n" + rows("a,{x},{y}").replace("a", "a\0", 1),
    "row numbers": "x y\n" + rows("{i} {x} {y}"),
    "row names": "x\ty\n" + rows("car {i}\t{x}\t{y}"),
    "quoted footer": "x,y\n" + PLAIN + '"Source: the office, 2024"\n',
    "quoted footer of two lines": "x,y\n" + PLAIN + '\n"Note: first,\nand second"\n',
    "numbered footnotes": "k,x,y\n" + rows("a,{x},{y}") + '\nFootnotes:\n1,"Some, here, are guesses."\n',
    "quoted last word": "x,y\n" + PLAIN + '"---"\n"End"',
    "header and units as comments": "#x   y\n#m  kg\n" + rows("{x:2} {y:3}"),
    "quoted lines in the last row": "x,y,k\n" + rows("{x},{y},a")[:-2] + '"late\nsee above\n"\n',
    "comment as wide as a row": "k,x,y\n" + rows("a,{x},{y}").replace("a,3", "# swapped, see log, page 2\na,3"),
    "rows that start with a hash": "k,x,y\n" + rows("a,{x},{y}").replace("a,3", "# of cars,3"),
    "joined files": "Page 1\nx,y\n" + PLAIN.replace("3,5", "\nPage 2\nx,y\n3,5").replace("Page", "# Page"),
    "space after the sign": "x,y\n" + rows("+ {x},{y}"),
    "a company named Total": "k,x,y\n" + rows("c{i},{x},{y}").replace("c5", "Total"),
}


@pytest.mark.parametrize("chunk_rows", [None, 2])
@pytest.mark.parametrize("layout", SAME_TABLE)
def test_layouts_of_one_table(write, layout, chunk_rows):
    run = sr.solve(write(SAME_TABLE[layout]), "y", features=["x"], chunk_rows=chunk_rows)
    assert run.rows == {"read": 5, "used": 5, "skipped": {}}
    assert (run.reference.intercept, run.reference.coef["x"]) == pytest.approx((2.2, 0.6))


@pytest.mark.parametrize("note", ["a\n7,8,b\n9,9,c", "a\nx,y,k\n# b", "a\n\nTotal,1,2\n", 'a\\",\n1,2,b'])
def test_valid_quoting_is_read_as_written(write, note):
    text = io.StringIO()
    csv.writer(text).writerows([("x", "y", "k"), *((x, y, note) for x, y in POINTS)])
    assert sr.solve(write(text.getvalue()), "y", features=["x"]).rows == {"read": 5, "used": 5, "skipped": {}}


def test_a_second_header_row_of_text_is_no_data(write):
    path = write("g,y\nResponse,Response\n" + "F,No\nM,Yes\nF,Yes\nM,No\n" * 10)
    assert sr.solve(path, "y").rows["read"] == 40


@pytest.mark.parametrize(
    ("between", "line"), [("\nSums\nx,y\n", 9), ("\na,b\n", 8), (",\nSums,\na,b\n", 9), ("y,x\n", 7)]
)
def test_a_second_table_stops_even_a_run_that_skips(write, between, line):
    with pytest.raises(sr.StreamregError, match=f"line {line}: a second table begins"):
        sr.solve(write("x,y\n" + PLAIN + between + PLAIN), "y", on_error="skip")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows("gas,sedan,front,{x},{y}"), "has no header"),
        (rows("y,sedan,{x}"), "has no header"),
        ("x,y\nabc,1\n" + PLAIN, "line 2, column 'x'"),
        ("id,y\n" + rows("{i},{x},{y}"), "3 fields"),
        ("x\ty\n950\t1\n1.200\t2\n800\t3\n", "'1.200' is ambiguous"),
        ("x,y\n950,1\n1.234,2\n800,3\n", "'1.234' is ambiguous"),
        ("x,y\n$1,1\n$2,2\n€3,3\n", r"'x' has amounts in \$ and €"),
    ],
)
def test_what_cannot_be_read_is_named(write, text, message):
    with pytest.raises(sr.StreamregError, match=message):
        sr.solve(write(text), "y")


@pytest.mark.parametrize("label", ["Total", "ALL", "Mean"])
def test_a_last_row_that_adds_up_by_chance_is_predicted(write, label):
    run = sr.solve({"x": [1, 2, 3], "y": [2, 4, 7]}, "y")
    assert len(run.predict(write(f"k,x\na,1\nb,2\n{label},3\n"))) == 3


@pytest.mark.parametrize(("last", "used"), [("ALL,3,4", 150_000), ("Total,450000,600000", 149_999)])
def test_the_last_row_of_a_large_file_is_a_total_only_by_its_size(write, last, used):
    body = (rows("abc,{x},{y}") * 30_000).split("\n", 1)[1]
    assert sr.solve(write(f"k,x,y\n{body}{last}\n"), "y", features=["x"]).rows["used"] == used


@pytest.mark.parametrize(
    ("bad", "is_safe"), [("oops,1\n", True), ("6,1,1\n" * 20, False), ("$1,1\n€1,1\n", False)], ids=str
)
def test_skipping_is_advised_only_for_a_few_accidents(write, bad, is_safe):
    with pytest.raises(sr.StreamregError) as caught:
        sr.solve(write("x,y\n" + PLAIN * 10 + bad + PLAIN), "y")
    assert ("--on-error skip" in str(caught.value)) == is_safe


def test_a_total_that_adds_up_is_predicted_but_not_learned(write):
    path = write("k,x,y\n" + rows("c{i},{x},{y}") + "Total,15,20\n")
    run = sr.solve(path, "y", features=["x"])
    assert (run.rows["used"], len(run.predict(path))) == (5, 6)


EIGHT = "".join(f"{'ab'[i % 2]},{i},{20 * i}\n" for i in range(1, 9))


@pytest.mark.parametrize(
    ("body", "footer"),
    [
        ("a,0.1,100\nb,0.3,250\na,0.2,170\nb,0.5,400\n", "Total,0.33,920\n"),
        ("a,1,2\nb,2,4\na,3,6\nb,4,8\n", "Total,,20\n"),
        ("a,1,-30\nb,2,50\na,4,20\nb,5,-10\na,3,5\nb,7,4\n", "Total,9,39\n"),
        (rows("a,{x},({y})"), "Total,9,(20)\n"),
        (rows("a,{x}%,{y}%"), "Total,15%,20%\n"),
        (EIGHT, "Average,,90\n"),
        (EIGHT, "Average,7,90\n"),
        (EIGHT, "Total,,1\n"),
        (EIGHT, "All,4.5,90\n"),
        (EIGHT, "Total,36,720\nAverage,,7.7\n"),
        (EIGHT, "Total,36,720\nAverage,1,7.7\n"),
        (EIGHT * 20_000, "Average,4.5,90\n"),
    ],
    ids=lambda text: text[:24],
)
def test_a_total_is_not_learned(write, body, footer):
    path = write("k,x,y\n" + body + footer)
    run = sr.solve(path, "y", features=["x"])
    assert run.rows["read"] == body.count("\n")
    assert len(run.predict(path)) == (body + footer).count("\n")


@pytest.mark.parametrize(
    "body",
    [
        EIGHT + "Total,9,170\n",
        "a,0,1\nb,1,5\nc,2,2\nTotal,3,4\n",
        EIGHT + "Average,2,30\nAverage,3,90\n",
        "ALL,1,2\n" + EIGHT + "ALL,,30\n",
        EIGHT * 20_000 + "Average,2,30\nAverage,3,90\n",
    ],
    ids=lambda text: text[-24:],
)
def test_a_row_named_like_a_total_is_kept_with_a_note(write, body):
    run = sr.solve(write("k,x,y\n" + body), "y", features=["x"])
    assert run.rows["read"] == body.count("\n")
    assert "is data; remove it if it is a total" in run.read_as[-1]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("c,closed,closed", {"na": ["closed"]}),
        ("a,closed,shut", {"na": ["closed", "shut"]}),
        ("c,error,error", {"on_error": "skip"}),
    ],
)
def test_words_below_a_blank_line_need_not_be_a_header(write, row, options):
    run = sr.solve(write(f"k,x,y\n{EIGHT}\n{row}\n{EIGHT}"), "y", **options)
    assert (run.rows["read"], run.rows["used"]) == (17, 16)


def test_years_are_a_header_only_over_other_numbers(write):
    years = "".join(f"n{i},{1990 + i},{1995 + i}\n" for i in range(9))
    batch = "\n# second batch\nk,2001,2004\nm,2003,2009\n"
    assert sr.solve(write("k,x,y\n" + years + batch), "y", features=["x"]).rows["used"] == 11
    with pytest.raises(sr.StreamregError, match="a second table begins"):
        sr.solve(write(f"k,x,y\n{EIGHT}\nSales\nk,2001,2004\n{EIGHT}"), "y")


@pytest.mark.parametrize("values", [[99.125, 100, 101.375, 98.625, 102], [950.125, 980, 975.375, 902]])
def test_three_decimals_beside_whole_numbers_of_their_size(write, values):
    run = sr.solve(write("x,y\n" + "".join(f"{x},{2 * x:.4f}\n" for x in values)), "y")
    assert run.reference.coef["x"] == pytest.approx(2)
