import json
from enum import Enum
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from band_opencode.tools import groups
from band_opencode.tools.tool import Tool


class Colour(Enum):
    RED = "red"


class Leaf(BaseModel):
    kind: Literal["leaf"]
    colour: Colour = Field(description="Its own.")


class Tree(BaseModel):
    kind: Literal["tree"]
    parts: list[Annotated["Tree | Leaf", Field(discriminator="kind")]]


def test_no_schema_holds_a_reference():
    custom = Tool("plant", "", {"tree": (Tree, ...), "leaf": (Leaf, ...)}, run=None)
    assert (
        custom.schema["properties"]["leaf"]["properties"]["colour"].items()
        >= {"enum": ["red"], "description": "Its own."}.items()
    )
    ours = [tool for group in groups.GROUPS.values() for tool in group]
    for tool in (custom, *ours):
        assert not any(word in json.dumps(tool.schema) for word in ("$ref", "$defs")), tool.name
