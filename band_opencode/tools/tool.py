"""What a tool is: a typed function, whose signature is its schema and whose docstring is its description."""

import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from band_opencode.band.rest import BandRest
from band_opencode.core.model.chat import Identity
from band_opencode.core.output.text import is_visible
from band_opencode.tools.caller import Caller, ToolError
from band_opencode.tools.file_index import FileIndex

MAX_REPORTED_PROBLEMS = 5


def _require_visible(text: str) -> str:
    if not is_visible(text):
        raise ValueError("must not be blank")
    return text


Text = Annotated[str, AfterValidator(_require_visible)]
PageNumber = Annotated[int, Field(ge=1)]
PageSize = Annotated[int, Field(ge=1, le=100)]


@dataclass(frozen=True, slots=True)
class Call:
    """What a tool works with."""

    caller: Caller
    rest: BandRest
    identity: Identity
    files: FileIndex


@dataclass(frozen=True, slots=True)
class Image:
    data: bytes
    content_type: str


Run = Callable[..., Awaitable[object]]
"""Takes a `Call`, then the tool's arguments by name."""

R = TypeVar("R", bound=Run)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, tuple[Any, Any]]
    """Each one's type and default, which is `...` when it is required."""
    run: Run
    acts: bool = False
    """Whether a successful call completes a turn that has no reply."""

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        schema = self._model.model_json_schema(schema_generator=_BriefSchema)
        del schema["title"]
        definitions = schema.pop("$defs", {})
        return {key: _without_references(value, definitions) for key, value in schema.items()}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            values = dict(self._model.model_validate(arguments)).values()
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
            raise ToolError(
                f"Invalid arguments. {'; '.join(problems[:MAX_REPORTED_PROBLEMS])}. "
                f"{self.name} takes: {', '.join(self.parameters) or 'no arguments'}."
            ) from None
        return dict(zip(self.parameters, values, strict=True))

    @functools.cached_property
    def _model(self) -> type[BaseModel]:
        # Aliases let a parameter have a name that pydantic keeps for itself, such as `json` or `schema`.
        fields: dict[str, Any] = {
            f"field_{number}": (Annotated[hint, Field(alias=name)], default)
            for number, (name, (hint, default)) in enumerate(self.parameters.items())
        }
        return create_model(self.name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)


class Group(list[Tool]):
    """The tools that one capability switches on."""

    def tool(self, *, acts: bool = False) -> Callable[[R], R]:
        def register(function: R) -> R:
            parameters = parameters_of(function, list(inspect.signature(function).parameters.values())[1:])
            description = " ".join((function.__doc__ or "").split())
            self.append(Tool(function.__name__, description, parameters, function, acts))
            return function

        return register


def parameters_of(function: Callable[..., Any], parameters: Iterable[inspect.Parameter]) -> dict[str, tuple[Any, Any]]:
    hints = typing.get_type_hints(inspect.unwrap(function), include_extras=True)
    return {each.name: (hints[each.name], ... if each.default is each.empty else each.default) for each in parameters}


def given(**values: Any) -> dict[str, Any]:
    """Band wants a field left out rather than null."""
    return {name: value for name, value in values.items() if value is not None}


def _without_references(schema: Any, definitions: dict[str, Any]) -> Any:
    """Gemini gets a `$ref` as an empty type. Where a type holds itself, it is shown as any object."""
    if isinstance(schema, list):
        return [_without_references(each, definitions) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if isinstance(reference := schema.get("$ref"), str):
        others = dict(definitions)
        meant = _without_references(others.pop(reference.rpartition("/")[2], {"type": "object"}), others)
        return meant | {key: value for key, value in schema.items() if key != "$ref"}
    dropped = "discriminator" if "oneOf" in schema else None  # it maps to references
    return {key: _without_references(value, definitions) for key, value in schema.items() if key != dropped}


class _BriefSchema(GenerateJsonSchema):
    """Schemas are sent with every prompt, so titles and nulls are left out. Null is still accepted."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        if schema.get("default") is None:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)
