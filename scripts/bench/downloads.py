"""Making a workload's data file from its public downloads."""

import bz2
import gzip
import lzma
import sys
from io import BytesIO
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_files

from . import Record
from .workloads import Workload

_DECOMPRESSORS = {".bz2": bz2.decompress, ".gz": gzip.decompress}


def _fetch(url: str) -> bytes:
    print(f"Downloading {url}", file=sys.stderr)
    try:
        with urlopen(url, timeout=60) as response:
            return _DECOMPRESSORS.get(Path(url).suffix, bytes)(response.read())
    except (OSError, EOFError) as error:
        raise OSError(f"cannot download {url}: {error}. Try again, or name other workloads.") from None


def _from_libsvm(contents: list[bytes], origin: Record) -> list[np.ndarray]:
    arrays = load_svmlight_files(list(map(BytesIO, contents)))
    return [array.toarray() if sparse.issparse(array) else array for array in arrays]


def _from_csv(contents: list[bytes], origin: Record) -> list[np.ndarray]:
    table = pd.read_csv(BytesIO(contents[0]), header=None)
    y = np.unique(table.pop(origin["label"]), return_inverse=True)[1]
    X, rows = table.to_numpy(), origin.get("training_rows")
    return [X[:rows], y[:rows], X[rows:], y[rows:]] if rows else [X, y]


def _from_idx(contents: list[bytes], origin: Record) -> list[np.ndarray]:
    """MNIST's format: images after a header of 16 bytes, and labels after one of 8."""
    arrays = []
    for images, labels in zip(contents[::2], contents[1::2], strict=True):
        y = np.frombuffer(labels, np.uint8, offset=8)
        arrays += [np.frombuffer(images, np.uint8, offset=16).reshape(len(y), -1), y]
    return arrays


_READERS = {"libsvm": _from_libsvm, "csv": _from_csv, "idx": _from_idx}


def download(path: Path, origin: Record) -> None:
    """`origin` is the file's entry under `downloads` in the workloads file."""
    contents = [_fetch(url) for url in origin["urls"]]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"partial-{path.name}")
    if path.suffix == ".npz":
        arrays = _READERS[origin.get("format", "libsvm")](contents, origin)
        np.savez_compressed(partial, **dict(zip(("X", "y", "X_test", "y_test"), arrays, strict=False)))
    else:
        partial.write_bytes(lzma.compress(contents[0]) if path.suffix == ".xz" else contents[0])
    partial.replace(path)


def provide_data(chosen: list[Workload], may_download: bool) -> None:
    for workload in chosen:
        for path, origin in workload.downloads.items():
            if path.exists():
                continue
            if not may_download:
                raise FileNotFoundError(f"there is no file {path}; add --download to fetch it")
            download(path, origin)
