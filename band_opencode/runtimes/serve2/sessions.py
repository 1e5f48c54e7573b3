"""Finds where a room works, and gets its session ready for a prompt."""

import asyncio

import structlog

from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.problems import Problem, SessionGone, Unreachable
from band_opencode.core.policy import Policy
from band_opencode.core.state import Session
from band_opencode.runtimes.http.client import route
from band_opencode.runtimes.http.config import Config
from band_opencode.runtimes.http.wording import WORKTREE_LACKS_DENIES, belongs_elsewhere, not_resumed, plain
from band_opencode.runtimes.protocol import Json, RoomContext
from band_opencode.runtimes.serve2 import history, permissions, transcript
from band_opencode.runtimes.serve2.api import Api
from band_opencode.runtimes.serve2.project import Project, model_name, require
from band_opencode.runtimes.serve2.server import Server

log = structlog.get_logger()


async def locate(server: Server, policy: Policy, worktree_directory: str | None) -> Project:
    if policy.workspace:
        raise Problem("OpenCode 2 has no workspaces. The operator should take `workspace` out of the config.")
    configured = server.project(policy.directory)
    await require(configured.location, "The operator should check `directory` in the config.")
    project = server.project(await configured.real_path())
    if worktree_directory is None:
        return project
    worktree = server.project(worktree_directory)
    await require(worktree.location)
    if await _denies(project) - await _denies(worktree):
        raise Problem(WORKTREE_LACKS_DENIES)
    return worktree


async def _denies(project: Project) -> set[tuple[str, str]]:
    rules = (rule for agent in (await project.config(fresh=True)).agents.values() for rule in agent["permission"])
    return {(rule["permission"], rule["pattern"]) for rule in rules if rule["action"] == "deny"}


async def stored(project: Project, session: Session | None) -> Json | None:
    """OpenCode's record of a session that this room can go on with."""
    if session is None:
        return None
    try:
        record = await _record(project.location.api, session.id)
        if (directory := record["location"]["directory"]) != project.location.directory:
            raise belongs_elsewhere(directory, project.location.directory)
    except (SessionGone, Unreachable):
        raise
    except Problem as problem:
        raise not_resumed(session, problem) from problem
    return record


async def _record(api: Api, session_id: str) -> Json:
    """After an upgrade, a session is missing until OpenCode has carried it over."""
    try:
        return dict(await api.get(route("session", session_id)))
    except SessionGone:
        migration = await api.get("/experimental/migration/v1")
        if migration["status"] == "error":
            cause = plain(migration["error"])
            raise Problem(f"OpenCode failed to carry over its earlier sessions: {cause}.") from None
        if migration["status"] != "completed":
            raise Unreachable("OpenCode is carrying over its earlier sessions.") from None
    return dict(await api.get(route("session", session_id)))


async def make_ready(
    project: Project, record: Json | None, context: RoomContext, choices: Choices
) -> tuple[str, Catalog]:
    """Create the session, or correct an idle one's rules, mode and model. Returns its id and what it can choose."""
    api, config = project.location.api, await project.config()
    catalog = config.catalog(choices.mode, record)
    catalog.check(choices)
    mode, model = choices.mode or config.default_mode, _model(config, catalog, choices)
    is_attended = context.policy.approval_mode != "auto_accept"
    rules = permissions.session_rules(context.tools, config.rules(mode), is_attended)
    if record is None:
        new: Json = {"title": context.title, "location": {"directory": project.location.directory}, "agent": mode}
        new |= {"permissions": rules, "metadata": transcript.OURS} | ({"model": model} if model else {})
        return (await api.post("/session", new))["id"], catalog

    path, changes = route("session", record["id"]), []
    if record.get("outcome") == "failed" and "revert" not in record:
        await history.forget_refused_files(api, record["id"])
    if record.get("permissions") != rules or not transcript.is_ours(record):
        metadata = record.get("metadata", {}) | transcript.OURS
        changes.append(api.send("PATCH", path, {"permissions": rules, "metadata": metadata}))
    if record.get("agent") != mode:
        changes.append(api.post(f"{path}/agent", {"agent": mode}))
    if model and not _is_same(model, record.get("model")):
        changes.append(api.post(f"{path}/model", {"model": model}))
    await asyncio.gather(*changes)
    return record["id"], catalog


async def leave(api: Api, session_id: str) -> None:
    """The end of a background command wakes even a session that no room watches, which must not act unasked."""
    path = route("session", session_id)
    try:
        rules = (await api.get(path)).get("permissions", [])
        if (asking := permissions.with_asks(rules)) != rules:
            await api.send("PATCH", path, {"permissions": asking})
    except Problem as problem:
        log.info("could not change the rules of a session that the room left", cause=str(problem))


def _model(config: Config, catalog: Catalog, choices: Choices) -> Json | None:
    """A session keeps its last model and variant, so `auto` has to be spelled out too."""
    if not (name := choices.model or catalog.stand_in() or catalog.auto_model):
        return None
    of_mode = config.agents[choices.mode or config.default_mode]["model"]
    variant = choices.variant or (of_mode.get("variant") if of_mode and model_name(of_mode) == name else None)
    provider_id, _, model_id = name.partition("/")
    return {"providerID": provider_id, "id": model_id} | ({"variant": variant} if variant else {})


def _is_same(model: Json, other: Json | None) -> bool:
    if other is None:
        return False
    return (model_name(model), transcript.variant_of(model)) == (model_name(other), transcript.variant_of(other))
