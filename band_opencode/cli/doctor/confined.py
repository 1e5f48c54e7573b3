"""Checks the rooms that have one kind of sandbox, by starting OpenCode in it."""

import os
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from band_opencode.cli.doctor import abilities, branches, forge, project_secrets, repository, sandbox, server, toolchain
from band_opencode.cli.doctor.findings import Finding, fail, ok
from band_opencode.cli.doctor.running import run_in
from band_opencode.cli.doctor.visit import Use, Visit
from band_opencode.confine import model
from band_opencode.confine.bubblewrap import CannotConfine
from band_opencode.confine.outside import Outside
from band_opencode.confine.server_files import account_of
from band_opencode.confine.view import Host
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.problems import NoModel, Problem
from band_opencode.git.running import Git
from band_opencode.opencode.client import BadConfig
from band_opencode.opencode.process import programs
from band_opencode.opencode.project import Project
from band_opencode.opencode.server import Server
from band_opencode.opencode.serving import Endpoint


async def examine(visit: Visit, shared: Endpoint | None, uses: list[Use]) -> AsyncIterator[Finding]:
    directory = uses[0].policy.directory
    if not os.access(directory, os.X_OK):
        yield repository.cannot_open(directory)
        return
    try:
        async for finding in _directory(visit, shared, uses):
            yield finding
    except CannotConfine as problem:
        yield fail("confinement", f"Confined rooms will run nothing. {problem.cause} {problem.cure}")
    except BadConfig as problem:
        yield fail("opencode config", str(problem))
    except Problem as problem:
        yield fail("confinement", f"A room in {directory} would be told: {problem}")
    except OSError as error:
        yield fail("confinement", f"Cannot set it up, at {error.filename}: {error.strerror}. Give this account access.")


async def _directory(visit: Visit, shared: Endpoint | None, uses: list[Use]) -> AsyncIterator[Finding]:
    host, policies = Host.of(visit.settings), [use.policy for use in uses]
    directory = policies[0].directory
    # The bridge runs git itself to find what it must protect, to make worktrees and to push.
    run_outside = partial(programs.run, environment=host.environment)

    run, git_works = run_in(directory, run_outside), True
    async for finding in repository.examine(run, directory, policies):
        git_works &= finding.status != "fail"
        yield finding
    for use in uses:
        async for finding in forge.examine(run, visit.settings.state_dir, use.agent, use.policy):
            yield finding
    async with sandbox.server(visit.connections, visit.settings, policies[0], visit.secrets) as opencode:
        yield ok("confinement", f"OpenCode starts in bubblewrap for {directory}, and its commands are confined")
        opencode.api.call_timeout_s = server.REQUEST_TIMEOUT_S
        yield server.version_finding((await opencode.api.version(server.REQUEST_TIMEOUT_S))[1])
        project = opencode.project(str(Path(directory).resolve()))
        async for finding in abilities.examine(project, uses, visit.tools, is_shared=False):
            yield finding
        for use in uses:
            async for finding in _model(visit, shared, use, opencode, project):
                yield finding
    await project_secrets.learn(Git(run_outside, directory, is_trusted=True), (), visit.secrets)
    async for finding in toolchain.examine(host, policies):
        yield finding
    if git_works:
        async for finding in branches.examine(uses, run_outside, visit.secrets, host):
            yield finding


async def _model(
    visit: Visit, shared: Endpoint | None, use: Use, opencode: Server, project: Project
) -> AsyncIterator[Finding]:
    policy, account = use.policy, account_of(Host.of(visit.settings))
    outside = Outside(account, shared if policy.runtime == "serve" else None, visit.connections, visit.secrets)
    try:
        name = await model.choose(outside, opencode, project, Choices(policy.model, None, policy.agent), None)
    except NoModel as problem:
        yield fail(f"{use.agent.name} login", f"A confined room would be told: {problem}")
        return
    async for finding in visit.models.call_once(name, opencode, project, "a sandbox"):
        yield finding
