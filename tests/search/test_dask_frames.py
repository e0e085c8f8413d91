"""Searches and cross-validation of Dask frames."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

import gpusvm


def test_a_dask_frame_is_searched_like_a_pandas_one():
    table = pd.DataFrame(np.random.default_rng(0).random((90, 3)), columns=["a", "b", "w"])

    def scores(table):
        X, y, svm = table[["a", "b"]], table.a > table.w, gpusvm.LinearSVC()
        search = gpusvm.GridSearchCV(svm, {"C": [0.1, 1]}).fit(X, y, sample_weight=table.w)
        return [search.best_score_, *search.feature_names_in_, *gpusvm.cross_val_score(svm, X, y)]

    assert scores(dd.from_pandas(table, npartitions=3)) == scores(table)
