"""The many ways to write one table."""

import gzip

import numpy as np
import pytest

from tests.files.helpers import later, refused, train

CLEAN = "size,colour,count,kind\n1.5,red,1200,a\n-2.25,blue,7,b\n3,red,5,a\n"
X = [[1.5, 0, 1, 1200], [-2.25, 1, 0, 7], [3, 0, 1, 5]]
BODY = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())

SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "aligned by spaces": CLEAN.replace(",", "   "),
    "spaces and tabs": ' size colour count\tkind\n1.5  red \t1200\t"a"  \n-2.25\t\tblue 7 b\n 3 red 5\t"a"\n',
    "doubled tabs": CLEAN.replace(",", "\t").replace("\t7", "\t\t7"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": QUOTED.replace(".", ","),
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + ",,,\n\n,,,\n",
    "rows of spaces": CLEAN.replace("\n", "\n  \n"),
    "title": "Sizes, spring survey\n\n" + CLEAN,
    "padded title": "Sizes,,,\nExported,2024-01-05,,\n,,,\n" + CLEAN,
    "title and decimal commas": "Sizes\n" + EUROPEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "no header": BODY,
    "comment and no header": "# sizes\n" + BODY,
    "quotes": QUOTED,
    "spaces before quotes": QUOTED.replace(",", ", "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters, no header": BODY.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_clean_result(write, form):
    _, clean_schema = train(write(CLEAN, "clean.csv"))
    path = write(SAME_TABLE[form])
    for data in (train(path)[0], later(path, clean_schema, labelled=True)):
        assert data.X.tolist() == X
        assert data.y.tolist() == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("content", "message", "options", "first_row"),
    [
        ("a;y\n1,234;p\n5,678;q\n", "--decimal", {"decimal": ","}, [1.234]),
        ("a;y\n1.234;p\n5.678;q\n", "--decimal", {"decimal": ","}, [1234]),
        ("0,1,2,y\n.5,.6,.7,p\n.1,.2,.3,q\n", "--header", {"header": True}, [0.5, 0.6, 0.7]),
        ("400,410,y\n" + ".5,.6,p\n.1,.2,q\n" * 5, "--header", {"header": True}, [0.5, 0.6]),
        ("a,y\n1,é\n2,e\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [1]),
        ("a,y\n1,é\n2,e\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [1]),
        ("Survey,,\nu,1,p\nu,2,q\n", "--skip-rows", {"skip_rows": 1}, [1, 1]),
        ("Group,Result\na,y\n1,p\n2,q\n", "--skip-rows", {"skip_rows": 1}, [1]),
    ],
)
def test_doubt_names_the_option_that_settles_it(write, content, message, options, first_row):
    path = write(content)
    with refused(path, message):
        train(path)
    assert train(path, **options)[0].X[0].tolist() == first_row


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("", ["is empty"]),
        ("a,b,y\n", ["no rows"]),
        (CLEAN + "1,red\n", ["line 5 has 2 cells"]),
        (CLEAN + "1,red,2,a,9\n", ["line 5 has 5 cells"]),
        (CLEAN + '1,red,2,"a\n2,red,3,b\n', ["line 5", "unclosed quote"]),
        ("a,a,y\n1,2,p\n", ["two columns are named 'a'"]),
        ("1,2\n" + "1,2,3\n" * 3, ["line 1 has 2 cells"]),
        (CLEAN + "Total,,1212,\n", ["row 4", "row of totals"]),
    ],
)
def test_broken_tables_are_refused(write, content, fragments):
    path = write(content)
    with refused(path, *fragments):
        train(path)


@pytest.mark.parametrize("gap", ["\t", "  ", " \t"])
@pytest.mark.parametrize("names", [["ford pinto", "vw"], ["pinto, ford", "golf, vw"]])
def test_aligned_numbers_with_a_quoted_name_last(write, gap, names):
    data, _ = train(write(f'18.0   8   ?{gap}"{names[0]}"\n 9.5   4  70.{gap}"{names[1]}"\n'), missing="fill")
    np.testing.assert_array_equal(data.X, [[18, 8, np.nan], [9.5, 4, 70]])
    assert data.y.tolist() == names


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("1.5\tNew York\n2.5\tSan Jose\n", ["New York", "San Jose"]),
        ("x\ty\n1.5\t12 34\n2.5\t56 78\n", ["12 34", "56 78"]),
        ("1.5, 1 2\n2.5, 3 4\n", ["1 2", "3 4"]),
    ],
)
def test_spaces_inside_cells_do_not_split_them(write, content, labels):
    data, _ = train(write(content))
    assert (data.X.tolist(), data.y.tolist()) == ([[1.5], [2.5]], labels)


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
@pytest.mark.parametrize("labels", [["4", "17", "2"], ["Mazda RX4", "Fiat", "Valiant"]])
@pytest.mark.parametrize("title", ["", "Survey\n"])
def test_a_header_that_is_one_name_short(write, delimiter, labels, title):
    header, *lines = CLEAN.splitlines()
    text = title + header + "".join(f'\n"{label}",{line}' for label, line in zip(labels, lines, strict=True))
    path = write(text.replace(",", delimiter))
    whole, schema = train(path, id_column="1")
    assert schema.file_columns[1:] == ("size", "colour", "count", "kind")
    for data in (whole, later(path, schema, labelled=True)):
        assert (data.X.tolist(), data.y.tolist(), data.ids.tolist()) == (X, ["a", "b", "a"], labels)


def test_aligned_words_and_numbers_before_a_tab(write):
    data, _ = train(write("red    0.49  3\tp\nblue   0.07  4\tq\n"))
    assert (data.X.tolist(), data.y.tolist()) == ([[0, 1, 0.49, 3], [1, 0, 0.07, 4]], ["p", "q"])


def test_timestamps_are_not_taken_for_libsvm_pairs(write):
    path = write("when\tx\ty\n2024-01-05 10:00\t1.5\tp\n2024-01-06 11:30\t2.5\tq\n", "data.txt")
    assert train(path, ignore=("when",))[0].X.tolist() == [[1.5], [2.5]]


def test_row_labels_under_no_name_are_not_a_feature(write):
    data, _ = train(write('"x" "y"\n"7" 1.5 "p"\n"2" 2.5 "q"\n'))
    assert (data.X.tolist(), data.y.tolist()) == ([[1.5], [2.5]], ["p", "q"])


def test_the_header_of_a_pandas_frame_with_no_names(write):
    data, schema = train(write(",0,1,2,3\n7,.5,.6,.7,p\n2,.1,.2,.3,q\n"))
    assert (data.X.tolist(), schema.target) == ([[0.5, 0.6, 0.7], [0.1, 0.2, 0.3]], "3")


def test_empty_rows_do_not_stop_training_or_evaluation(write):
    path = write(CLEAN.replace("\n", "\n,,,\n"))
    whole, schema = train(path)
    assert whole.X.tolist() == later(path, schema, labelled=True).X.tolist() == X


def test_a_short_header_above_measurements_is_refused(write):
    path = write("a,b\n1.5,2,p\n2.5,3,q\n")
    with refused(path, "line 1 has 2 cells"):
        train(path)


@pytest.mark.parametrize(
    ("training", "content", "expected"),
    [
        ("a,b,y\n1,1,p\n3,3,q\n", "a,b\n,\n1,1\n\n , \n3,3\n,\n,\n", [2, 1, 2, 3]),
        ("a,b,y\n1,1,p\n3,3,q\n", "a\tb\n1\t1\n\t\n  \n3\t3\n", [1, 2, 3]),
        ("1,1,p\n3,3,q\n", ",\n1,1\n" + ",\n" * 150 + "3,3\n" + ",\n" * 150, [2, 1, *[2] * 150, 3]),
        ("a,y\n1,p\n3,q\n", 'a\n1\n\n""\n \n3\n\n\n', [1, 2, 2, 2, 3]),
    ],
)
def test_empty_rows_get_predictions_unless_they_are_padding(write, small_chunks, training, content, expected):
    _, schema = train(write(training, "train.csv"), missing="fill")
    assert later(write(content), schema).X[:, 0].tolist() == expected


def test_skipped_title_is_reported(write):
    assert "line 3" in train(write(SAME_TABLE["title"]))[0].notes[0]


def test_cells_of_several_lines_survive_block_ends(write, small_chunks):
    label = "two\nlines, " * 4 + "end"
    data, _ = train(write("x,y\n" + "".join(f'{i}.5,"{label}"\n' for i in range(30))))
    assert data.X.ravel().tolist() == [i + 0.5 for i in range(30)]
    assert set(data.y) == {label}


def test_line_numbers_count_across_blocks(write, small_chunks):
    path = write(CLEAN + BODY * 20 + "oops\n")
    with refused(path, "line 65 "):
        train(path)


def test_a_single_row_is_data_at_prediction(write):
    _, schema = train(write("colour,shape,y\nred,round,p\nblue,flat,q\n"))
    assert later(write("blue,round\n", "new.csv"), schema).X.tolist() == [[1, 0, 0, 1]]
