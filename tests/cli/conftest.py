import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_iris

from gpusvm.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in an empty folder and check its exit code. With --json, `.json` is its result."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        if "--json" in line and result.stdout:
            result.json = json.loads(result.stdout, parse_constant=pytest.fail)
        return result

    return run


@pytest.fixture
def iris(tmp_path):
    """X and y, also written as iris.npz and, with names for the columns and classes, as iris.csv."""
    data = load_iris(as_frame=True)
    X, y = data.data.to_numpy(), data.target.to_numpy()
    np.savez(tmp_path / "iris.npz", X=X, y=y)
    table = data.data.set_axis(["sl", "sw", "pl", "pw"], axis=1).assign(species=data.target_names[y])
    table.to_csv(tmp_path / "iris.csv", index=False)
    return X, y
