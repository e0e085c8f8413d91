"""gpusvm export"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..messages import say
from ..results import json_option, print_fields, print_json

if TYPE_CHECKING:
    from gpusvm.files.data.schema import Schema

_SUFFIXES = {"libsvm": ".model", "onnx": ".onnx", "weights": "-weights.gpusvm"}


@click.command()
@click.argument("path", metavar="MODEL")
@click.option("--format", "kind", type=click.Choice(_SUFFIXES), required=True, help="What to write.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="[default: MODEL's name with .model, .onnx or -weights.gpusvm, here]",
)
@click.option(
    "--input",
    "layout",
    type=click.Choice(["columns", "matrix"]),
    help="What ONNX takes: each raw column by name, or the features as X. [default: columns, for a table]",
)
@json_option
def export(path: str, kind: str, output: str | None, layout: str | None, as_json: bool) -> None:
    """Write a model for LIBSVM or an ONNX runtime, or a linear model's weights alone.

    ONNX holds the encoding and scaling within it. For LIBSVM, the scaling goes to FILE.range, for
    `svm-scale -r`. The weights are a small model file with the same predictions and no support vectors.

    \b
    Examples:
      gpusvm export data.gpusvm --format onnx
      gpusvm export data.gpusvm --format libsvm -o data.model
      gpusvm export linear.gpusvm --format weights
    """
    from gpusvm.files.atomic import STDOUT, check_output
    from gpusvm.files.models.input_schema import encoder_of

    from ..description import some_of
    from ..inputs import load_model

    if output == STDOUT:
        raise click.UsageError("A model is exported to a file, not to standard output.")
    if layout and kind != "onnx":
        raise click.UsageError("--input applies only to --format onnx.")
    output = output or Path(path).stem + _SUFFIXES[kind]
    check_output(output, [path])
    model, schema = load_model(path)
    by_column = kind == "onnx" and (layout == "columns" if layout else encoder_of(model) is not None)
    if kind == "weights":
        details = _to_weights(model, output, path)
    elif kind == "onnx":
        details = _to_onnx(model, schema, output, by_column)
    else:
        details = _to_libsvm(model, schema, output, path)
    if schema.has_categories and kind != "weights" and not by_column:
        say("Note", "the export takes numbers, so one-hot encode its input; --json lists the features")
    if as_json:
        print_json({"format": kind, "model": output, **details, "features": schema.feature_names or None})
    else:
        inputs = some_of(details["inputs"]) if "inputs" in details else None
        size = (
            f"{details['bytes']:,} bytes, from {details['original_bytes']:,}" if "bytes" in details else None
        )
        print_fields(
            {"Saved": output, "Range file": details.get("range_file"), "Inputs": inputs, "Size": size}
        )


def _to_weights(model: Any, output: str, path: str) -> dict[str, Any]:
    from gpusvm.files.models.input_schema import schema_of, with_schema
    from gpusvm.files.models.model_file import save
    from gpusvm.files.models.steps import svm_of

    svm, schema = svm_of(model), schema_of(model)
    if not hasattr(svm, "coef_"):
        raise ValueError(f"{path}: only a model with the linear kernel has weights; train it with -k linear")
    svm.model_ = svm.model_.over_weights()
    save(with_schema(model, schema) if schema else model, output)
    size, original = (Path(name).stat().st_size for name in (output, path))
    if size > original:
        say("Note", "the weights take more room than the support vectors did")
    return {"bytes": size, "original_bytes": original}


def _to_libsvm(model: Any, schema: "Schema", output: str, path: str) -> dict[str, Any]:
    from gpusvm.files.atomic import atomic_write, check_output
    from gpusvm.files.data.libsvm_text import trained_serials
    from gpusvm.files.errors import listed
    from gpusvm.files.exchange.libsvm_export import export_model, libsvm_labels, range_file
    from gpusvm.files.exchange.libsvm_model import write_libsvm_model
    from gpusvm.files.exchange.scaling import split_pipeline

    preprocessing, svm = split_pipeline(model)
    index_base = 1 if schema.index_base is None else schema.index_base
    exported = export_model(model, index_base)
    range_path = f"{output}.range" if preprocessing.scales else None
    if exported.kernel_type == "precomputed" and (serials := trained_serials(schema)) is not None:
        exported.vectors.data[:] = serials[exported.vectors.data.astype(int) - 1]  # the rows may be a subset
    if range_path:
        check_output(range_path, [path])
        with atomic_write(range_path) as file:  # put in place only once the model is
            file.write(range_file(preprocessing, index_base).encode())
            write_libsvm_model(exported, output)
        say("Note", f"scale the model's input first: svm-scale -r {range_path} DATA > SCALED")
    else:
        write_libsvm_model(exported, output)
    if preprocessing.fills is not None:
        say("Warning", "LIBSVM reads a missing value as 0, so fill it first; --json lists the model's values")

    labels = None
    if hasattr(svm, "classes_"):
        classes = svm.classes_.tolist()
        labels = dict(zip(libsvm_labels(svm.classes_).tolist(), classes, strict=True))
        if list(labels) != classes:
            say("Note", f"LIBSVM's labels are integers, so 0, 1, ... stand for {listed(classes)}")
    return {"range_file": range_path, "labels": labels, "fill_values": preprocessing.fills}


def _to_onnx(model: Any, schema: "Schema", output: str, by_column: bool) -> dict[str, Any]:
    from gpusvm.files.atomic import atomic_write
    from gpusvm.files.errors import quoted
    from gpusvm.files.exchange.onnx_model import description, to_onnx
    from gpusvm.files.models.steps import svm_of

    if by_column and not schema.columns:
        raise ValueError("the model was not trained on a table, so it has no columns; leave out --input")
    exported, facts = to_onnx(model, schema, by_column), description(svm_of(model), schema, by_column)
    if schema.any_width:
        say("Note", f"the export takes exactly {schema.n_features} features, the last that a vector uses")
    for entry in facts["columns"] or ():
        if entry["input"] != entry["column"]:
            say("Note", f"the column {quoted(entry['column'])} is the input {quoted(entry['input'])}")
    with atomic_write(output) as file:
        file.write(exported.SerializeToString())
    inputs, outputs = (
        [value.name for value in side] for side in (exported.graph.input, exported.graph.output)
    )
    return {"n_features": schema.n_features, "inputs": inputs, "outputs": outputs, **facts}
