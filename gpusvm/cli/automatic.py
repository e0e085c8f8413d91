"""`gpusvm auto`: from a file to a saved model, its report, and the `train` command that repeats it."""

import os
import shlex
import sys
import time
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click

from ..estimators.classifiers import SVC
from ..estimators.progress import status_display
from ..files.data.dataset import Dataset
from ..files.data.labels import as_classes, as_kind
from ..files.data.options import ReadOptions
from ..files.data.reading import read_training
from ..files.data.schema import Schema, label_kind
from ..files.errors import FileError, quoted
from ..files.models.input_schema import needs_encoder, with_schema
from ..files.models.model_file import save
from ..matrices import dense_if_cheap
from ..solver import Deadline
from ..tuning.automatic import choose, goal_for
from ..tuning.columns import left_out, read_without_refused
from ..tuning.decisions import decisions_of, held_out_lines
from ..tuning.goal import is_quantity
from ..tuning.job import Job
from .description import describe, summary_fields
from .inputs import report_reading, require_device
from .messages import Exit, flag
from .recipe import Recipe
from .results import counted, print_json, print_table
from .training import model_path

# Lines of `train` that the decisions and the score on untouched rows take the place of.
_REPLACED_LINES = ("Target", "Preprocessing", "Held out")
# A choice. Less time in the compiler is not worth a remark.
_NOTICED_SECONDS = 0.5


@dataclass
class AutomaticRun:
    """The fields are the command's options. Making one reads the file, chooses a model and saves it."""

    path: str
    started: float
    output: str | None
    max_time: float
    task: str | None
    metric: str | None
    probability: bool
    seed: int
    memory_limit: int | None
    device: str | None
    reading: ReadOptions

    def __post_init__(self) -> None:
        self._output = model_path(self.path, self.reading, self.output)
        require_device(self.device)
        self._data, self._schema = self._read()
        job = self._job(self._data, self._schema)
        with status_display("choosing", True) as show:
            deadline = Deadline(self.max_time - (time.monotonic() - self.started))
            self._choice = choose(replace(job, show=show), self._data, deadline)
        save(with_schema(self._choice.fit.model, self._schema), self._output)

    def _read(self) -> tuple[Dataset, Schema]:
        def read(options: ReadOptions) -> tuple[Dataset, Schema]:
            return read_training(self.path, options)

        options = replace(
            self.reading, missing=self.reading.missing or "fill", regression=self.task == "regression"
        )
        with status_display("reading", True):
            if Path(self.path).is_file() or Path(self.path).is_dir():
                (data, schema), self.reading, self._set_aside = read_without_refused(read, options)
            else:  # a pipe can be read only once
                (data, schema), self.reading, self._set_aside = read(options), options, []
        report_reading(replace(data, filled_rows=0))
        if (y := data.y) is None:
            raise FileError("has no labels or values to learn; name them with --target", self.path)
        if self.task is None and is_quantity(y):
            self.task, y = "regression", as_kind(y, "number")
        elif self.task != "regression" and y.ndim == 1:
            target = f"{self.path}: the target" + (f" {quoted(schema.target)}" if schema.target else "")
            y = as_classes(y, target, is_stated=self.task is not None)
        X = data.X if needs_encoder(schema) else dense_if_cheap(data.X)
        data = replace(data, X=X, y=y)
        return data, replace(schema, sparse=data.sparse, label_kind=label_kind(y))

    def _job(self, data: Dataset, schema: Schema) -> Job:
        def steps(scale: str | None) -> list[tuple[str, Any]]:
            return getattr(Recipe("svc", SVC, scale, False, {}).build(data, schema), "steps", [])[:-1]

        is_regression = self.task == "regression"
        if is_regression and self.probability:
            raise click.UsageError("--probability needs classes, and the target is a quantity; see --task.")
        scales = (None, "minmax") if data.sparse and not needs_encoder(schema) else ("standard", "minmax")
        placement = {"device": self.device or "auto", "memory_limit": self.memory_limit}
        goal = goal_for(data, is_regression, self.metric, self.probability)
        return Job(goal, steps, scales, placement, self.probability, self.seed)

    def _train_command(self) -> str:
        choice, setting, usual = self._choice, self._choice.fit.setting, ReadOptions()
        options: dict[str, Any] = {
            "estimator": setting.estimator,
            "scale": setting.scale,
            **setting.parameters,
        }
        if "pos_label" in options:
            options["positive"] = str(options.pop("pos_label"))
        options["classes"] = self.task == "classification"
        options["sample"] = choice.fit.rows if choice.is_of_sample else None
        options["seed"] = options.pop("random_state", None)
        options |= {
            field.name: value
            for field in fields(usual)
            if (value := getattr(self.reading, field.name)) != getattr(usual, field.name)
        }
        options |= {"device": self.device, "memory_limit": self.memory_limit, "output": self._output}
        options.pop("regression", None)
        words = ["gpusvm", "train", os.curdir + os.sep + self.path if self.path[0] == "-" else self.path]
        if options.get("header") is False:
            words.append("--no-header")
        for name, value in options.items():
            for one in value if isinstance(value, tuple) else [value]:
                if one is not None and one is not False:
                    words += [flag(name)] if one is True else [flag(name), _word(one)]
        return " ".join(map(_for_shell, words))

    def _decisions(self) -> dict[str, str]:
        target, filled = self._schema.target, self._data.filled_rows
        decisions = {
            "Target": target and quoted(target) + ("" if self.reading.target else ", the last column"),
            "Set aside": ", ".join(self._set_aside + left_out(self._schema, self.reading)),
            "Gaps": filled and f"filled with the training mean, in {counted(filled, 'row')}",
        }
        return {topic: text for topic, text in decisions.items() if text} | decisions_of(self._choice)

    def report(self, as_json: bool) -> None:
        """And end with the code that the fit deserves."""
        choice, command, seconds = self._choice, self._train_command(), time.monotonic() - self.started
        figures = {"model": self._output, **describe(choice.fit.model, self._schema), "seconds": seconds}
        if as_json:
            more = {
                "decisions": self._decisions(),
                "held_out": [score._asdict() for score in choice.scores],
                "held_out_rows": sum(tested.rows for tested in choice.tests),
                "time_bound": choice.is_time_bound,
                "compile_seconds": choice.compile_seconds,
                "command": command,
            }
            print_json(figures | more)
        else:
            summary = {
                name: text for name, text in summary_fields(figures).items() if name not in _REPLACED_LINES
            }
            first, *others = held_out_lines(choice)
            binds = ", which bound: more may give a better model" * choice.is_time_bound
            compiling = choice.compile_seconds if choice.compile_seconds >= _NOTICED_SECONDS else 0
            more_time = f"; and {compiling:.1f} s to compile or load the solver" * bool(compiling)
            spent = f"{seconds - compiling:.1f} s of {self.max_time:g}{binds}{more_time}"
            ending = {"Time": spent, "Saved": self._output}
            rows = [*self._decisions().items(), *summary.items(), ("Held out", first)]
            rows += [*(("", line) for line in others), *ending.items()]
            print_table(row for row in rows if row[1] is not None)
            click.echo(f"\nTo train the same model:\n{command}")
        if not figures["converged"]:
            sys.exit(Exit.UNCONVERGED)


def _word(value: Any) -> str:
    """A number has all its digits."""
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)


def _for_shell(word: str) -> str:
    """A character that could drive the terminal is written as its bytes, in the shell's $'...' form."""
    if word.isprintable():
        return shlex.quote(word)
    return (
        "$'"
        + "".join(c if c.isalnum() else "".join(f"\\{b:03o}" for b in os.fsencode(c)) for c in word)
        + "'"
    )
