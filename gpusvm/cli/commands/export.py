"""gpusvm export"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..messages import say
from ..results import json_option, print_fields, print_json

if TYPE_CHECKING:
    from gpusvm.files.data.schema import Schema

_SUFFIXES = {"libsvm": ".model", "onnx": ".onnx"}


@click.command()
@click.argument("path", metavar="MODEL")
@click.option("--format", "kind", type=click.Choice(_SUFFIXES), required=True, help="What to write.")
@click.option("-o", "--output", metavar="FILE", help="[default: MODEL's name with .model or .onnx, here]")
@json_option
def export(path: str, kind: str, output: str | None, as_json: bool) -> None:
    """Write a model for LIBSVM or an ONNX runtime.

    ONNX holds the scaling within it. For LIBSVM, the scaling goes to FILE.range, for `svm-scale -r`.

    \b
    Examples:
      gpusvm export data.gpusvm --format onnx
      gpusvm export data.gpusvm --format libsvm -o data.model
    """
    from gpusvm.files.atomic import STDOUT, check_output

    from ..inputs import load_model

    if output == STDOUT:
        raise click.UsageError("A model is exported to a file, not to standard output.")
    output = output or Path(path).stem + _SUFFIXES[kind]
    check_output(output, [path])
    model, schema = load_model(path)
    details = _to_libsvm(model, schema, output, path) if kind == "libsvm" else _to_onnx(model, schema, output)
    if schema.has_categories:
        say("Note", "the export takes numbers, so one-hot encode its input; --json lists the features")
    if as_json:
        print_json({"format": kind, "model": output, **details, "features": schema.feature_names or None})
    else:
        print_fields({"Saved": output, "Range file": details.get("range_file")})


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


def _to_onnx(model: Any, schema: "Schema", output: str) -> dict[str, Any]:
    from gpusvm.files.atomic import atomic_write
    from gpusvm.files.exchange.onnx_model import to_onnx

    exported = to_onnx(model)
    if schema.any_width:
        say("Note", f"the export takes exactly {schema.n_features} features, the last that a vector uses")
    with atomic_write(output) as file:
        file.write(exported.SerializeToString())
    return {"n_features": schema.n_features, "outputs": [value.name for value in exported.graph.output]}
