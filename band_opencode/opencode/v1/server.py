"""An OpenCode 1 server."""

from collections.abc import Callable
from functools import partial

from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Session
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.server import Server
from band_opencode.opencode.v1 import recovery
from band_opencode.opencode.v1.api import Api, Instance
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v1.session import Session1, settings_for
from band_opencode.opencode.v1.stream import EventStream


class Server1(Server):
    api: Api

    def __init__(self, api: Api, secrets: Secrets, worktree_idle_s: float, on_reconnect: Callable[[], None]) -> None:
        super().__init__(secrets, worktree_idle_s, on_reconnect)
        self.api = api
        self.stream = EventStream(api, self._route)

    def start(self) -> None:
        super().start()
        self.tasks.supervise("opencode's failing directories", partial(recovery.retry_failing_directories, self.api))

    def _new_project(self, directory: str, workspace: str | None) -> Project1:
        return Project1(self, Instance(self.api, directory, workspace))

    async def create_session(self, project: Project, context: RoomContext, choices: Choices, catalog: Catalog) -> str:
        assert isinstance(project, Project1)
        return str((await project.instance.post("/session", await settings_for(project, context, choices.mode)))["id"])

    def open_session(self, project: Project, session: Session, context: RoomContext) -> Session1:
        assert isinstance(project, Project1)
        return Session1(project, session, context)

    @property
    def stuck_directories(self) -> tuple[str, ...]:
        stuck = {instance.directory for instance, health in self.api.directories.items() if health.is_stuck}
        return tuple(sorted(stuck))

    async def reason_to_replace(self) -> str | None:
        return await recovery.reason_to_replace(self.api)

    def forget_faults(self) -> None:
        self.api.directories.clear()

    def _route(self, type: str, properties: Json, directory: str) -> None:
        if type == "session.created":
            self.note_parent(properties["info"]["id"], properties["info"].get("parentID"))
        elif type == "server.connected":
            self._note_connected()
        elif type in ("server.instance.disposed", "global.disposed"):
            self._note_gap(directory if type == "server.instance.disposed" else None)
        else:
            self._deliver(type, properties)
