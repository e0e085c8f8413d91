"""Spreadsheets, MATLAB files and ARFF, each beside the same data as CSV or .npz would give it."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pytest
from scipy import io, sparse

from tests.files.helpers import dense, later, refused, train

ROWS = [["size", "colour", "kind"], [1 / 3, "red", "a"], [-2.25, "blue", "b 7"], [1.234, "red", "NA"]]
FEATURES = [[1 / 3, 0, 1], [-2.25, 1, 0], [1.234, 0, 1]]
X, Y = np.arange(30.0).reshape(10, 3) % 7, np.arange(10) % 2
ARFF = """% Weka's forms
@RELATION\t'the weather'
@ATTRIBUTE\t'wind speed'\tINTEGER
@attribute floor {1, 2, 10}
@attribute sky { clear, 'très gris, bas' }
@attribute play {0,1}

@data
1.5,1,clear,1
% a comment
2, 10, 'très gris, bas', 0
{0 4, 1 2, 3 1}
"""


@pytest.fixture
def xlsx(tmp_path):
    def save(*sheets, name="data.xlsx"):
        book = openpyxl.Workbook()
        for rows in sheets:
            sheet = book.create_sheet()
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def mat(tmp_path):
    def save(variables, **options):
        io.savemat(tmp_path / "data.mat", variables, **options)
        return tmp_path / "data.mat"

    return save


@pytest.mark.parametrize(
    "rows", [ROWS, [["Survey"], [], *ROWS], ROWS[1:], [*ROWS, [""] * 3], [[None, *row] for row in ROWS]]
)
def test_spreadsheets(xlsx, rows):
    path = xlsx(rows, name="no extension")
    whole, schema = train(path)
    for data in (whole, later(path, schema, labelled=True)):
        np.testing.assert_allclose(data.X, FEATURES, rtol=1e-15)
        assert data.y.tolist() == ["a", "b 7", "NA"]


def test_further_sheets_get_a_note(xlsx):
    assert not train(xlsx(ROWS))[0].notes
    data, _ = train(xlsx([["Remarks", "none"]], ROWS, ROWS[:2]))
    assert data.n_rows == 3
    assert "Only the sheet 'Sheet2'" in data.notes[0]


@pytest.mark.parametrize("rows", [[["a", "b"], [1, 2], [], [3, 4], []], [["a"], [1], [], [3], []]])
def test_an_empty_row_of_a_sheet_gets_a_prediction(xlsx, rows):
    _, schema = train(xlsx([[*rows[0], "y"], [*rows[1], "p"], [*rows[3], "q"]]), missing="fill")
    assert later(xlsx(rows), schema).X[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("features", [X, X.astype(np.uint8), sparse.csc_array(X)])
@pytest.mark.parametrize(
    "options", [{"oned_as": "row"}, {"oned_as": "column", "do_compression": True}, {"format": "4"}]
)
def test_matlab_files(mat, small_chunks, features, options):
    path = mat({"X": features, "y": Y * 1.0, "X_test": X[:2], "y_test": Y[:2]}, **options)
    whole, schema = train(path)
    assert whole.sparse == sparse.issparse(features)
    for data in (whole, later(path, schema, labelled=True)):
        assert (dense(data.X).tolist(), data.y.tolist(), data.y.dtype.kind) == (X.tolist(), Y.tolist(), "i")
    assert later(path, schema, labelled=True, array="X_test").y.tolist() == [0, 1]


@pytest.mark.parametrize("kind", [object, str])  # a cell array, and a padded character matrix
def test_matlab_text_labels(mat, kind):
    labels = np.array(["no", "yes"], kind)[Y]
    assert train(mat({"fea": X, "gnd": labels}), array="fea", target="gnd")[0].y.tolist() == labels.tolist()


def test_arff(write, small_chunks):
    path = write(gzip.compress(ARFF.encode()), "data.gz")
    whole, schema = train(path)
    assert schema.feature_names[:4] == ["wind speed", "floor=1", "floor=10", "floor=2"]
    for data in (whole, later(path, schema, labelled=True)):
        assert data.X.tolist() == [[1.5, 1, 0, 0, 1, 0], [2, 0, 1, 0, 0, 1], [4, 0, 0, 1, 1, 0]]
        assert data.y.tolist() == [1, 0, 1]
    assert train(path, numeric=("floor",))[0].X[:, 1].tolist() == [1, 10, 2]


def test_a_question_mark_is_missing_in_arff(write):
    path = write(ARFF + "?,1,clear,0\n3,1,?,0\n3,1,clear,?\n", "data.arff")
    data, schema = train(path, missing="drop")
    assert (data.n_rows, data.dropped_rows, schema.n_features) == (3, 3, 6)
    assert later(path, schema).n_rows == 6


def test_what_cannot_be_read_is_named(tmp_path, write, mat):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data.csv", "a,y\n1,p\n")
    cases = {
        tmp_path / "data.zip": "unpack it",
        write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "new.mat"): "'-v7'",
        write("# Created by Octave 9.2.0\n# name: X\n" * 5, "octave.mat"): "'-v7'",
        mat({"X": {"values": X}, "y": Y}): "struct",
        write(ARFF.replace("INTEGER", "date"), "dates.arff"): "date or relational",
        write(ARFF + "x,1,clear,0\n", "typo.arff"): "line 13",
        write(ARFF + "1,7,clear,0\n", "undeclared.arff"): "line 13",
        write("a,y\n1,p\n", "text.xlsx"): "not a .xlsx file",
    }
    for path, message in cases.items():
        with refused(path, message):
            train(path)
