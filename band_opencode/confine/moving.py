"""Copies a session into a room's sandbox, from the OpenCode where the room ran before it was confined."""

import asyncio
import json
from contextlib import suppress
from pathlib import Path

import structlog

from band_opencode.confine import server_files
from band_opencode.confine.outside import NO_PROJECT, Outside
from band_opencode.confine.wrappers import DATA
from band_opencode.core.errors import SetupError
from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.brief_server import brief_server
from band_opencode.opencode.client import route
from band_opencode.opencode.process.launching import find_opencode
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.server import Server
from band_opencode.opencode.serving import server_for
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v2.project import Project2

log = structlog.get_logger()

PAGE = 25
IMPORT_TIMEOUT_S = 300
_CARRIED_OVER = ("completed", "error")  # OpenCode 2 takes a while to read in version 1's sessions
_SESSION_TABLES = ("session", "session_v2")


async def bring_in(outside: Outside, project: Project, session_id: str, folder: Path) -> bool:
    """False if it is out of reach. The original stays where it is. `folder` is the room's."""
    try:
        exported = await _find(outside, session_id)
        if exported is None or _directory(exported["info"]) != project.directory:
            return False
        await _import(outside, project, without_snapshots(exported), folder)
    except (Problem, SetupError) as problem:
        log.warning("could not bring a session into the sandbox", session=session_id, cause=str(problem))
        return False
    log.info("brought a session into the sandbox", session=session_id)
    return True


def without_snapshots(exported: Json) -> Json:
    """The files' snapshots stay behind, and an undo that missed one would delete its files. Undone turns stay too."""
    info, messages = dict(exported["info"]), []
    undone_id = (info.pop("revert", None) or {}).get("messageID")
    for message in exported["messages"]:
        if message.get("info", message)["id"] == undone_id:
            break
        messages.append(kept := _less_snapshot(message))
        if "parts" in message:
            kept["parts"] = [_less_snapshot(p) for p in message["parts"] if p["type"] not in ("patch", "snapshot")]
    return {"info": info, "messages": messages}


def _less_snapshot(record: Json) -> Json:
    return {key: value for key, value in record.items() if key != "snapshot"}


def _directory(info: Json) -> str:
    return str(info.get("location", info)["directory"])


async def _find(outside: Outside, session_id: str) -> Json | None:
    try:
        if shared := await outside.shared_server():
            return await _export(shared, session_id)
    except Problem as problem:
        log.info("the shared opencode did not give a session", session=session_id, cause=str(problem))
    # It may have run under our own account: with `acp`, with `--serve`, or on a server that is not running.
    for table in _SESSION_TABLES:
        if await asyncio.to_thread(outside.account.rows, table, f"SELECT 1 FROM {table} WHERE id = ?", session_id):
            async with brief_server(outside.connections, dict(outside.account.environment)) as endpoint:
                api, _ = await endpoint.detect()
                return await _export(server_for(api, outside.secrets), session_id)
    return None


async def _export(server: Server, session_id: str) -> Json:
    project, path = server.project(NO_PROJECT), route("session", session_id)
    if isinstance(project, Project2):
        for _ in range(IMPORT_TIMEOUT_S):
            if (await project.location.api.get("/experimental/migration/v1"))["status"] in _CARRIED_OVER:
                break
            await asyncio.sleep(1)
        return dict(await project.location.api.get(f"/experimental{path}/export"))
    assert isinstance(project, Project1)
    info, messages, older = await project.instance.get(path), list[Json](), dict[str, str]()
    while True:
        page, cursor = await project.instance.call("GET", f"{path}/message", None, None, limit=str(PAGE), **older)
        messages[:0] = page
        if not cursor:
            return {"info": info, "messages": messages}
        older = {"before": cursor}


async def _import(outside: Outside, project: Project, exported: Json, folder: Path) -> None:
    if isinstance(project, Project2):
        here = {"location": {"directory": project.directory}}
        await project.location.api.post("/experimental/session/import", exported | here, IMPORT_TIMEOUT_S)
        return
    # Version 1 imports only from its command line.
    assert isinstance(project, Project1)
    environment = outside.account.environment
    opencode, _ = server_files.program(find_opencode(environment) or "", environment)
    file = folder / "data/import.json"
    try:
        file.unlink(missing_ok=True)  # the sandbox can write here, so it may be a link
        with file.open("x") as output:
            json.dump(exported, output)
        argv = (*opencode, "import", str(DATA / file.name))
        finished = await project.run(RunProgram(None, argv, project.directory, IMPORT_TIMEOUT_S))
        if finished.exit_code:
            raise Problem(f"`opencode import` failed: {finished.output[-500:]}")
    except BaseException:
        with suppress(Problem):  # a part of it would pass for the whole
            await project.instance.call("DELETE", route("session", exported["info"]["id"]))
        raise
    finally:
        file.unlink(missing_ok=True)
