"""Checks of OpenCode itself. It is asked about each directory, since we may be unable to see them."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from typing import Any

import aiohttp

from band_opencode import OPENCODE_VERSION
from band_opencode.cli.doctor import catalog
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.server import NoAnswer, Server, private_server
from band_opencode.cli.doctor.tool_trial import ToolTrial
from band_opencode.core.errors import SetupError
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.acp.launcher import CONFIG, operator_config
from band_opencode.settings import AgentSettings, Settings

OLDEST_VERSION = "1.18.8"
HEALTH_TIMEOUT_S = 5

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
    async with aiohttp.ClientSession() as session, aclosing(ToolTrial(session, settings, secrets)) as tools:
        if shared:
            config = settings.opencode
            password = config.password.get_secret_value() if config.password else None
            server = Server(session, config.base_url, config.username, password)
            async for finding in _server(server, shared, tools, is_shared=True):
                yield finding
        if own:
            try:
                async with private_server(session, settings.child_environment()) as server:
                    async for finding in _server(server, own, tools, is_shared=False):
                        yield finding
            except SetupError as error:
                yield fail("opencode", str(error))


async def _server(server: Server, uses: list[Use], tools: ToolTrial, *, is_shared: bool) -> AsyncIterator[Finding]:
    try:
        health = await server.call("/global/health", timeout=HEALTH_TIMEOUT_S)
    except NoAnswer as error:
        yield _unreachable(server, error)
        return
    yield ok("opencode", f"answers at {server.url}" if is_shared else "starts from PATH")
    yield version_finding(str(health.get("version")) if isinstance(health, dict) else "")
    if is_shared:
        yield await _password(server)
    for directory in dict.fromkeys(policy.directory for _, policy in uses):
        here = [(agent, policy) for agent, policy in uses if policy.directory == directory]
        try:
            async for finding in _directory(server, directory, here, tools, is_shared=is_shared):
                yield finding
        except NoAnswer as error:
            yield fail("directory", f"OpenCode failed in {directory}: {error}. Run `opencode` there to see why.")


def _unreachable(server: Server, error: NoAnswer) -> Finding:
    if error.status == 401:
        problem = "refused the password" if server.password else "wants a password"
        return fail("opencode password", f"The server {problem}. Put its own in opencode.password_file.")
    return fail(
        "opencode", f"Not found at {server.url}: {error}. Start `opencode serve`, fix base_url, or use --serve."
    )


def version_finding(version: str) -> Finding:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]+", text)[:3]]

    fix = f"npm install -g opencode-ai@{OPENCODE_VERSION}"
    if numbers(version) < numbers(OLDEST_VERSION):
        return fail("opencode version", f"{version or 'It'} is older than {OLDEST_VERSION}. Run: {fix}")
    if numbers(version)[:2] > numbers(OPENCODE_VERSION)[:2]:
        return warn("opencode version", f"{version} is newer than any that was tested. If it misbehaves: {fix}")
    return ok("opencode version", version)


async def _password(server: Server) -> Finding:
    try:
        await Server(server.session, server.url, server.username, None).call("/global/health")
    except NoAnswer:
        return ok("opencode password", "required, and ours is accepted")
    return warn(
        "opencode password", "The server has none, so it is a shell for any local user. Set OPENCODE_SERVER_PASSWORD."
    )


async def _directory(
    server: Server, directory: str, uses: list[Use], tools: ToolTrial, *, is_shared: bool
) -> AsyncIterator[Finding]:
    if not await _can_open(server, directory):
        yield fail(
            "directory",
            f"OpenCode cannot open {directory}. Create it, let OpenCode's user in, and check any opencode.json there.",
        )
        return
    wants_worktrees = any(policy.isolation == "worktree" for _, policy in uses)
    if wants_worktrees and (await server.call("/project/current", directory)).get("vcs") != "git":
        yield fail("directory", f'{directory} is no git repository. Run `git init`, or set isolation = "shared".')
    else:
        yield ok("directory", directory)

    providers = (await server.call("/config/providers", directory))["providers"]
    modes = await server.call("/agent", directory)
    default_model = (await server.call("/config", directory)).get("model")
    for agent, policy in uses:
        for finding in catalog.choices(agent.name, policy, providers, modes, default_model):
            yield finding
    prefixes = sorted({agent.mcp_server_name for agent, _ in uses})
    yield await tools.register(server, directory, prefixes[0])
    for finding in _exposure(prefixes, modes) if is_shared else ():
        yield finding


async def _can_open(server: Server, directory: str) -> bool:
    try:
        await server.call("/file?path=.", directory)
    except NoAnswer as error:
        if error.status is None:
            raise
        # OpenCode remembers the failure, and would fail every turn there even after the folder is made.
        with suppress(NoAnswer):
            if not await server.call("/session/status", directory):
                await server.call("/instance/dispose", directory, {})
        return False
    return True


def _exposure(prefixes: list[str], modes: list[dict[str, Any]]) -> Iterator[Finding]:
    for prefix in prefixes:
        if catalog.offers(modes, f"{prefix}_0123abcd_band_send_message"):
            yield warn(
                "tools",
                "Other sessions on this server are offered the Band tools. "
                f'Add "permission": {{"{prefix}_*": "deny"}} to its opencode.json.',
            )
