"""A folder of Parquet files gives the model of the same rows in one file, even if it is beyond memory."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpusvm
from gpusvm.cli import streaming
from gpusvm.files.data import dataset, npy
from gpusvm.files.data.options import ReadOptions
from gpusvm.files.data.reading import read_training
from gpusvm.files.data.tables import in_parts

STREAMED = "--memory-limit 2MB"
COMMON = "--target label --tol 1e-10 --device cpu"


def write_folder(table):
    """As Spark would, by year, but with files that differ. The same rows are in all.parquet."""
    for number, (_, part) in enumerate(table.groupby(np.arange(len(table)) // 100)):
        (folder := Path("data", f"year={part.year.iloc[0]}")).mkdir(parents=True, exist_ok=True)
        part = part.drop(columns="year").set_axis(part.index.astype(str))
        if number % 2:
            part = part[part.columns[::-1]].astype({"count": float, "colour": "category"})
        part.to_parquet(folder / f"part.{number}.parquet", row_group_size=40)
        (folder / f".part.{number}.parquet.crc").write_bytes(b"crc")
    table[:0].astype(str).to_parquet("data/empty.parquet")
    Path("data/_SUCCESS").touch()
    table.to_parquet("all.parquet")


@pytest.fixture
def table(run, monkeypatch):
    monkeypatch.setattr(in_parts, "_JUDGED_ROWS", 200)
    monkeypatch.setattr(dataset, "CHUNK_CELLS", 3000)
    random, count = np.random.default_rng(0), 1200
    table = pd.DataFrame(
        {
            "size": 50 + 9 * random.standard_normal(count),
            "count": random.integers(0, 9, count),
            "flag": random.integers(0, 2, count) * 1.0,
            "colour": random.choice(["red", "blue"], count),
            "town": [f"town {number}" for number in random.integers(0, 150, count)],
            "price": random.standard_normal(count),
            "weight": random.random(count),
        }
    )
    table["price"] += table["size"] / 9 - 2 * (table.colour == "red")
    table["label"] = np.where(table.price > 4.5, "dear", "cheap")
    table["year"] = np.repeat([2020, 2021], count // 2)
    table.loc[1100, "colour"] = "green"
    for name, gaps in {"size": [3, 700], "flag": [5], "colour": [900], "label": [20]}.items():
        table.loc[gaps, name] = None
    write_folder(table)
    return table


def assert_same_model(run, options, of_folder):
    expected = run(f"train all.parquet {options} -o whole.gpusvm --json").json
    found = run(f"train data {options} {of_folder} --json").json
    assert found["target_spread"] == expected["target_spread"]
    folder, whole = gpusvm.load("data.gpusvm"), gpusvm.load("whole.gpusvm")
    assert list(folder[0].get_feature_names_out()) == list(whole[0].get_feature_names_out())
    assert folder[-1].shape_fit_ == whole[-1].shape_fit_
    for name in ("origins_", "units_"):
        np.testing.assert_allclose(getattr(folder[0], name), getattr(whole[0], name), rtol=1e-12)
    np.testing.assert_allclose(folder[0].schema_.fill_values, whole[0].schema_.fill_values, rtol=1e-12)
    rows = pd.read_parquet("all.parquet")
    method = "decision_function" if hasattr(whole, "decision_function") else "predict"
    np.testing.assert_allclose(getattr(folder, method)(rows), getattr(whole, method)(rows), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        "-e linear-svc --missing fill --scale standard --ignore town --class-weight dear=2",
        "-e linear-svc --missing drop --ignore year --weight-column weight",
        "-e linear-svr --target price --missing fill --scale minmax --loss squared_epsilon_insensitive",
        "-e svr --target price --max-vectors 10 --missing drop --scale standard --ignore town --tol 1e-6",
    ],
)
def test_a_folder_beyond_memory_gives_one_files_model(run, table, monkeypatch, options):
    fits, fit = [], streaming.StreamedTable.fit
    monkeypatch.setattr(streaming.StreamedTable, "fit", lambda *given: fits.append(fit(*given)))
    assert_same_model(run, f"{COMMON} {options}", STREAMED)
    assert len(fits) == 1


def test_an_exact_fit_reads_a_folder_whole_and_later_commands_take_one(run, table):
    assert_same_model(run, "--target label --missing fill --scale standard --ignore town", "")
    assert run("predict data.gpusvm data").stdout == run("predict data.gpusvm all.parquet").stdout
    assert "is the input" in run("predict data.gpusvm data -o data/empty.parquet", 1).stderr
    assert run("evaluate data.gpusvm data --json").json == run("evaluate data.gpusvm all.parquet --json").json


def test_what_a_sample_would_miss_is_named_by_its_row(run, table):
    table["size"] = table["size"].astype(str)
    table.loc[1150, "size"] = "large"
    write_folder(table)
    result = run(f"train data -e linear-svc {COMMON} {STREAMED}", 1)
    assert "data: row 1151, column 'size': 'large' is not a number" in result.stderr


def test_refusals_name_the_cure(run, table, monkeypatch):
    assert "name the target with --target" in run("train data", 1).stderr
    assert "row 4, column 'size'" in run(f"train data -e linear-svc {COMMON} {STREAMED}", 1).stderr
    assert "--max-vectors" in run("train data --scheduler tcp://127.0.0.1:1", 2).stderr
    assert "is the input" in run("train data -o data/empty.parquet", 1).stderr
    Path("data/year=2021/cut.parquet").write_bytes(b"PAR1")
    assert "cut.parquet: is damaged" in run("train data --target label", 1).stderr
    Path("data/year=2021/cut.parquet").unlink()
    monkeypatch.setattr(streaming, "host_memory", lambda: 1000)
    assert "-e linear-svc, -e linear-svr or --max-vectors" in run("train data --target label", 5).stderr
    Path("data/_delta_log").mkdir()
    assert "export it as plain Parquet" in run("train data --target label", 1).stderr


def test_a_large_npy_file_stays_mapped(run, monkeypatch):
    X = np.random.default_rng(0).standard_normal((300, 3))
    np.save("data.npy", np.column_stack([X, X[:, 0] > X[:, 1]]))
    run("train data.npy -e linear-svc --tol 1e-12 -o read.gpusvm")
    monkeypatch.setattr(npy, "_MAPPED_BYTES", 100)
    assert isinstance(read_training("data.npy", ReadOptions())[0].X, np.memmap)
    run("train data.npy -e linear-svc --tol 1e-12")
    np.testing.assert_allclose(gpusvm.load("data.gpusvm").coef_, gpusvm.load("read.gpusvm").coef_, atol=1e-4)
