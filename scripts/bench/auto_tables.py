"""The data of scripts/benchmark-auto, as raw as it comes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from .workloads import Data, _read


@dataclass(frozen=True)
class Table:
    name: str
    read: Callable[[], Data]
    is_regression: bool = False  # for the untuned models; `auto` is not told


def churn(rows: int, seed: int = 0) -> pd.DataFrame:
    """Customers with an identifier, a date, text and gaps. A sixth leave, by a mostly linear rule."""
    random = np.random.default_rng(seed)
    months, fee = random.integers(1, 73, rows), random.uniform(20, 120, rows).round(2)
    contract = random.choice(["monthly", "one year", "two years"], rows, p=[0.55, 0.25, 0.2])
    payment, calls = random.choice(["card", "cheque", "transfer"], rows), random.poisson(1.5, rows)
    odds = -3.4 - 0.035 * months + 0.015 * fee + 1.4 * (contract == "monthly") + 0.5 * (payment == "cheque")
    odds += 0.3 * calls + 0.5 * ((months < 6) & (fee > 80))
    table = pd.DataFrame({
        "customer": [f"C-{number:06d}" for number in random.permutation(rows)],
        "joined": (np.datetime64("2024-01-01") - 30 * months - random.integers(0, 30, rows)).astype(str),
        "months": months, "fee": fee, "paid": (months * fee).round(2), "calls": calls, "contract": contract,
        "payment": payment, "region": random.choice(list("ABCDEFGH"), rows),
        "age": random.integers(18, 85, rows),
    })  # fmt: skip
    for name in ("paid", "age", "payment"):
        table[name] = table[name].mask(random.random(rows) < 0.04)
    return table.assign(left=np.where(random.logistic(size=rows) < odds, "yes", "no"))


def _split(table: pd.DataFrame, target: int = -1) -> Data:
    table = table.rename(columns=lambda name: f"x{name}" if isinstance(name, int) else name)
    return Data.split(table.drop(columns=table.columns[target]), table.iloc[:, target].to_numpy())


def _bundled(name: str) -> Data:
    return _split(getattr(datasets, f"load_{name}")(as_frame=True).frame)


def _csv(path: Path, target: int = -1, has_header: bool = False) -> Data:
    return _split(pd.read_csv(path, header=0 if has_header else None), target)


def tables(folder: Path | None) -> list[Table]:
    """Those that need no folder, and then those that it holds, from small to large."""
    found = [Table(name, partial(_bundled, name)) for name in ("iris", "wine", "breast_cancer", "digits")]
    found += [
        Table("diabetes", partial(_bundled, "diabetes"), True),
        Table("churn", lambda: _split(churn(7000))),
    ]
    if folder is None:
        return found
    options = {"iris": {"has_header": True}, "penguins": {"has_header": True, "target": 0}}
    for path in sorted(folder.glob("raw/*.csv")):
        found.append(
            Table(path.name, partial(_csv, path, **options.get(path.stem, {})), path.stem == "abalone")
        )
    files = [[f"raw/{name}"] for name in ("heart_scale", "svmguide3")] + [
        ["raw/svmguide1", "raw/svmguide1.t"]
    ]
    files += [[f"{name}.npz"] for name in ("magic", "cadata", "letter", "a9a", "ijcnn1", "w8a", "skin")]
    files += [["sector.svm.xz", "sector.t.svm.xz"], ["fashion_mnist.npz"], ["covtype.npz"]]
    for paths in ([folder / name for name in names] for names in files):
        if all(path.exists() for path in paths):
            name = paths[0].name.partition(".")[0]
            found.append(Table(name, partial(_read, paths), name == "cadata"))
    return found
