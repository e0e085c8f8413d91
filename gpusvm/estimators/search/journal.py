"""A search's finished results in a file, so that an interrupted one can go on where it stopped."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from .evaluators import Result
from .study import Study, Trial, TrialResults

_FIELDS = {"test_scores": float, "train_scores": float, "fit_time": float, "score_time": float, "ending": int}


class Journal:
    """One JSON line for each fit, with one training and one test score.

    `fingerprint` stands for all that decides a score except the candidate's parameters, so a search with
    other data or folds finds nothing, and one with a wider grid finds the points that it shares.
    """

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path, self._fingerprint = path, fingerprint
        self._known: dict[str, Result] = {}
        with suppress(FileNotFoundError), path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError, OverflowError):  # such as a line cut short
                    record = json.loads(line)
                    if record["search"] == fingerprint:
                        self._known[record["fit"]] = {
                            name: kind(record[name]) for name, kind in _FIELDS.items()
                        }

    def __len__(self) -> int:
        return len(self._known)

    def run(
        self, study: Study, trials: Iterable[Trial], runner: Callable[[list[Trial]], TrialResults]
    ) -> TrialResults:
        """The recorded results, then those that `runner` finds for the other trials."""

        def key(trial: Trial) -> str:
            return f"{sorted(study.candidates[trial.candidate].parameters.items())} {trial.split.number}"

        waiting = []
        for trial in trials:
            if key(trial) in self._known:
                yield trial, {**self._known[key(trial)], "fit_error": None}
            else:
                waiting.append(trial)
        for trial, result in runner(waiting):
            if result["ending"] is not None:  # a failed fit is tried again
                self._append({"fit": key(trial), **{name: result[name] for name in _FIELDS}})
            yield trial, result

    def _append(self, record: Result) -> None:
        with self._path.open("a") as file:
            # The line break comes first, to end a line that a kill has cut short.
            file.write("\n" + json.dumps({"search": self._fingerprint, **record}))
