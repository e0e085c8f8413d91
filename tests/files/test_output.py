import csv
import errno
import gzip
import os
import stat
import subprocess
import sys

import numpy as np
import pytest

from gpusvm.files.atomic import atomic_write, check_output
from gpusvm.files.predictions import prediction_writer
from tests.files.helpers import refused


def replace_with(path, content):
    with atomic_write(path) as file:
        file.write(content)


def test_a_full_disk_leaves_the_old_file_and_no_litter(write, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = write("old")
    monkeypatch.setattr(os, "fsync", fail)
    with refused(path, "No space left"):
        replace_with(path, b"new")
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_an_interrupt_leaves_the_old_file_and_no_litter(write):
    path = write("old")
    with pytest.raises(KeyboardInterrupt), prediction_writer(path) as append:
        append(np.arange(3))
        raise KeyboardInterrupt
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_sudden_death_leaves_the_old_file(write):
    path = write("old")
    script = (
        "import os, sys; from gpusvm.files.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file: file.write(b'new'); file.flush(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert path.read_text() == "old"


def test_permissions_and_links_are_kept(tmp_path, write):
    path, link, new = write("old"), tmp_path / "link", tmp_path / "new"
    replace_with(new, b"")
    assert new.stat().st_mode == path.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    replace_with(link, b"new")
    assert (link.is_symlink(), path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (True, "new", 0o600)


def test_streams_are_written_in_place(write, capsysbinary):
    path = write("old ")
    with path.open("ab") as redirected:
        check_output(f"/dev/fd/{redirected.fileno()}")
        replace_with(f"/dev/fd/{redirected.fileno()}", b"new")
    assert path.read_text() == "old new"
    replace_with("-", b"shown")
    assert capsysbinary.readouterr().out == b"shown"


def test_bad_outputs_are_found_early(tmp_path, write):
    data = write("input")
    check_output(tmp_path / "fine", [data])
    assert list(tmp_path.iterdir()) == [data]
    (tmp_path / "soft").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data)
    (tmp_path / "loop").symlink_to("loop")
    cases = {"data.csv": "is the input", "soft": "is the input", "hard": "is the input", "": "is a folder"}
    cases |= {"absent/out": "create its folder", "loop": "cannot be written", "x" * 300: "cannot be written"}
    for name, message in cases.items():
        with refused(tmp_path / name, message):
            check_output(tmp_path / name, [data])


@pytest.mark.parametrize("labels", [np.array([1, -1, 7]), np.array(["a", "b", "longest"], dtype=object)])
def test_npy_grows_by_chunks(tmp_path, labels):
    with prediction_writer(tmp_path / "out.npy", classes=labels) as append:
        append(labels[:1])
        append(np.tile(labels, 400))
    assert np.load(tmp_path / "out.npy").tolist() == [labels[0], *labels.tolist() * 400]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("out.csv", "ref,prediction,p_a,p_b\n007,1,0.25,-0.75\n007,1,0.25,-0.75\n"),
        ("out.TSV.gz", "ref\tprediction\tp_a\tp_b\n007\t1\t0.25\t-0.75\n007\t1\t0.25\t-0.75\n"),
        ("out.txt", "007\t1\t0.25\t-0.75\n007\t1\t0.25\t-0.75\n"),
        ("out.npy", [[0.25, -0.75]] * 2),
    ],
)
def test_identifiers_and_scores(tmp_path, name, expected):
    path = tmp_path / name
    with prediction_writer(path, score_names=["p_a", "p_b"], id_name="ref") as append:
        for _ in range(2):
            append(np.array([1]), np.array([[0.25, -0.75]]), np.array(["007"]))
    if name.endswith(".npy"):
        assert np.load(path).tolist() == expected
    else:
        assert (
            gzip.decompress(path.read_bytes()).decode() if ".gz" in name else path.read_text()
        ) == expected


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"]
    harmless = ["-3", "-1.5e-3", "+1", "-", 'a,"b"\nc']
    with prediction_writer(tmp_path / "out.csv", id_name="=id") as append:
        append(np.array(formulas + harmless), ids=np.array(formulas + harmless, dtype=object))
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "prediction"]
    assert rows == [[text, text] for text in [*(f"'{formula}" for formula in formulas), *harmless]]


def test_plain_text_has_one_line_for_each_row(tmp_path):
    with prediction_writer(tmp_path / "out") as append:
        append(np.array(["=a", "b\nc"]))
    assert (tmp_path / "out").read_text() == "=a\nb\\nc\n"
