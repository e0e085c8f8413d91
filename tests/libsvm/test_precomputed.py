import numpy as np
import pytest
from click.testing import CliRunner

from gpusvm.cli import main
from tests.libsvm.helpers import kernel_nodes, libsvm_predict, problem, write_data


@pytest.mark.parametrize("count", [40, 25])
def test_shuffled_kernel_text_trains_and_exports(tmp_path, monkeypatch, count):
    monkeypatch.chdir(tmp_path)
    X, y = problem(classes=2, rows=70)
    K, rows = X @ X[:40].T, np.random.default_rng(0).permutation(40)[:count]
    write_data(tmp_path / "train", kernel_nodes(K[rows], (rows + 1).tolist()), y[rows])
    write_data(tmp_path / "test", test := kernel_nodes(K[40:]), y[40:])
    for command in (
        "train train -k precomputed -o a.gpusvm",
        "predict a.gpusvm test -o labels.txt",
        "export a.gpusvm --format libsvm -o a.model",
    ):
        assert CliRunner().invoke(main, command.split()).exit_code == 0
    predicted = np.loadtxt("labels.txt")
    assert np.mean(predicted == y[40:]) > 0.7
    assert predicted.tolist() == libsvm_predict("a.model", test)[0].tolist()
