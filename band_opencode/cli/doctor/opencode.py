"""Checks of OpenCode itself. It is asked about each directory, since we may be unable to see them."""

import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

from band_opencode import OPENCODE_2_VERSION, OPENCODE_VERSION
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.cli.doctor import catalog, confined, plugin, workspace
from band_opencode.cli.doctor.directories import Directory, directory_on
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.server import cause_of, private_server
from band_opencode.cli.doctor.tool_trial import ToolTrial
from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.acp.launcher import NEEDS_VERSION_1, operator_config
from band_opencode.runtimes.confined.bubblewrap import CannotConfine
from band_opencode.runtimes.http.client import BadConfig, Refused, WrongVersion, major_of
from band_opencode.runtimes.http.config import Config
from band_opencode.runtimes.http.connections import Connections
from band_opencode.runtimes.process.plugin import CONFIG
from band_opencode.runtimes.registry import configured_endpoint
from band_opencode.runtimes.serving import Endpoint
from band_opencode.settings import AgentSettings, Settings

OLDEST_VERSION = "1.18.8"
HEALTH_TIMEOUT_S = 5
REQUEST_TIMEOUT_S = 180  # the first call loads the project, which is slow on a small host

Use = tuple[AgentSettings, Policy]


async def examine(settings: Settings, secrets: Secrets, *, private: bool) -> AsyncIterator[Finding]:
    every_use = [(agent, policy) for agent in settings.agents.values() for policy in agent.policies]
    uses = [(agent, policy) for agent, policy in every_use if not policy.confine]
    sandboxes: dict[object, list[Use]] = {}
    for agent, policy in every_use:
        if policy.confine:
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
                configured_endpoint(connections, settings), shared, tools, secrets, is_shared=True
            ):
                yield finding
        if own:
            try:
                async with private_server(connections, settings.child_environment()) as endpoint:
                    async for finding in _server(endpoint, own, tools, secrets, is_shared=False):
                        yield finding
            except SetupError as error:
                yield fail("opencode", str(error))
        for alike in sandboxes.values():
            async for finding in _confined(connections, settings, alike, tools, secrets):
                yield finding


async def _confined(
    connections: Connections, settings: Settings, uses: list[Use], tools: ToolTrial, secrets: Secrets
) -> AsyncIterator[Finding]:
    policies = [policy for _, policy in uses]
    directory = policies[0].directory
    if not os.access(directory, os.X_OK):
        yield _cannot_open(directory)
        return
    try:
        async for finding in workspace.examine(confined.outside(settings, directory), directory, policies):
            yield finding
        async with confined.server(connections, settings, policies[0], secrets) as api:
            yield ok("confinement", f"OpenCode starts in bubblewrap for {directory}, and its commands are confined")
            api.call_timeout_s = REQUEST_TIMEOUT_S
            yield version_finding((await api.version(REQUEST_TIMEOUT_S))[1])
            place = directory_on(api, str(Path(directory).resolve()), secrets)
            async for finding in _abilities(place, uses, tools, is_shared=False):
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
    endpoint: Endpoint, uses: list[Use], tools: ToolTrial, secrets: Secrets, *, is_shared: bool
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
            async for finding in _directory(directory_on(api, directory, secrets), here, tools, is_shared=is_shared):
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


async def _directory(place: Directory, uses: list[Use], tools: ToolTrial, *, is_shared: bool) -> AsyncIterator[Finding]:
    if not await place.can_open():
        yield _cannot_open(place.path)
        return
    yield ok("directory", place.path)
    policies = [policy for _, policy in uses]
    async for finding in workspace.examine(place.run, place.path, policies, await place.is_repository()):
        yield finding
    async for finding in _abilities(place, uses, tools, is_shared=is_shared):
        yield finding


def _cannot_open(directory: str) -> Finding:
    return fail("directory", f"OpenCode cannot open {directory}. Create it, and let OpenCode's user in.")


async def _abilities(place: Directory, uses: list[Use], tools: ToolTrial, *, is_shared: bool) -> AsyncIterator[Finding]:
    yield await workspace.ripgrep(place.run)
    config = await place.config()
    for agent, policy in uses:
        for finding in catalog.choices(agent.name, policy, config):
            yield finding
    prefixes = sorted({agent.mcp_server_name for agent, _ in uses})
    yield await tools.register(place, prefixes[0])
    yield await plugin.examine(place)
    for finding in _exposure(prefixes, config) if is_shared else ():
        yield finding


def _exposure(prefixes: list[str], config: Config) -> Iterator[Finding]:
    for prefix in prefixes:
        if catalog.offers(config, f"{prefix}_0123abcd_band_send_message"):
            yield warn(
                "tools",
                "Other sessions on this server are offered the Band tools. "
                f'Add "permission": {{"{prefix}_*": "deny"}} to its opencode.json.',
            )
