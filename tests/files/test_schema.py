import json

import pytest

from gpusvm.files.data.schema import Column, Schema
from gpusvm.files.errors import FileError

SCHEMA = Schema(
    n_features=3,
    columns=(Column("size"), Column("colour", ("blue", "red"))),
    file_columns=("size", "colour", "kind"),
    has_header=True,
    target="kind",
    label_kind="text",
    missing="fill",
    fill_values=(0.1, 0.25, 0.75),
)


@pytest.mark.parametrize("schema", [SCHEMA, Schema(5, index_base=0, sparse=True)])
def test_round_trip(schema):
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


@pytest.mark.parametrize("field", SCHEMA.to_json())
@pytest.mark.parametrize("junk", [{"a": 1}, [[]], -1, 2.5])
def test_every_field_is_checked(field, junk):
    with pytest.raises(FileError, match=field):
        Schema.from_json(SCHEMA.to_json() | {field: junk})


@pytest.mark.parametrize(
    "damage",
    [
        {"n_features": 4},
        {"fill_values": [0.0]},
        {"fill_values": [0.0, 0.0, float("nan")]},
        {"file_columns": ["size"]},
        {"columns": [{"name": "size", "categories": ["a", "a", "b"]}]},
        {"unknown": 1},
    ],
)
def test_inconsistent_schemas(damage):
    with pytest.raises(FileError, match="damaged"):
        Schema.from_json(SCHEMA.to_json() | damage)
