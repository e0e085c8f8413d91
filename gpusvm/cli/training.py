"""What `train` and `tune` share: read the file, fit, save and report."""

import sys
import time
from pathlib import Path
from typing import Any

import click

from ..files.atomic import STDOUT, check_output
from ..files.data.options import ReadOptions
from ..files.models.input_schema import with_schema
from ..files.models.model_file import save
from ..files.models.steps import svm_of
from .checkpoint import CheckpointFile
from .description import describe, summary_fields
from .hints import hint_at_constant_fit, hint_at_scaling
from .inputs import data_paths, require_device
from .messages import Exit
from .recipe import Recipe, svm_keywords
from .results import print_fields, print_json
from .streaming import streamed


def model_path(path: str, reading: ReadOptions, output: str | None) -> str:
    """Where the model of the data at `path` may be saved."""
    if output == STDOUT:
        raise click.UsageError("A model is saved to a file, not to standard output.")
    name = Path(path).stem if Path(path).suffix in (".gz", ".bz2", ".xz") else path
    name = Path(name).resolve().name if Path(name).is_dir() else name  # "." has a name too
    check_output(output := output or f"{Path(name).stem}.gpusvm", data_paths(path, reading))
    return output


class Training:
    """A training file's data, the model to fit on it, and the place to save that."""

    def __init__(
        self, recipe: Recipe, path: str, reading: ReadOptions, output: str | None,
        scheduler: str | None = None, needs_all_rows: bool = True,
    ) -> None:  # fmt: skip
        self.recipe, self.inputs = recipe, data_paths(path, reading)
        self.output = model_path(path, reading, output)
        require_device(recipe.parameters.get("device"))
        self._streamed = table = streamed(recipe, path, reading, scheduler, needs_all_rows)
        self.data, self.schema = (table.summary, table.schema) if table else recipe.read(path, reading)
        self._shown = table.sample if table else self.data
        self.model = recipe.build(self.data, self.schema)
        if self._shown and not recipe.scale:
            hint_at_scaling(svm_of(self.model), self._shown, self.schema)

    def fit_and_save(self, **parameters: Any) -> dict[str, Any]:
        """The figures of `--json`."""
        model, data, started = self.model, self.data, time.perf_counter()
        svm = svm_of(model).set_params(verbose=True, **parameters)
        with CheckpointFile(Path(f"{self.output}.checkpoint"), model, data).kept():
            with self.recipe.reworded(svm):
                if self._streamed:
                    self._streamed.fit(model)
                else:
                    model.fit(data.X, data.y, **svm_keywords(model, sample_weight=data.sample_weight))
            svm.set_params(verbose=False)
            seconds = time.perf_counter() - started
            save(with_schema(model, self.schema), self.output)
        if self._shown:
            hint_at_constant_fit(model, self._shown, self.recipe.parameters, is_tuned=bool(parameters))
        figures = {"model": self.output, **describe(model, self.schema), "seconds": seconds}
        return figures | {"target_spread": self.recipe.spread(data)}


def report(figures: dict[str, Any], scores: dict[str, Any] | None, as_json: bool) -> None:
    """Print a saved model's figures and its cross-validation, and end with the code that its fit deserves."""
    if as_json:
        print_json(figures)
    else:
        spread, is_linear = figures["target_spread"], "loss" in figures["parameters"]
        more = {
            "Target spread": spread
            and f"{spread:.6g}" + ", the unit of the default C, epsilon and tol" * (not is_linear),
            "Cross-validation": scores and _score_line(scores),
            "Time": f"{figures['seconds']:.2f} s",
            "Saved": figures["model"],
        }
        print_fields(summary_fields(figures) | more)
    if not figures["converged"]:
        sys.exit(Exit.UNCONVERGED)


def _score_line(scores: dict[str, Any]) -> str:
    best = scores["results"][0]
    return (
        f"{scores['metric']} {best['mean_test_score']:.5g} ± {best['std_test_score']:.2g} over "
        f"{scores['folds']} folds (training {best['mean_train_score']:.5g})"
        + ("" if best["converged"] else ", NOT CONVERGED")
    )
