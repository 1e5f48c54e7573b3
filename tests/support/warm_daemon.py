"""Imported by the process that daemons are forked from, to do once what each of them would do on its first turn."""

import gc
from importlib import import_module

from pydantic import BaseModel, TypeAdapter

OURS = (
    "cli.run",
    "daemon",
    "tools.mcp_server",
    "bridge.webhooks.server",
    "confine.host",
    "opencode.acp.launcher",
    "opencode.acp.runtime",
)
THEIRS = ("anyio._backends._asyncio", "uvicorn.protocols.http.h11_impl", "uvicorn.lifespan.off")

for name in (*(f"band_opencode.{name}" for name in OURS), *THEIRS, "tests.support.forked"):
    import_module(name)

for thing in gc.get_objects():
    if type(thing) is TypeAdapter:
        thing.rebuild(raise_errors=False)
    elif type(thing) is type(BaseModel) and thing.__module__.startswith("band_opencode."):
        thing.model_rebuild(raise_errors=False)

gc.freeze()  # or each daemon's collector would walk, and so copy, all of this
