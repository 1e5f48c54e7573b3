"""Starts OpenCode, or a program, as a confined room does: inside bubblewrap."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from band_opencode.confine import bubblewrap
from band_opencode.confine.boundary import Boundary
from band_opencode.confine.launcher import Launcher
from band_opencode.confine.network import proxy
from band_opencode.confine.network.wiring import FOR_A_PROGRAM
from band_opencode.confine.view import Host, View
from band_opencode.confine.work_folder import Place
from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process import programs
from band_opencode.opencode.server import Server
from band_opencode.settings import Settings


def kind_of(policy: Policy) -> tuple[object, ...]:
    """Rooms that agree on these get the same kind of sandbox, so one trial does for them all."""
    granted = policy.confine_read, policy.confine_write, policy.confine_env
    return policy.directory, policy.isolation, policy.network, *granted


def also_reading(policy: Policy, folder: str) -> Policy:
    return policy.model_copy(update={"confine_read": (*policy.confine_read, folder)})


@asynccontextmanager
async def server(
    connections: Connections, settings: Settings, policy: Policy, secrets: Secrets
) -> AsyncIterator[Server]:
    """Raises `Problem`, or `CannotConfine`. It makes no worktree, and keeps its session in a temporary folder."""
    host, directory = Host.of(settings), Path(policy.directory).resolve()
    await bubblewrap.check(host.environment)
    place = Place(directory, directory, "refs/heads") if policy.isolation == "shared" else None
    with _view(host, policy, place) as (view, folder):
        launcher = Launcher(connections, secrets, settings.acp.idle_timeout_s)
        async with launcher.run(host, view, folder, str(directory), lambda: None) as running:
            yield running


@asynccontextmanager
async def for_programs(
    host: Host, policy: Policy, place: Place | None
) -> AsyncIterator[Callable[[RunProgram], Awaitable[Finished]]]:
    """Gives a way to run programs as the room's commands run. Raises `Problem`."""
    bwrap = bubblewrap.find(host.environment)
    with _view(host, policy, place) as (view, _):
        async with proxy.serving(view.network, host.environment, lambda _: None, FOR_A_PROGRAM):
            yield lambda job: programs.run(bubblewrap.around_program(bwrap, view, job), {"PATH": os.defpath})


@contextmanager
def _view(host: Host, policy: Policy, place: Place | None) -> Iterator[tuple[View, Path]]:
    """With a temporary folder, in place of the one that a room keeps."""
    with (
        TemporaryDirectory(prefix="band-opencode-doctor-") as folder,
        closing(Boundary(host, policy, place, Path(folder, "turn.json"))) as boundary,
    ):
        yield boundary.view, Path(folder)
