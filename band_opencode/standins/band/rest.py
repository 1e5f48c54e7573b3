"""What all REST routes share: authentication, validation, the envelope and paging."""

import base64
import bisect
import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from email.utils import formatdate
from typing import Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from band_opencode.standins.band.records import Json, Member, Refusal, Room, View, invalid, not_found
from band_opencode.standins.band.world import World

MAX_PAGE_SIZE = 100


class Body(BaseModel):
    """A request body: no unknown keys and no coercion."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Listed(Protocol):
    """A record with a fixed place in its list, which is what a cursor points at."""

    @property
    def position(self) -> int: ...

    def to_json(self) -> Json: ...


B = TypeVar("B", bound=Body)
T = TypeVar("T")
L = TypeVar("L", bound=Listed)


@dataclass(slots=True)
class Call:
    """An authenticated request."""

    world: World
    agent: Member
    request: Request
    payload: bytes

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    @property
    def room(self) -> Room:
        if room := self.world.rooms_of(self.agent).get(self.request.path_params["room"]):
            return room
        raise not_found("Chat room")

    @property
    def view(self) -> View:
        return self.room.views[self.agent.id]

    def body(self, model: type[B]) -> B:
        if not self.request.headers.get("content-type", "").startswith("application/json"):
            raise invalid("/", "the body must be application/json")
        try:
            return model.model_validate_json(self.payload)
        except ValidationError as error:
            details = {"/" + "/".join(map(str, problem["loc"])): [problem["msg"]] for problem in error.errors()}
            raise Refusal(422, "validation_error", "Validation failed", details) from error

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name)

    def choice(self, name: str, *allowed: str) -> str | None:
        value = self.query(name)
        if value is not None and value not in allowed:
            raise invalid(f"/{name}", f"must be one of {', '.join(allowed)}")
        return value

    def number(self, name: str, default: int, most: int = 1_000_000) -> int:
        value = self.request.query_params.get(name, str(default))
        if not value.isdecimal() or not 1 <= int(value) <= most:
            raise invalid(f"/{name}", f"must be a whole number from 1 to {most}")
        return int(value)


Handler = Callable[[Call], Response]
Routes = list[tuple[str, str, Handler]]
"""Method, path below the agent API's root, and handler."""


def route(world: World, method: str, path: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        payload = await request.body()
        try:
            caller = world.holder_of(request.headers.get("x-api-key", ""))
            if not caller:
                raise Refusal(401, "unauthorized", "Invalid or missing API key")
            if caller.type != "Agent":
                raise Refusal(403, "forbidden", "This route needs an agent's key")
            response = handler(Call(world, caller, request, payload))
        except Refusal as refusal:
            response = JSONResponse(refusal.body, refusal.status)
        finally:
            world.changes.notify()
        response.headers["Date"] = formatdate(time.time() + world.clock_ahead_s, usegmt=True)
        return response

    return Route(f"/api/v1/agent{path}", endpoint, methods=[method])


def ok(data: object, status: int = 200, **beside: Json) -> Response:
    return JSONResponse({"data": data, **beside}, status)


def numbered_page(call: Call, items: Sequence[T], most: int = MAX_PAGE_SIZE) -> tuple[Sequence[T], Json]:
    page, size = call.number("page", 1), call.number("page_size", 20, most)
    totals = {"total_count": len(items), "total_pages": math.ceil(len(items) / size)}
    return items[(page - 1) * size : page * size], {"page": page, "page_size": size} | totals


def cursor_page(
    call: Call,
    items: Sequence[L],
    default_limit: int,
    keep: Callable[[L], bool] = lambda _: True,
    newest_first: bool = False,
    max_page_size: int = MAX_PAGE_SIZE,
) -> Response:
    """Answer with one page of `items`, which are in order of position. The deprecated page numbers work too."""
    asked = call.request.query_params.keys()
    if asked & {"page", "page_size"}:
        if asked & {"cursor", "limit"}:
            raise invalid("/page", "cannot be combined with cursor or limit")
        rows, numbers = numbered_page(call, list(filter(keep, items)), max_page_size)
        more = {"has_more": numbers["page"] < numbers["total_pages"], "limit": numbers["page_size"]}
        return ok([row.to_json() for row in rows], metadata=numbers | more)

    limit = call.number("limit", default_limit, MAX_PAGE_SIZE)
    found: list[L] = []
    for index in _indexes_after_cursor(call, items, newest_first):
        if keep(items[index]):
            found.append(items[index])
            if len(found) > limit:
                break
    cursor = _cursor(call, found[limit - 1].position) if len(found) > limit else None
    metadata = {"has_more": cursor is not None, "limit": limit, "next_cursor": cursor}
    return ok([item.to_json() for item in found[:limit]], metadata=metadata)


def _cursor(call: Call, position: int) -> str:
    """The path's checksum ties a cursor to the list it came from."""
    checksum = zlib.crc32(call.request.scope["path"].encode())
    return base64.urlsafe_b64encode(f"{checksum}:{position}".encode()).decode()


def _indexes_after_cursor(call: Call, items: Sequence[Listed], newest_first: bool) -> range:
    indexes = range(len(items))
    if (cursor := call.query("cursor")) is None:
        return indexes[::-1] if newest_first else indexes
    try:
        position = int(base64.urlsafe_b64decode(cursor).partition(b":")[2])
    except ValueError:
        raise invalid("/cursor", "is invalid") from None
    if cursor != _cursor(call, position):
        raise invalid("/cursor", "belongs to another list")
    if newest_first:
        return indexes[: bisect.bisect_left(items, position, key=lambda item: item.position)][::-1]
    return indexes[bisect.bisect_right(items, position, key=lambda item: item.position) :]
