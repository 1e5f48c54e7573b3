"""Checks of OpenCode itself. It is asked about each directory, since we may be unable to see them."""

import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path

from band_opencode import OPENCODE_2_VERSION, OPENCODE_VERSION
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.cli.doctor import catalog, confined, forge, login, repository, toolchain
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.server import cause_of
from band_opencode.cli.doctor.tool_trial import ToolTrial
from band_opencode.confine.bubblewrap import CannotConfine
from band_opencode.confine.view import Host
from band_opencode.core.errors import SetupError
from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.daemon.runtimes import configured_endpoint
from band_opencode.opencode.acp.launcher import NEEDS_VERSION_1, operator_config
from band_opencode.opencode.brief_server import brief_server
from band_opencode.opencode.client import BadConfig, Refused, WrongVersion, major_of
from band_opencode.opencode.config import Config
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.plugin import CONFIG, PLUGIN, PURE
from band_opencode.opencode.project import Project
from band_opencode.opencode.serving import Endpoint, server_for
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v2.project import Project2
from band_opencode.settings import AgentSettings, Settings

OLDEST_VERSION = "1.18.8"
HEALTH_TIMEOUT_S = 5
REQUEST_TIMEOUT_S = 180  # the first call loads the project, which is slow on a small host

_ADD_THE_PLUGIN = (
    f'Copy {PLUGIN} to where the server\'s account can read it, add "plugin": ["file:///that/folder"] to its '
    f"opencode.json, and start it again without --pure or {PURE}. `band-opencode install` writes a unit that loads it."
)

Use = tuple[AgentSettings, Policy]


async def examine(settings: Settings, secrets: Secrets, *, private: bool) -> AsyncIterator[Finding]:
    every_use = [(agent, policy) for agent in settings.agents.values() for policy in agent.policies]
    uses = [(agent, policy) for agent, policy in every_use if not policy.is_confined]
    sandboxes: dict[object, list[Use]] = {}
    for agent, policy in every_use:
        if policy.is_confined:
            sandboxes.setdefault(confined.sandbox_of(policy), []).append((agent, policy))
    shared = [] if private else [(agent, policy) for agent, policy in uses if policy.runtime == "serve"]
    own = [use for use in uses if use not in shared]
    if any(policy.runtime == "acp" for _, policy in uses):
        try:
            operator_config(settings.child_environment().get(CONFIG, ""))
        except SetupError as error:
            yield fail("acp", str(error))
            own = []  # OpenCode may not start with it either
    async with (
        open_session() as band,
        aclosing(Connections()) as connections,
        aclosing(ToolTrial(BandRest(band, settings.band.rest_url, ""), secrets)) as tools,
    ):
        if shared:
            async for finding in _server(
                settings, configured_endpoint(connections, settings), shared, tools, secrets, is_shared=True
            ):
                yield finding
        if own:
            try:
                async with brief_server(connections, settings.child_environment()) as endpoint:
                    async for finding in _server(settings, endpoint, own, tools, secrets, is_shared=False):
                        yield finding
            except SetupError as error:
                yield fail("opencode", str(error))
        shared_server = None if private else configured_endpoint(connections, settings)
        for alike in sandboxes.values():
            async for finding in _confined(connections, settings, alike, tools, secrets, shared_server):
                yield finding


async def _confined(
    connections: Connections,
    settings: Settings,
    uses: list[Use],
    tools: ToolTrial,
    secrets: Secrets,
    shared: Endpoint | None,
) -> AsyncIterator[Finding]:
    policies = [policy for _, policy in uses]
    directory = policies[0].directory
    if not os.access(directory, os.X_OK):
        yield _cannot_open(directory)
        return
    try:
        async for finding in repository.examine(confined.outside(settings, directory), directory, policies):
            yield finding
        for agent, policy in uses:
            async for finding in forge.examine(
                confined.outside(settings, directory), settings.state_dir, agent, policy
            ):
                yield finding
        async with confined.server(connections, settings, policies[0], secrets) as server:
            yield ok("confinement", f"OpenCode starts in bubblewrap for {directory}, and its commands are confined")
            server.api.call_timeout_s = REQUEST_TIMEOUT_S
            yield version_finding((await server.api.version(REQUEST_TIMEOUT_S))[1])
            project = server.project(str(Path(directory).resolve()))
            async for finding in _abilities(project, uses, tools, is_shared=False):
                yield finding
            for agent, policy in uses:
                yield await login.examine(agent.name, policy, settings, shared, server, project)
        async for finding in toolchain.examine(Host.of(settings), policies):
            yield finding
    except CannotConfine as problem:
        yield fail("confinement", f"Confined rooms will run nothing. {problem.cause} {problem.cure}")
    except BadConfig as problem:
        yield fail("opencode config", str(problem))
    except Problem as problem:
        yield fail("confinement", f"A room in {directory} would be told: {problem}")
    except OSError as error:
        yield fail("confinement", f"Cannot set it up, at {error.filename}: {error.strerror}. Give this account access.")


async def _server(
    settings: Settings, endpoint: Endpoint, uses: list[Use], tools: ToolTrial, secrets: Secrets, *, is_shared: bool
) -> AsyncIterator[Finding]:
    try:
        api, version = await endpoint.detect(HEALTH_TIMEOUT_S)
    except Problem as problem:
        yield _unreachable(endpoint, problem)
        return
    api.call_timeout_s = REQUEST_TIMEOUT_S
    yield ok("opencode", f"answers at {api.base_url}" if is_shared else "starts from PATH")
    yield version_finding(version)
    if api.major > 1 and any(policy.runtime == "acp" for _, policy in uses):
        yield fail("acp", NEEDS_VERSION_1)
    if is_shared:
        yield await _password(endpoint)
    for directory in dict.fromkeys(policy.directory for _, policy in uses):
        here = [(agent, policy) for agent, policy in uses if policy.directory == directory]
        try:
            async for finding in _directory(
                settings, server_for(api, secrets).project(directory), here, tools, is_shared=is_shared
            ):
                yield finding
        except BadConfig as problem:
            yield fail("opencode config", str(problem))
        except Problem as problem:
            cause = cause_of(problem)
            yield fail("directory", f"OpenCode failed in {directory}: {cause}. Run `opencode` there to see why.")


def _unreachable(endpoint: Endpoint, problem: Problem) -> Finding:
    if isinstance(problem, WrongVersion):
        return fail("opencode version", str(problem))
    if isinstance(problem, Refused) and problem.status == 401:
        refusal = "refused the password" if endpoint.password else "wants a password"
        return fail("opencode password", f"The server {refusal}. Put its own in opencode.password_file.")
    fix = "Start `opencode serve`, fix base_url, or use --serve."
    return fail("opencode", f"Not found at {endpoint.url}: {cause_of(problem)}. {fix}")


def version_finding(version: str) -> Finding:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]+", text)[:3]]

    package, oldest, tested = "opencode-ai", OLDEST_VERSION, OPENCODE_VERSION
    if major_of(version) >= 2:
        package, oldest, tested = "@opencode/cli", OPENCODE_2_VERSION, OPENCODE_2_VERSION
    fix = f"npm install -g {package}@{tested}"
    if numbers(version) < numbers(oldest):
        return fail("opencode version", f"{version or 'It'} is older than {oldest}. Run: {fix}")
    if numbers(version)[:2] > numbers(tested)[:2]:
        return warn("opencode version", f"{version} is newer than any that was tested. If it misbehaves: {fix}")
    return ok("opencode version", version)


async def _password(endpoint: Endpoint) -> Finding:
    try:
        await replace(endpoint, password=None).detect(REQUEST_TIMEOUT_S)
    except Problem:
        return ok("opencode password", "required, and ours is accepted")
    return warn(
        "opencode password", "The server has none, so it is a shell for any local user. Set OPENCODE_SERVER_PASSWORD."
    )


async def _directory(
    settings: Settings, project: Project, uses: list[Use], tools: ToolTrial, *, is_shared: bool
) -> AsyncIterator[Finding]:
    try:
        await project.require()
    except (Unreachable, BadConfig):
        raise
    except Problem:
        yield _cannot_open(project.directory)
        return
    yield ok("directory", project.directory)
    policies = [policy for _, policy in uses]
    async for finding in repository.examine(
        partial(_run, project), project.directory, policies, await _is_repository(project)
    ):
        yield finding
    for agent, policy in uses:
        async for finding in forge.examine(partial(_run, project), settings.state_dir, agent, policy):
            yield finding
    async for finding in _abilities(project, uses, tools, is_shared=is_shared):
        yield finding


async def _run(project: Project, argv: Sequence[str]) -> Finished:
    return await project.run(RunProgram(None, tuple(argv), project.directory, repository.PROGRAM_TIMEOUT_S))


async def _is_repository(project: Project) -> bool:
    """OpenCode 1 remembers what it found when it first loaded the directory."""
    if isinstance(project, Project1):
        return bool((await project.instance.get("/project/current")).get("vcs") == "git")
    return not (await _run(project, ["git", "rev-parse"])).exit_code


def _cannot_open(directory: str) -> Finding:
    return fail("directory", f"OpenCode cannot open {directory}. Create it, and let OpenCode's user in.")


async def _abilities(project: Project, uses: list[Use], tools: ToolTrial, *, is_shared: bool) -> AsyncIterator[Finding]:
    yield await repository.ripgrep(partial(_run, project))
    if isinstance(project, Project2):  # OpenCode 1 refuses an invalid one by itself
        await project.require_valid_config()
    config = await project.config()
    for agent, policy in uses:
        for finding in catalog.choices(agent.name, policy, config):
            yield finding
    prefixes = sorted({agent.mcp_server_name for agent, _ in uses})
    yield await tools.register(project, prefixes[0])
    yield await _plugin(project)
    for finding in _exposure(prefixes, config) if is_shared else ():
        yield finding


async def _plugin(project: Project) -> Finding:
    """The server's config would not tell: it lists a plugin that was skipped or failed."""
    try:
        is_loaded = await project.has_plugin()
    except Problem as problem:
        return warn("plugin", f"I could not tell whether it is loaded. {problem} If it is not: {_ADD_THE_PLUGIN}")
    if is_loaded:
        return ok("plugin", "loaded")
    return warn(
        "plugin",
        "It is not loaded, or is an older copy. Without it a line such as `cd . > file` runs unasked, and commands get "
        "the server's password. On OpenCode 1, rooms that ask for approval refuse subagents. "
        f"OpenCode 2 loses more guards: see docs/runtimes.md. {_ADD_THE_PLUGIN}",
    )


def _exposure(prefixes: list[str], config: Config) -> Iterator[Finding]:
    for prefix in prefixes:
        if catalog.offers(config, f"{prefix}_0123abcd_band_send_message"):
            yield warn(
                "tools",
                "Other sessions on this server are offered the Band tools. "
                f'Add "permission": {{"{prefix}_*": "deny"}} to its opencode.json.',
            )
