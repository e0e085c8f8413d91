import json
from pathlib import Path

import pytest
from matplotlib import colormaps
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
    (rows,) = (dots for dots in drawn[0].collections if dots.get_label() == "rows")
    is_setosa = (rows.get_facecolors() == colormaps["tab10"](0)).all(axis=1)
    assert sorted(rows.get_offsets()[is_setosa].round(9).tolist()) == sorted(iris[0][:50, [3, 2]].tolist())
    run("plot convergence iris.gpusvm -o fit.svg")
    assert "<svg" in Path("fit.svg").read_text()


def test_tube_and_precision_against_recall(run, iris, drawn):
    run("train iris.csv -e svr --target pw --ignore species --ignore sl --ignore sw --epsilon 0.25")
    run("plot tube iris.gpusvm iris.csv")
    assert (drawn[0].get_xlabel(), drawn[0].get_ylabel()) == ("pl", "pw")
    assert "Draw its tube" in run("plot precision-recall iris.gpusvm iris.csv", 1).stderr
    run("train iris.csv -C 0.05")
    run("plot precision-recall iris.gpusvm iris.csv --positive virginica")
    area = run("evaluate iris.gpusvm iris.csv --positive virginica --json").json["pr_auc"]
    assert drawn[1].lines[0].get_label() == f"virginica (PR-AUC {area:.3f})"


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
        ("tube iris.gpusvm iris.csv", 1, "Only a regression"),
        ("precision-recall iris.gpusvm iris.csv --positive rose", 1, "not one of 'setosa'"),
        ("search iris.csv", 1, "gpusvm tune --json"),
    ],
)
def test_refusals(run, iris, arguments, code, message):
    run("train iris.csv")
    assert message in run(f"plot {arguments}", code).stderr
    assert not list(Path().glob("*.png"))
