"""A confined room uses the model that it would use unconfined, or none. Left to itself, OpenCode takes any."""

import asyncio
from contextlib import suppress

from band_opencode.confine.logins import needs_renewing
from band_opencode.confine.outside import NO_PROJECT, Outside
from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.problems import NoModel, Problem, UnknownChoice
from band_opencode.core.output.text import code
from band_opencode.opencode import defaults
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.server import Server
from band_opencode.opencode.v1.project import Project1

READ_TIMEOUT_S = 30
_CHOOSE = "Choose one with `/model`, or the operator can set `provider_id` and `model_id` in my config."
_LOG_IN = "The operator should run `opencode auth login` as the account that runs the bridge"


async def choose(outside: Outside, server: Server, project: Project, choices: Choices, session: Json | None) -> str:
    """The server and its project are the sandbox's. Raises `NoModel`."""
    model = choices.model or await _by_default(outside, server, project, choices.mode, session)
    provider = model.partition("/")[0]
    logins = await asyncio.to_thread(outside.account.logins, server.api.major)
    if needs_renewing(provider, logins.get(provider, {})):
        raise NoModel(
            f"{code(model)} has an OAuth login, and renewing that from a confined room could sign the operator out. "
            f"{_LOG_IN} and give an API key, or set `confine = false`. Or choose another `/model`."
        )
    if model not in (offered := (await project.config()).models):
        raise NoModel(
            f"{UnknownChoice('model', model, tuple(offered))} This room is confined, so its OpenCode has only the "
            f"bridge's own config and logins, and I will not switch models unasked. {_LOG_IN}, or set "
            "`confine = false`. Or choose another `/model`."
        )
    return model


async def _by_default(
    outside: Outside, server: Server, project: Project, mode: str | None, session: Json | None
) -> str:
    """In OpenCode's order: the mode's model, the session's last, the configured one, the last choice, a guess."""
    if of_mode := await _of_mode(project, mode):
        return of_mode
    own = await defaults.read(project)
    last = session and session.get("model")
    if last and (of_session := f"{last['providerID']}/{last['id']}") not in own.public:
        return of_session
    try:
        shared = await outside.shared_server()
        chosen, fallback = await _on_shared_server(shared, mode) if shared else (None, own)
    except Problem as problem:
        raise NoModel(f"I could not ask the shared OpenCode which model it would use. {problem} {_CHOOSE}") from problem
    if own.configured:
        if shared and own.configured != (theirs := chosen or fallback.guess):
            await _require_the_projects_own(server, own.configured, theirs)
        return own.configured
    if not shared and isinstance(project, Project1):
        with suppress(OSError, ValueError):
            model_json = (outside.account.folder("XDG_STATE_HOME", ".local/state") / "model.json").read_text()
            chosen = defaults.last_choice(model_json, (await project.config()).models)
    if chosen:
        return chosen
    if fallback.guess is None:
        raise NoModel(f"OpenCode has no provider. {_LOG_IN}.")
    if fallback.guess in fallback.public:
        raise NoModel(
            f"No model is set, and OpenCode would send this project to {code(fallback.guess)}, a free public model. "
            f"{_CHOOSE} If a provider is missing: {_LOG_IN}."
        )
    return fallback.guess


async def _of_mode(project: Project, mode: str | None) -> str | None:
    config = await project.config()
    model = config.agents.get(mode or config.default_mode, {}).get("model")
    return f"{model['providerID']}/{model['modelID']}" if model else None


async def _on_shared_server(server: Server, mode: str | None) -> tuple[str | None, defaults.Defaults]:
    """What its operator chose there, if anything."""
    project = server.project(NO_PROJECT)
    theirs = await defaults.read(project)
    chosen = await _of_mode(project, mode) or theirs.configured
    if chosen is None and isinstance(project, Project1):
        path = f"{(await project.instance.get('/path'))['state']}/model.json"
        found = await project.run(RunProgram(None, ("cat", path), NO_PROJECT, READ_TIMEOUT_S))
        chosen = defaults.last_choice(found.output, (await project.config()).models)
    return chosen, theirs


async def _require_the_projects_own(server: Server, ours: str, theirs: str | None) -> None:
    """A model in the project's config would hold on the shared server too. One in our account's would not."""
    if theirs and (await defaults.read(server.project(NO_PROJECT))).configured == ours:
        raise NoModel(
            f"Unconfined, this room would use {code(theirs)}, but the bridge's own OpenCode config has {code(ours)}. "
            f"{_CHOOSE}"
        )
