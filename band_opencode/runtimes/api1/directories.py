"""Where a room works: the configured directory, or a git worktree."""

from dataclasses import replace

from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.api1.project import require
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.http.wording import WORKTREE_LACKS_DENIES


async def locate(server: Server, policy: Policy, worktree_directory: str | None) -> Instance:
    configured = Instance(server.api, policy.directory, policy.workspace)
    await require(configured, "The operator should check `directory` in the config.")
    paths = await configured.get("/path")  # with symbolic links resolved, as sessions record it
    instance = replace(configured, directory=paths["directory"])
    if worktree_directory is None:
        return instance
    worktree = replace(instance, directory=worktree_directory)
    await require(worktree)
    if await _denies(instance) - await _denies(worktree):
        await worktree.unload()
        raise Problem(WORKTREE_LACKS_DENIES)
    return worktree


async def _denies(instance: Instance) -> set[tuple[str, str]]:
    rules = (rule for agent in await instance.get("/agent") for rule in agent["permission"])
    return {(rule["permission"], rule["pattern"]) for rule in rules if rule["action"] == "deny"}
