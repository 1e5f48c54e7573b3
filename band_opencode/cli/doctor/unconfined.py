"""Checks the rooms on one unconfined OpenCode. It is asked about each directory, since we may be unable to see them."""

from collections.abc import AsyncIterator

from band_opencode.cli.doctor import abilities, branches, catalog, forge, repository, server
from band_opencode.cli.doctor.findings import Finding, fail, ok
from band_opencode.cli.doctor.running import Run, run_in
from band_opencode.cli.doctor.visit import Use, Visit
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.opencode.acp.launcher import NEEDS_VERSION_1
from band_opencode.opencode.client import BadConfig
from band_opencode.opencode.project import Project
from band_opencode.opencode.server import Server
from band_opencode.opencode.serving import Endpoint, server_for
from band_opencode.opencode.v1.project import Project1


async def examine(visit: Visit, endpoint: Endpoint, uses: list[Use], *, is_shared: bool) -> AsyncIterator[Finding]:
    try:
        api, version = await endpoint.detect(server.HEALTH_TIMEOUT_S)
    except Problem as problem:
        yield server.unreachable(endpoint, problem)
        return
    api.call_timeout_s = server.REQUEST_TIMEOUT_S
    yield ok("opencode", f"answers at {api.base_url}" if is_shared else "starts from PATH")
    yield server.version_finding(version)
    if api.major > 1 and any(use.policy.runtime == "acp" for use in uses):
        yield fail("acp", NEEDS_VERSION_1)
    if is_shared:
        yield await server.password(endpoint)
    opencode = server_for(api, visit.secrets)
    for directory in dict.fromkeys(use.policy.directory for use in uses):
        here = [use for use in uses if use.policy.directory == directory]
        try:
            async for finding in _directory(visit, opencode, here, is_shared=is_shared):
                yield finding
        except BadConfig as problem:
            yield fail("opencode config", str(problem))
        except Problem as problem:
            cause = server.cause_of(problem)
            yield fail("directory", f"OpenCode failed in {directory}: {cause}. Run `opencode` there to see why.")


async def _directory(visit: Visit, opencode: Server, uses: list[Use], *, is_shared: bool) -> AsyncIterator[Finding]:
    project = opencode.project(uses[0].policy.directory)
    try:
        await project.require()
    except (Unreachable, BadConfig):
        raise
    except Problem:
        yield repository.cannot_open(project.directory)
        return
    yield ok("directory", project.directory)

    run, policies = run_in(project.directory, project.run), [use.policy for use in uses]
    git_works = True
    async for finding in repository.examine(run, project.directory, policies, await _sees_git(project, run)):
        git_works &= finding.status != "fail"
        yield finding
    for use in uses:
        async for finding in forge.examine(run, visit.settings.state_dir, use.agent, use.policy):
            yield finding
    async for finding in abilities.examine(project, uses, visit.tools, is_shared=is_shared):
        yield finding
    if git_works:
        async for finding in branches.examine(uses, project.run, visit.secrets):
            yield finding
    where = "the shared OpenCode" if is_shared else "the bridge's own OpenCode"
    for policy in policies:
        if name := await catalog.model_of(policy, project):
            async for finding in visit.models.call_once(name, opencode, project, where):
                yield finding


async def _sees_git(project: Project, run: Run) -> bool:
    """OpenCode 1 remembers what it found when it first loaded the directory."""
    if isinstance(project, Project1):
        return bool((await project.instance.get("/project/current")).get("vcs") == "git")
    return not (await run(["git", "rev-parse"])).exit_code
