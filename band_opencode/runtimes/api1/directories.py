"""Where a room works: the configured directory, or a git worktree of its own. Only OpenCode touches either."""

import asyncio
import re
from dataclasses import replace
from pathlib import PurePosixPath

from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.output.text import code
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.api1.project import require
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.protocol import RoomContext

CHECKOUT_WAIT_S = 60


async def locate(server: Server, context: RoomContext) -> Instance:
    configured = Instance(server.api, context.policy.directory, context.policy.workspace)
    await require(configured, "The operator should check `directory` in the config.")
    paths = await configured.get("/path")  # with symbolic links resolved, as sessions record it
    instance = replace(configured, directory=paths["directory"])
    if context.policy.isolation == "shared":
        return instance
    if (await instance.get("/project/current")).get("vcs") != "git":
        await instance.unload()
        raise Problem(
            f"{code(instance.directory, 300)} is not a git repository, so this room cannot have a worktree. "
            'The operator should make it one, or set `isolation = "shared"`.'
        )
    name = re.sub("[^a-z0-9]+", "-", f"{context.tools.name}-{context.room_id}".lower()).strip("-")
    # OpenCode adds a suffix when a branch of that name is left from an earlier worktree.
    existing = [
        path for path in await instance.get("/experimental/worktree") if PurePosixPath(path).name.startswith(name)
    ]
    root = existing[0] if existing else await _create_worktree(server, instance, name)
    inside = PurePosixPath(instance.directory).relative_to(paths["worktree"])
    worktree = replace(instance, directory=str(root / inside))
    await require(worktree, "This room's worktree has only what was committed when it was made.")
    if await _denies(instance) - await _denies(worktree):
        await worktree.unload()
        raise Problem(
            "The project's OpenCode config has deny rules that this room's worktree lacks, so I will not work there. "
            "The operator should put them in the server's config, or commit them to the worktree's branch."
        )
    return worktree


async def _denies(instance: Instance) -> set[tuple[str, str]]:
    rules = (rule for agent in await instance.get("/agent") for rule in agent["permission"])
    return {(rule["permission"], rule["pattern"]) for rule in rules if rule["action"] == "deny"}


async def unload(instance: Instance) -> None:
    await instance.unload()


async def _create_worktree(server: Server, instance: Instance, name: str) -> str:
    """OpenCode answers at once and checks the files out afterwards."""
    checked_out = server.worktree_waiters[name] = asyncio.get_running_loop().create_future()
    try:
        created = await instance.post("/experimental/worktree", {"name": name})
        server.worktree_waiters[created["name"]] = server.worktree_waiters.pop(name)  # it may have gained a suffix
        name = created["name"]
        await asyncio.wait([checked_out], timeout=CHECKOUT_WAIT_S)  # the event can be missed
    except Unreachable:
        raise
    except Problem as problem:
        await instance.unload()
        raise Problem(f"I could not make this room's worktree. The repository needs a commit. {problem}") from problem
    finally:
        del server.worktree_waiters[name]
    if checked_out.done() and not checked_out.result():
        raise Problem("OpenCode could not check out this room's worktree. The operator should look at its log.")
    return str(created["directory"])
