"""Compile the CPU back end's common loops into Numba's cache, so that an image's first fit starts at once."""

import numpy as np
from scipy import sparse

import gpusvm

random = np.random.default_rng(0)
labels = np.arange(3000) % 2
for X in (
    random.normal(size=(3000, 4)),
    random.normal(size=(3000, 200)),
    sparse.random_array((3000, 2000), density=0.005, format="csr", rng=random),
):
    for rows in (200, 3000):
        gpusvm.SVC(device="cpu").fit(X[:rows], labels[:rows]).predict(X[:rows])
