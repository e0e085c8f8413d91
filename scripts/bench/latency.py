"""Small jobs, where overhead is all there is."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from . import CHECKOUT, Record
from .contenders import Contender
from .timing import median_seconds
from .workloads import clusters


def in_process(contender: Contender) -> Record:
    """Seconds by job."""
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn is retiring `probability`
    data = clusters(4000, 16).with_features(lambda X: X.astype(contender.dtype))

    def fit(rows: int, **params: bool) -> object:
        return contender.estimator("SVC", **params).fit(data.X[:rows], data.y[:rows])

    with contender.running():
        plain, calibrated = fit(4000), fit(4000, probability=True)
        jobs = {
            "fit, 200 rows": (lambda: fit(200), 200),
            "predict, 1 row": (lambda: plain.predict(data.X_test[:1]), 1000),
            "fit, 4,000 rows": (lambda: fit(4000), 7),
            "fit with probabilities, 4,000 rows": (lambda: fit(4000, probability=True), 7),
            "predict, 1,000 rows": (lambda: plain.predict(data.X_test), 21),
            "predict_proba, 1,000 rows": (lambda: calibrated.predict_proba(data.X_test), 21),
        }
        return {name: median_seconds(*job)[0] for name, job in jobs.items()}


def command_line(device: str) -> Record:
    """Seconds by command, from the start of the process to its end."""
    data = clusters(200, 16)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), X=data.X, y=data.y)
        settings = {"NUMBA_CACHE_DIR": folder, "CUPY_CACHE_DIR": folder, "PYTHONPATH": str(CHECKOUT)}

        def seconds(arguments: str, repeats: int) -> float:
            command = [sys.executable, "-m", "gpusvm", *arguments.split(), "--device", device]
            options = {"cwd": folder, "env": os.environ | settings, "stdout": subprocess.DEVNULL}
            return median_seconds(lambda: subprocess.run(command, check=True, **options), repeats)[0]

        train, predict = "train data.npz", "predict data.gpusvm data.npz -o labels.npy"
        return {
            "gpusvm train, 200 rows, nothing compiled": seconds(train, 1),
            "gpusvm train, 200 rows": seconds(train, 3),
            "gpusvm predict, first run": seconds(predict, 1),
            "gpusvm predict": seconds(predict, 3),
        }
