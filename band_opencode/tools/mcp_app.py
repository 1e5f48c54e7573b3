"""The Model Context Protocol's side of the endpoint: who may call, and how results look."""

import base64
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from band_opencode import __version__
from band_opencode.tools.tool import Image
from band_opencode.tools.toolbox import Toolbox

MAX_REQUEST_BYTES = 8 * 1024 * 1024  # the largest file that can be sent, with every character escaped

_TOOLBOX = "band_opencode.toolbox"
_SESSION_ID = "ai.opencode/sessionID"  # OpenCode 1 does not send it

Context = ServerRequestContext[Any, Any]


@contextlib.asynccontextmanager
async def open_app(toolbox_for: Callable[[str], Toolbox | None]) -> AsyncIterator[ASGIApp]:
    """`toolbox_for` takes a request's bearer token."""
    logging.getLogger("mcp").setLevel(logging.WARNING)  # It logs every request.
    server = Server("band-opencode", version=__version__, on_list_tools=_list_tools, on_call_tool=_call_tool)
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_REQUEST_BYTES
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (toolbox := toolbox_for(token)):
            await manager.handle_request({**scope, _TOOLBOX: toolbox}, receive, send)
        else:
            await PlainTextResponse("Unauthorized", 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    async with manager.run():
        yield app


async def _list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    return types.ListToolsResult(
        tools=[
            types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema)
            for tool in _toolbox(context).tools
        ]
    )


async def _call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
    session_id = dict(call.meta or {}).get(_SESSION_ID)
    result = await _toolbox(context).call(call.name, call.arguments or {}, str(session_id) if session_id else None)
    return types.CallToolResult(content=[_block(result.content)], is_error=result.is_error)


def _block(content: str | Image) -> types.ContentBlock:
    if isinstance(content, Image):
        return types.ImageContent(data=base64.b64encode(content.data).decode(), mime_type=content.content_type)
    return types.TextContent(text=content)


def _toolbox(context: Context) -> Toolbox:
    assert context.request is not None
    toolbox: Toolbox = context.request.scope[_TOOLBOX]
    return toolbox
