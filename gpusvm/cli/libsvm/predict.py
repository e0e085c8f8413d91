"""gsvm-predict: svm-predict's flags, output file and result lines."""

from typing import TYPE_CHECKING, Any

import click

from ..messages import plain_messages

if TYPE_CHECKING:
    from gpusvm.files.exchange.libsvm_model import LibsvmModel


@click.command(no_args_is_help=True)
@click.option(
    "-b", "probability", type=click.IntRange(0, 1), default=0, help="Whether to give probabilities."
)
@click.option("-q", "quiet", is_flag=True, help="Print nothing.")
@click.argument("path", metavar="TEST_FILE")
@click.argument("model_path", metavar="MODEL_FILE")
@click.argument("output", metavar="OUTPUT_FILE")
def main(path: str, model_path: str, output: str, probability: int, quiet: bool) -> None:
    """Predict as LIBSVM's svm-predict does, on a GPU where there is one.

    \b
    Example:
      gsvm-predict test.txt train.model predictions.txt
    """
    with plain_messages():
        from gpusvm.files.atomic import check_output
        from gpusvm.files.errors import FileError
        from gpusvm.files.exchange.libsvm_model import read_libsvm_model

        from .lines import noise_lines

        check_output(output, [path, model_path])
        model, lines = read_libsvm_model(model_path), []
        if probability and not model.probability:
            raise FileError("has no probability model; train it with -b 1, or leave -b out", model_path)
        if probability and model.is_regression:
            lines.append(noise_lines(model.probability["probA"][0]))
        if model.probability and not probability:
            lines.append("Model supports probability estimates, but disabled in prediction.")
        lines.append(_predict(model, path, output, bool(probability) and not model.is_regression, quiet))
        if not quiet:
            click.echo("\n".join(lines))


def _predict(model: "LibsvmModel", path: str, output: str, with_chances: bool, quiet: bool) -> str:
    """Write the output file, and return the result lines."""
    import numpy as np

    from gpusvm.files.atomic import atomic_write
    from gpusvm.files.data.options import ReadOptions
    from gpusvm.files.errors import FileError
    from gpusvm.files.exchange.libsvm_import import import_model

    from ..inputs import stream
    from .lines import prediction_lines

    (svm, schema), pairs = import_model(model), []
    with atomic_write(output) as file:
        if with_chances:
            names = (
                ["label", "normal", "outlier"] if model.label is None else ["labels", *map(str, model.label)]
            )
            file.write(f"{' '.join(names)}\n".encode())
        for chunk in stream(path, schema, ReadOptions(format="libsvm"), labelled=True, quiet=quiet):
            if model.kernel_type == "precomputed" and np.diff(chunk.X.indptr).min() <= schema.n_features:
                raise FileError(f"each row needs 0:N and at least {schema.n_features} kernel values", path)
            table = _with_chances(model, svm, chunk.X) if with_chances else svm.predict(chunk.X)[:, None]
            np.savetxt(file, table, ["%.17g"] + ["%g"] * (table.shape[1] - 1))
            pairs.append(np.array([chunk.y, table[:, 0]], np.float64))
    truth, predicted = np.hstack(pairs)
    return prediction_lines(truth, predicted, model.is_regression)


def _with_chances(model: "LibsvmModel", svm: Any, X: Any) -> Any:
    """For each row, the label and then the probabilities in the file's order."""
    import numpy as np

    from gpusvm.prediction.decoders import LEAST_CHANCE

    if model.label is None:
        values, marks = svm.decision_function(X), model.probability["prob_density_marks"]
        inlier = (np.searchsorted(marks, values, side="right") / len(marks)).clip(0.001, 0.999)  # as LIBSVM
        return np.column_stack([np.where(values > 0, 1, -1), inlier, 1 - inlier])
    chances = svm.predict_proba(X)[:, np.searchsorted(svm.classes_, model.label)]
    if len(model.label) == 2:
        chances = chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    return np.column_stack([model.label[chances.argmax(axis=1)], chances])
