"""Several labels for a row, from every format that can hold them."""

import numpy as np
import pytest
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

from gpusvm.files.data.schema import Schema
from tests.files.helpers import dense, later, refused, train

X = np.array([[2.0, 1], [0, 3], [0, 0], [4, 0], [1, 1]])
Y = np.array([[1, 1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1], [1, 1, 1]])


@pytest.mark.parametrize("kind", ["text", "npz", "npy", "mat", "sparse mat"])
def test_every_format_gives_the_label_matrix(tmp_path, small_chunks, kind):
    path, options = tmp_path / "data", {}
    with path.open("wb") as file:
        if kind == "text":
            dump_svmlight_file(X, Y, file, multilabel=True, zero_based=False)
        elif kind == "npz":
            np.savez(file, X=X, y=Y.astype(bool))
        elif kind == "npy":
            np.save(file, X)
            np.save(options.setdefault("labels", tmp_path / "y.npy"), Y)
        else:
            io.savemat(file, {"X": X, "y": Y * 1.0 if kind == "mat" else sparse.csc_array(Y * 1.0)})
    whole, schema = train(path, **options)
    assert Schema.from_json(schema.to_json()).label_names == ("0", "1", "2")
    for data in (whole, later(path, schema, labelled=True, **options)):
        assert (dense(data.X).tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
    assert later(path, schema).X.tolist() == X.tolist()


def test_a_later_file_lines_up_by_label(write):
    data, schema = train(write("10,2 1:1\n7 1:2\n", "train"))
    assert (schema.label_names, data.y.tolist()) == (("2", "7", "10"), [[1, 0, 1], [0, 1, 0]])
    test = later(write("10 1:1\n1:5\n3 1:2\n", "test"), schema, labelled=True)
    assert test.y.tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert "'3'" in test.notes[0]


def test_targets_that_do_not_fit_are_refused(tmp_path, write):
    np.savez(path := tmp_path / "data.npz", X=X, y=Y, fewer=Y[:, :2], counts=2 * Y)
    with refused(path, "2 targets a row and the model predicts 3"):
        later(path, train(path)[1], labelled=True, target="fewer")
    with refused(path, "0 or 1 for each label"):
        train(path, target="counts")
    with refused(path := write("1,5 1:1\n2,5 1:2\n", "prices"), "line 1"):
        train(path, regression=True)
