import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def drawn(monkeypatch):
    """The main axes of each figure that is saved."""
    axes, save = [], Figure.savefig

    def spy(figure, *arguments, **keywords):
        axes.append(figure.axes[0])
        save(figure, *arguments, **keywords)

    monkeypatch.setattr(Figure, "savefig", spy)
    return axes


def test_boundary_and_convergence(run, iris, drawn):
    run("train iris.csv --scale standard")
    assert (
        run("plot boundary iris.gpusvm iris.csv --features pw 3 --json").json["output"] == "iris-boundary.png"
    )
    assert Path("iris-boundary.png").read_bytes().startswith(b"\x89PNG")
    assert (drawn[0].get_xlabel(), drawn[0].get_ylabel()) == ("pw", "pl")
    (setosa,) = (dots for dots in drawn[0].collections if dots.get_label() == "setosa")
    assert sorted(setosa.get_offsets().tolist()) == sorted(iris[0][:50, [3, 2]].tolist())
    run("plot convergence iris.gpusvm -o fit.svg")
    assert "<svg" in Path("fit.svg").read_text()


def test_search(run, drawn):
    scores = {(1, 0.1): 0.7, (1, 1): None, (10, 0.1): 0.9, (10, 1): 0.8}
    results = [{"params": {"C": C, "gamma": gamma}, "mean_test_score": s} for (C, gamma), s in scores.items()]
    Path("search.json").write_text(json.dumps({"metric": "accuracy", "results": results}))
    run("plot search search.json")
    assert drawn[0].images[0].get_array().tolist() == [[0.7, None], [0.9, 0.8]]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("boundary iris.gpusvm iris.csv --features pw stem", 1, "one of 'sl'"),
        ("boundary iris.gpusvm iris.csv --features pw pw", 1, "two different"),
        ("convergence iris.gpusvm -o fit.doc", 2, ".png"),
        ("convergence iris.gpusvm -o absent/fit.png", 1, "cannot be written"),
        ("search iris.csv", 1, "gpusvm tune --json"),
    ],
)
def test_refusals(run, iris, arguments, code, message):
    run("train iris.csv")
    assert message in run(f"plot {arguments}", code).stderr
    assert not list(Path().glob("*.png"))
