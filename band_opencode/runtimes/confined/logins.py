"""OpenCode 2 keeps its logins in its database, of which a confined room has its own. So they are copied in."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.confined.server_files import opencode_folder
from band_opencode.runtimes.confined.view import Host
from band_opencode.runtimes.http.client import NotFound, route
from band_opencode.runtimes.protocol import Json
from band_opencode.runtimes.serve2.api import Api

_ACTIVE_LAST = "SELECT id, integration_id, value FROM credential ORDER BY active, time_created"


async def copy(host: Host, api: Api) -> None:
    """Afterwards the room has the operator's logins and no others."""
    folder = opencode_folder(host, "XDG_DATA_HOME", ".local/share")
    logins = await asyncio.to_thread(_read, folder / host.environment.get("OPENCODE_DB", "opencode.db"))
    if logins is None:  # there are none yet, and OpenCode takes them from version 1's file
        return
    for earlier in await api.get("/credential"):
        with suppress(NotFound):
            await api.send("DELETE", route("credential", earlier["id"]))
    for login in logins:
        await api.post("/credential", login)


def _read(database: Path) -> list[Json] | None:
    if not database.is_file():
        return None
    try:
        with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as db:
            has_them = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'credential'").fetchone()
            rows = db.execute(_ACTIVE_LAST).fetchall() if has_them else []
    except sqlite3.Error as error:
        raise Problem(f"I could not read OpenCode's logins for this room's sandbox: {error}.") from error
    logins = [{"id": id, "integrationID": name, "value": json.loads(value)} for id, name, value in rows if name]
    return logins or None
