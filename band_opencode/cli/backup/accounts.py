"""Whose files a backup comes from or goes to."""

import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from band_opencode.cli import system_service
from band_opencode.cli.install import units
from band_opencode.cli.user import User
from band_opencode.core.policy import Policy
from band_opencode.opencode.protocol import file_name_for_room, server_name
from band_opencode.settings import files
from band_opencode.settings.config import AgentConfig, Config


@dataclass(frozen=True)
class Site:
    state_dir: Path
    bridge: User  # root stands in for a dynamic user, in whose folder no model can write
    server: User

    @classmethod
    def find(cls, config: Config) -> "Site":
        """For root, that is the system service if there is one."""
        if os.geteuid() == 0 and system_service.is_installed():
            bridge = User.of(system_service.account_of(units.BRIDGE))
            return cls(files.SYSTEM_STATE, bridge, User.of(system_service.account_of(units.SERVER)))
        state_dir, entry = config.state_dir or files.default_state_dir(os.environ), None
        owner = next(folder for folder in (state_dir, *state_dir.parents) if os.access(folder, os.F_OK)).stat().st_uid
        if owner not in (0, os.geteuid()):
            entry = next((each for each in pwd.getpwall() if each.pw_uid == owner), None)
        return cls(state_dir, User.of(entry), User.of(entry))

    def user_for(self, policy: Policy) -> User:
        return self.server if policy.runs_on == "serve" else self.bridge

    def databases(self, agent: AgentConfig, agent_id: str, room_id: str) -> dict[str, tuple[User, Path]]:
        """OpenCode's two that may have a room's sessions. The one that it uses now is first."""
        policy = policy_for(agent, room_id)
        name = file_name_for_room(server_name(agent.table.mcp_server_name, agent_id), room_id)
        user = self.server if policy.runtime == "serve" else self.bridge
        shared = (user.data / "opencode").resolve() / user.environment.get("OPENCODE_DB", "opencode.db")
        confined = (self.state_dir / "confined").resolve() / name / "data/opencode/opencode.db"
        found = [("confined", (self.bridge, confined)), ("shared", (user, shared))]
        return dict(found if policy.is_confined else reversed(found))


def policy_for(agent: AgentConfig, room_id: str) -> Policy:
    return agent.rooms.get(room_id.lower(), agent.policy)


def directories(policy: Policy) -> dict[str, str]:
    """By the name of the project, which is empty for the room's own."""
    return {"": policy.directory, **policy.projects}
