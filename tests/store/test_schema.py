import json
from dataclasses import make_dataclass
from typing import Literal

import pytest
from pydantic import TypeAdapter

from tests.store import schema


def test_the_stored_schema_changes_only_with_a_migration():
    """If this fails, add a module to `store/migrations`, and save its snapshot as `schema.py` says."""
    assert schema.current() == json.loads(schema.SNAPSHOT.read_text())


def described(name, **fields):
    inner = make_dataclass(name, fields.items())
    return schema.record_fields(TypeAdapter(make_dataclass("Outer", [("items", dict[str, list[inner | None]])])))


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param({"amount": int, "state": Literal["a", "b"]}, id="a renamed field"),
        pytest.param({"count": str, "state": Literal["a", "b"]}, id="another type"),
        pytest.param({"count": int, "state": Literal["a", "b", "c"]}, id="a new enum value"),
        pytest.param({"count": int, "state": Literal["a", "b"], "more": bool}, id="a new field"),
        pytest.param({"count": int}, id="a removed field"),
    ],
)
def test_the_snapshot_notices_a_change_at_any_depth_but_not_a_renamed_class(changed):
    fields = {"count": int, "state": Literal["a", "b"]}
    assert described("Before", **fields) == described("After", **fields) != described("Before", **changed)
