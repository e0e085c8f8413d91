import bz2
import gzip
import lzma
import os

import numpy as np
import pytest

from gpusvm.files.data.schema import Schema
from tests.files.helpers import dense, later, refused, train

CLEAN = b"+1 1:0.5 3:2\n-1\n-1 2:-1\n"
X = [[0.5, 0, 2], [0, 0, 0], [0, -1, 0]]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN),
        bz2.compress(CLEAN),
        lzma.compress(CLEAN),
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b" \r\n"),
        b"# made, by hand\n\n" + CLEAN.replace(b"3:2", b"3:2 # first"),
        CLEAN.replace(b"+1 ", b"+1 qid:4 "),
        CLEAN.replace(b"1:", b"0:").replace(b"2:", b"1:").replace(b"3:", b"2:"),
    ],
    ids=["clean", "gz", "bz2", "xz", "windows", "comments", "qid", "from 0"],
)
def test_harmless_forms_load_without_an_extension(write, content):
    data, schema = train(write(content, "data"))
    assert dense(data.X).tolist() == X
    assert (data.y.tolist(), data.y.dtype, schema.sparse) == ([1, -1, -1], np.int64, True)


@pytest.mark.parametrize(
    ("training", "test", "expected", "has_note"),
    [
        ("1 0:1 2:1", "1 1:5", [0, 5, 0], False),
        ("1 1:1 3:1", "1 2:5", [0, 5, 0], False),
        ("1 1:1 3:1", "1 2:5 9:7", [0, 5, 0], True),
        ("1 1:1 3:1", "1 0:7 2:5", [0, 5, 0], True),
        ("1 1:1 3:1", "1:4 3:5", [4, 0, 5], False),
    ],
)
def test_no_column_shifts(write, training, test, expected, has_note):
    _, schema = train(write(training, "train"))
    data = later(write(test, "test"), schema)
    assert data.X.tolist() == [expected]
    assert bool(data.notes) == has_note


def test_index_base_for_a_model_fitted_in_python(write, small_chunks):
    assert later(write("1 0:4 1:5", "test"), Schema(3)).X.tolist() == [[4, 5, 0]]
    path = write("1 1:5\n" * 50 + "1 0:4\n", "test")
    with refused(path, "--index-base 0"):
        later(path, Schema(3))
    assert later(path, Schema(3), index_base=0).X[-2:].tolist() == [[0, 5, 0], [4, 0, 0]]


@pytest.mark.parametrize(
    "bad", ["1 4294967296:1", "1 2000000000:1", "1 2:word", "1 3:1 2:1", "1 -1:1", "cat 1:1"]
)
@pytest.mark.parametrize("good_lines", [1, 2, 37])
def test_bad_lines_are_located(write, small_chunks, bad, good_lines):
    path = write("1 1:1\n" * good_lines + f"{bad}\n" + "1 1:1\n" * 5, "data")
    with refused(path, f"line {good_lines + 1}, '{bad}'"):
        train(path)


def test_nan_names_its_row_and_index(write):
    path = write("1 1:1\n1\n-1 4:nan\n", "data")
    with refused(path, "row 3, column '4'"):
        train(path)
    assert train(path, missing="drop")[0].n_rows == 2


def test_blocks_of_different_widths_join(write, small_chunks):
    path = write("".join(f"{i}.5 {i}:1\n" for i in range(1, 61)), "data")
    data, schema = train(path, dense=True)
    np.testing.assert_array_equal(data.X, np.eye(60))
    np.testing.assert_array_equal(later(path, schema).X, np.eye(60))
    assert data.y[-1] == 60.5


def test_very_wide_data_stays_sparse(write, little_memory):
    path = write("1 1400000:1\n-1 1:1\n", "data")
    assert train(path)[0].X.shape == (2, 1_400_000)
    with refused(path, "memory"):
        train(path, dense=True)


def test_text_that_expands_beyond_memory(write, little_memory):
    path = write(gzip.compress(b"1 1:1\n" * 2_000_000, 1), "data.gz")
    with refused(path, "memory"):
        train(path)


def test_table_options_are_not_silently_ignored(write):
    path = write(CLEAN, "data")
    with refused(path, "--ignore does not apply"):
        train(path, ignore=("1",))


def kernel_text(K, serials, labels):
    return "".join(
        f"{label} 0:{serial} " + " ".join(f"{i}:{v}" for i, v in enumerate(row, 1)) + "\n"
        for label, serial, row in zip(labels, serials, K.tolist(), strict=True)
    )


@pytest.mark.parametrize("rows", [[0, 1, 2, 3, 4], [3, 0, 4, 2, 1], [3, 1, 2]])
def test_precomputed_text_is_a_kernel_matrix(write, rows):
    points = np.random.default_rng(0).normal(size=(7, 3))
    K, labels = points @ points[:5].T, [row % 2 for row in rows]
    data, schema = train(write(kernel_text(K[rows], np.add(rows, 1), labels), "train"))
    rows, labels = sorted(rows), [row % 2 for row in sorted(rows)]
    assert (data.X.tolist(), data.y.tolist()) == (K[np.ix_(rows, rows)].tolist(), labels)
    test = later(write(kernel_text(K[5:], ["?", 9], [1, 0]), "test"), schema, labelled=True)
    assert (test.X.tolist(), test.y.tolist(), test.notes) == (K[5:, rows].tolist(), [1, 0], ())
    with refused(path := write(kernel_text(K[5:, :3], [1, 2], [1, 0]), "short"), "up to index 3"):
        later(path, schema)


def test_a_serial_number_does_not_shift_the_columns_of_a_model_from_python(write):
    path = write("1 0:1 1:5 2:6\n", "test")
    with refused(path, "--index-base 1"):
        later(path, Schema(2))
    assert later(path, Schema(2), index_base=1).X.tolist() == [[5, 6]]


def test_a_count_at_index_zero_is_not_taken_for_a_serial_number(write):
    features = np.random.default_rng(0).normal(size=(4, 4))
    data, _ = train(write(kernel_text(features, [1, 2, 3, 4], [0, 1, 0, 1]), "train"))
    assert dense(data.X).tolist() == np.c_[1:5, features].tolist()


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    os.write(writer, CLEAN)
    os.close(writer)
    try:
        assert dense(train(f"/dev/fd/{reader}")[0].X).tolist() == X
    finally:
        os.close(reader)
