"""Where a room works on one server: the configured directory or a worktree, which is unloaded when it is idle."""

import asyncio

import structlog

from band_opencode.core.model.problems import Problem
from band_opencode.core.state import Session
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import RoomContext
from band_opencode.opencode.server import Server
from band_opencode.opencode.wording import WORKTREE_LACKS_DENIES

log = structlog.get_logger()


class RoomDirectory:
    def __init__(self, server: Server, context: RoomContext) -> None:
        self.server = server
        self._context = context
        self._located: Project | None = None
        self._worktree_directory: str | None = None  # that it was located for
        self._lock = asyncio.Lock()
        self._unloading: dict[str, asyncio.Task[None]] = {}  # by directory

    @property
    def configured(self) -> Project:
        return self._project(self._context.policy.directory)

    def of(self, session: Session) -> Project:
        """A session from before a change of config may belong elsewhere than the room."""
        return self._project(session.directory) if session.directory else self._located or self.configured

    async def locate(self, afresh: bool = False) -> Project:
        """Where the room works now."""
        async with self._lock:
            worktree = self._context.worktree()
            directory = worktree.directory if worktree else None
            if directory != self._worktree_directory:
                self.release()  # the folder that it leaves
            if afresh or directory != self._worktree_directory:
                self._located = None
            if self._located is None:
                self._located, self._worktree_directory = await self._find(directory), directory
            return self._located

    def release(self) -> None:
        if (located := self._located) and self._worktree_directory and located.directory not in self._unloading:
            unloading = self._unload_later(located)
            self._unloading[located.directory] = self.server.tasks.spawn(unloading, room=self._context.room_id)

    def keep(self) -> None:
        """Takes back a `release` of the worktree that the room has now."""
        if worktree := self._context.worktree():
            self._stop_unloading(worktree.directory)

    def forget(self, directory: str) -> None:
        """That worktree has been removed. One that is made in its place is located afresh."""
        self._stop_unloading(directory)
        if directory == self._worktree_directory:
            self._located = None

    def _stop_unloading(self, directory: str) -> None:
        if unloading := self._unloading.pop(directory, None):
            unloading.cancel()

    def _project(self, directory: str) -> Project:
        return self.server.project(directory, self._context.policy.workspace)

    async def _find(self, worktree_directory: str | None) -> Project:
        if self._context.policy.workspace and self.server.api.major > 1:
            raise Problem("OpenCode 2 has no workspaces. The operator should take `workspace` out of the config.")
        await self.configured.require("The operator should check `directory` in the config.")
        project = self._project(await self.configured.real_path())
        if worktree_directory is None:
            return project
        worktree = self._project(worktree_directory)
        await worktree.require()
        if (await project.config(fresh=True)).denies - (await worktree.config(fresh=True)).denies:
            await worktree.unload_if_idle()  # so that a repaired config is read
            raise Problem(WORKTREE_LACKS_DENIES)
        await worktree.seed_snapshots()
        return worktree

    async def _unload_later(self, worktree: Project) -> None:
        """Free an idle worktree's memory in OpenCode. Its files stay."""
        await asyncio.sleep(self.server.worktree_idle_s)
        del self._unloading[worktree.directory]  # from here on a new call waits for the lock, and does not cancel this
        async with self._lock:
            try:
                await worktree.unload_if_idle()
            except Problem as problem:
                log.info("could not release an idle worktree", cause=str(problem))
