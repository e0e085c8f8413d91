"""Small data sets, and LIBSVM itself as the reference."""

import ctypes

import numpy as np
from libsvm import svm, svmutil

#: In order of first appearance, which is not the sorted order.
LABELS = [7, -3, 12, 0]


def problem(svm_type=0, classes=4, rows=120, width=4, seed=0):
    """Values have few digits, so that LIBSVM's own model files hold them exactly."""
    random = np.random.default_rng(seed)
    X = (random.normal(size=(rows, width)) * (random.random((rows, width)) < 0.85)).round(3)
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + 0.4 * random.normal(size=rows)
    if svm_type >= 3:
        return X, signal.round(3)
    if svm_type == 2:
        return X, np.where(np.abs(signal) < 1.5, 1, -1)
    y = np.array(LABELS)[np.argsort(np.argsort(signal)) * classes // rows]
    y[:classes] = LABELS[:classes]
    return X, y


def nodes(X, base=1):
    """Rows as LIBSVM's Python interface takes them."""
    return [{index: value for index, value in enumerate(row, base) if value} for row in X.tolist()]


def kernel_nodes(K, serials=None):
    serials = range(1, len(K) + 1) if serials is None else serials
    return [dict(enumerate([serial, *row])) for serial, row in zip(serials, K.tolist(), strict=True)]


def write_data(path, rows, y):
    lines = (
        " ".join([str(label), *(f"{i}:{v}" for i, v in row.items())])
        for row, label in zip(rows, y, strict=True)
    )
    path.write_text("\n".join(lines) + "\n")
    return path


def libsvm_train(rows, y, flags, path=None):
    ctypes.CDLL(None).srand(1)  # as in a new svm-train process
    model = svmutil.svm_train(list(map(float, y)), rows, f"-q {flags}")
    if path:
        svmutil.svm_save_model(str(path), model)
    return model


def libsvm_predict(path, rows, probability=False):
    """The predictions, and the decision values or probabilities in the file's order."""
    model = svmutil.svm_load_model(str(path))
    # Not `svmutil.svm_predict`: in 3.37 it overruns its buffer for ν-SVC with more than two classes.
    predict = svm.libsvm.svm_predict_probability if probability else svm.libsvm.svm_predict_values
    classes, is_kernel = model.get_nr_class(), model.param.kernel_type == svm.kernel_names.PRECOMPUTED
    buffer = (ctypes.c_double * (classes if probability else classes * (classes - 1) // 2))()
    predictions, values = [], []
    for row in rows:
        predictions.append(predict(model, svm.gen_svm_nodearray(row, isKernel=is_kernel)[0], buffer))
        values.append(list(buffer))
    return np.array(predictions), np.array(values)
