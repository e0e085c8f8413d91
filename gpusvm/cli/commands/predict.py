"""gpusvm predict"""

from collections import Counter
from typing import Any

import click

from ..options.data import TRAINING_ONLY, data_options
from ..options.model import SHARE, device_option, memory_option
from ..results import counted, json_option, print_json

_ENOUGH_FOR_A_HINT = 100  # fewer rows may well all be of one class


@click.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("path", metavar="DATA")
@click.option(
    "-o", "--output", metavar="FILE", default="-", help=".csv, .tsv, .npy or text. [default: stdout]"
)
@click.option("--scores", is_flag=True, help="Add the decision values.")
@click.option(
    "--probabilities", is_flag=True, help="Add each class's probability; needs train --probability."
)
@click.option("--intervals", is_flag=True, help="Add each interval's ends; needs train --intervals.")
@click.option(
    "--coverage", type=SHARE, metavar="X", help="Of those intervals, which it implies. [default: 0.9]"
)
@memory_option
@device_option
@data_options(without=(*TRAINING_ONLY, "weight_column", "labels"))
@json_option
def predict(
    model_path: str, path: str, output: str, scores: bool, probabilities: bool, intervals: bool,
    coverage: float | None, memory_limit: int | None, device: str | None, reading: Any, as_json: bool,
) -> None:  # fmt: skip
    """Predict each row of a data file of any size.

    \b
    Examples:
      gpusvm predict data.gpusvm new.npz -o predictions.npy
      gpusvm predict data.gpusvm new.csv --id-column id --scores --probabilities -o predictions.csv
      gpusvm predict houses.gpusvm new.csv --coverage 0.95 -o prices.csv
    """
    import numpy as np
    from sklearn.base import is_classifier

    from gpusvm.files.atomic import STDOUT, check_output
    from gpusvm.files.predictions import prediction_writer

    from ..decisions import interval_radius, note_overruled, thresholds_of
    from ..hints import hint_if_flat
    from ..inputs import data_paths, load_model, stream
    from ..outputs import Extra, column_names, predict_with_overruled

    if as_json and output == STDOUT:
        raise click.UsageError("--json prints a summary, so the predictions need a file: give -o FILE.")
    check_output(output, [model_path, *data_paths(path, reading)])
    model, schema = load_model(model_path, device, memory_limit)
    asked: dict[Extra, bool] = {"score": scores, "probability": probabilities}
    extras = [extra for extra, is_asked in asked.items() if is_asked]
    label_names = schema.label_names if is_classifier(model) else ()
    prediction_names, extra_names = column_names(model, extras, label_names)
    counts_classes = is_classifier(model) and len(prediction_names) == 1

    radius = interval_radius(model, coverage) if intervals or coverage else None
    if radius is not None:
        extra_names = [
            name.replace("prediction", end) for name in prediction_names for end in ("lower", "upper")
        ]

    rows, overruled, predicted = 0, 0, Counter[Any]()
    with prediction_writer(
        output,
        classes=getattr(model, "classes_", None),
        prediction_names=prediction_names,
        score_names=extra_names,
        id_name=reading.id_column or schema.id_column or "id",
    ) as write:
        for chunk in stream(
            path, schema, reading, labelled=False, outputs=len(prediction_names + extra_names)
        ):
            predictions, values, overruled_here = predict_with_overruled(model, chunk.X, extras)
            overruled += overruled_here
            if radius is not None:
                values = np.stack([predictions - radius, predictions + radius], -1).reshape(chunk.n_rows, -1)
            write(predictions, values, chunk.ids)
            if not rows:
                first_chunk = chunk
            rows += chunk.n_rows
            if counts_classes:
                predicted.update(predictions.tolist())

    if rows >= _ENOUGH_FOR_A_HINT and len(predicted) == 1:
        hint_if_flat(model, first_chunk)
    if overruled:
        note_overruled(model, overruled, rows)
    if as_json:
        by_class = dict(sorted(predicted.items())) if counts_classes else None
        of_threshold = {"overruled": overruled} if thresholds_of(model) else {}
        print_json({"output": output, "rows": rows, "predicted": by_class, **of_threshold})
    elif output != STDOUT:
        click.echo(f"Wrote {counted(rows, 'prediction')} to {output}", err=True)
