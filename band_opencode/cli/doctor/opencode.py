"""Checks of OpenCode itself. It is asked about each directory, since we may be unable to see them."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing

from band_opencode import OPENCODE_VERSION
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.cli.doctor import catalog, plugin
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.server import cause_of, private_server
from band_opencode.cli.doctor.tool_trial import ToolTrial
from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.acp.launcher import operator_config
from band_opencode.runtimes.api1.api import Api, Instance, WrongVersion
from band_opencode.runtimes.api1.project import Project
from band_opencode.runtimes.http.client import BadConfig, Refused
from band_opencode.runtimes.http.config import Config
from band_opencode.runtimes.http.connections import Connections
from band_opencode.runtimes.process.plugin import CONFIG
from band_opencode.runtimes.registry import configured_api
from band_opencode.settings import AgentSettings, Settings

OLDEST_VERSION = "1.18.8"
HEALTH_TIMEOUT_S = 5
REQUEST_TIMEOUT_S = 30

Use = tuple[AgentSettings, Policy]


async def examine(settings: Settings, secrets: Secrets, *, private: bool) -> AsyncIterator[Finding]:
    uses = [(agent, policy) for agent in settings.agents.values() for policy in agent.policies]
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
            async for finding in _server(configured_api(connections, settings), shared, tools, secrets, is_shared=True):
                yield finding
        if own:
            try:
                async with private_server(connections, settings.child_environment()) as api:
                    async for finding in _server(api, own, tools, secrets, is_shared=False):
                        yield finding
            except SetupError as error:
                yield fail("opencode", str(error))


async def _server(
    api: Api, uses: list[Use], tools: ToolTrial, secrets: Secrets, *, is_shared: bool
) -> AsyncIterator[Finding]:
    api.call_timeout_s = REQUEST_TIMEOUT_S
    try:
        health = await api.health(HEALTH_TIMEOUT_S)
    except Problem as problem:
        yield _unreachable(api, problem)
        return
    yield ok("opencode", f"answers at {api.base_url}" if is_shared else "starts from PATH")
    yield version_finding(str(health.get("version")) if isinstance(health, dict) else "")
    if is_shared:
        yield await _password(api)
    for directory in dict.fromkeys(policy.directory for _, policy in uses):
        here = [(agent, policy) for agent, policy in uses if policy.directory == directory]
        project = Project(Instance(api, directory), secrets)
        try:
            async for finding in _directory(project, here, tools, is_shared=is_shared):
                yield finding
        except BadConfig as problem:
            yield fail("opencode config", str(problem))
        except Problem as problem:
            cause = cause_of(problem)
            yield fail("directory", f"OpenCode failed in {directory}: {cause}. Run `opencode` there to see why.")


def _unreachable(api: Api, problem: Problem) -> Finding:
    if isinstance(problem, WrongVersion):
        return fail("opencode version", str(problem))
    if isinstance(problem, Refused) and problem.status == 401:
        refusal = "refused the password" if api.has_password else "wants a password"
        return fail("opencode password", f"The server {refusal}. Put its own in opencode.password_file.")
    fix = "Start `opencode serve`, fix base_url, or use --serve."
    return fail("opencode", f"Not found at {api.base_url}: {cause_of(problem)}. {fix}")


def version_finding(version: str) -> Finding:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]+", text)[:3]]

    fix = f"npm install -g opencode-ai@{OPENCODE_VERSION}"
    if numbers(version) < numbers(OLDEST_VERSION):
        return fail("opencode version", f"{version or 'It'} is older than {OLDEST_VERSION}. Run: {fix}")
    if numbers(version)[:2] > numbers(OPENCODE_VERSION)[:2]:
        return warn("opencode version", f"{version} is newer than any that was tested. If it misbehaves: {fix}")
    return ok("opencode version", version)


async def _password(api: Api) -> Finding:
    try:
        await Api(api.connections, api.base_url, "", None).health(REQUEST_TIMEOUT_S)
    except Problem:
        return ok("opencode password", "required, and ours is accepted")
    return warn(
        "opencode password", "The server has none, so it is a shell for any local user. Set OPENCODE_SERVER_PASSWORD."
    )


async def _directory(project: Project, uses: list[Use], tools: ToolTrial, *, is_shared: bool) -> AsyncIterator[Finding]:
    instance, directory = project.instance, project.instance.directory
    if not await _can_open(instance):
        yield fail(
            "directory",
            f"OpenCode cannot open {directory}. Create it, and let OpenCode's user in.",
        )
        return
    wants_worktrees = any(policy.isolation == "worktree" for _, policy in uses)
    if wants_worktrees and (await instance.get("/project/current")).get("vcs") != "git":
        yield fail("directory", f'{directory} is no git repository. Run `git init`, or set isolation = "shared".')
    else:
        yield ok("directory", directory)

    config = await project.config()
    for agent, policy in uses:
        for finding in catalog.choices(agent.name, policy, config):
            yield finding
    prefixes = sorted({agent.mcp_server_name for agent, _ in uses})
    yield await tools.register(instance, prefixes[0])
    yield await plugin.examine(instance)
    for finding in _exposure(prefixes, config) if is_shared else ():
        yield finding


async def _can_open(instance: Instance) -> bool:
    try:
        await instance.get("/file", path=".")
    except (Unreachable, BadConfig):
        raise
    except Problem:
        await instance.unload()  # or every turn there would fail, even after the folder is made
        return False
    return True


def _exposure(prefixes: list[str], config: Config) -> Iterator[Finding]:
    for prefix in prefixes:
        if catalog.offers(config, f"{prefix}_0123abcd_band_send_message"):
            yield warn(
                "tools",
                "Other sessions on this server are offered the Band tools. "
                f'Add "permission": {{"{prefix}_*": "deny"}} to its opencode.json.',
            )
