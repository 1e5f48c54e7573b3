"""`backup`: the state first, and then the sessions and work that it names, which can only have grown since."""

import os
import shutil
import sqlite3
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from band_opencode.cli import system_service
from band_opencode.cli.backup import archive, bundling, databases, keys, rooms, sessions
from band_opencode.cli.backup.accounts import Site, directories, policy_for
from band_opencode.cli.backup.archive import Manifest, SavedRoom
from band_opencode.cli.backup.outcome import FAILURES, noting, report, room_label, summary
from band_opencode.cli.backup.repository import Repository
from band_opencode.core.errors import FatalError, NeedsRoot
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import RoomState
from band_opencode.settings.config import AgentConfig, Config, load_config
from band_opencode.store.journal import Journal


def run(args: Namespace) -> int:
    path, config = args.file.absolute(), load_config(args.config, os.environ)
    if os.path.lexists(path) and not (args.force and path.is_file()):
        raise FatalError(f"{path} exists. Choose another name, or replace a file with --force.")
    site = Site.find(config)
    names = [file.stem for file in sorted(site.state_dir.glob("*.sqlite3")) if args.agent in (None, file.stem)]
    if not names and system_service.is_installed() and os.geteuid() != 0:
        raise NeedsRoot("The system service's state belongs to another user.")
    if not config.agents.keys() & names:
        raise FatalError(f"No such agent has run on {site.state_dir}. If yours has another config, use --config.")
    try:
        with _folder_beside(path) as folder:
            backup = Backup(config, site, Path(folder))
            for name in names:
                backup.add_agent(name)
            if not backup.manifest.agents:
                report("Not saved", backup.manifest.missed)
                raise FatalError(f"No backup was written to {path}: no agent's state could be saved.")
            archive.write(path, Path(folder), backup.manifest)
    except (OSError, sqlite3.Error) as error:
        raise FatalError(f"No backup was written to {path}: {error}.") from None
    print(f"Saved {summary(backup.manifest)} from {site.state_dir} in {path}.")
    print("It has no config, keys, logins or ignored files, and nothing from the agents' own directories.")
    return report("Not saved", backup.manifest.missed)


def _folder_beside(path: Path) -> TemporaryDirectory[str]:
    try:
        return TemporaryDirectory(prefix=".band-opencode-", dir=path.parent)
    except OSError as error:
        raise FatalError(f"Cannot write a backup in {path.parent}: {error.strerror}.") from None


class Backup:
    def __init__(self, config: Config, site: Site, folder: Path) -> None:
        self._config, self._site, self._folder = config, site, folder
        self.manifest = Manifest(made_at=time.time())
        self._missed = self.manifest.missed
        self._values = keys.known(config, site, self._missed)

    def add_agent(self, name: str) -> None:
        if (agent := self._config.agents.get(name)) is None:
            self._missed.append(f"agent {name}, which is not in the config")
            return
        path = self._site.state_dir / f"{name}.sqlite3"
        try:
            agent_id, states = self._add_state(path)
        except FAILURES as error:
            self._missed.append(f"agent {name}, with its state in {path}: {error}")
            return
        self.manifest.agents[name] = {}
        for room_id, state in states.items():
            places = directories(policy_for(agent, room_id))
            room = SavedRoom(directories={key: (path, os.path.realpath(path)) for key, path in places.items()})
            self.manifest.agents[name][room_id] = room
            label = room_label(name, room_id, state)
            self._add_sessions(agent, agent_id, room_id, state, room, label)
            self._add_work(agent, room_id, state, room, label)

    def _add_state(self, path: Path) -> tuple[str, dict[str, RoomState]]:
        """Gives the agent's id and its rooms."""
        saved = self._folder / path.name
        with databases.reading(path, self._site.bridge) as source:
            kept_whole = databases.names_in_state(source)
            self._secrets = Secrets(value for value in self._values if value not in kept_whole)
            databases.save_state(source, saved, self._secrets)
        # Opening it upgrades it, and the saved one should still suit the release that wrote it.
        shutil.copy(saved, upgraded := archive.new_file(self._folder, "read"))
        try:
            with closing(Journal(upgraded)) as journal:
                return journal.fact("agent_id") or "", rooms.load(journal, saved)
        except FatalError as error:  # it names our copy
            raise FatalError(str(error).replace(str(upgraded), str(path))) from None

    def _add_sessions(
        self, agent: AgentConfig, agent_id: str, room_id: str, state: RoomState, room: SavedRoom, label: str
    ) -> None:
        wanted = {each.id for task in state.tasks for each in (task.session, *task.earlier_sessions) if each}
        places = self._site.databases(agent, agent_id, room_id)
        for kind, (user, path) in places.items():
            with noting(self._missed, f"{label}: {path}"):
                if not (wanted and path.exists()):
                    continue
                if kind == "confined" and path.resolve() != path:
                    raise FatalError("it is behind a link")
                saved = archive.new_file(self._folder, "db")
                with databases.reading(path, user) as source:
                    if found := sessions.save(source, saved, wanted, self._secrets):
                        room.sessions[kind], wanted = saved.name, wanted - found
        if wanted:
            _, path = next(iter(places.values()))
            self._missed.append(f"{label}: conversations that are not in {path}: {', '.join(sorted(wanted))}")

    def _add_work(self, agent: AgentConfig, room_id: str, state: RoomState, room: SavedRoom, label: str) -> None:
        policy = policy_for(agent, room_id)
        for task in state.tasks:
            if (worktree := task.worktree) and worktree.folder in rooms.MAY_HAVE_WORK:
                repository = Repository(self._site.user_for(policy), worktree.project or policy.directory)
                what, missed = f"{label}, branch {worktree.branch}", list[str]()
                with noting(self._missed, what):
                    work = bundling.save(repository, worktree, self._folder, self._secrets, missed.append)
                    room.work[task.number] = work
                self._missed += [f"{what}: {each}" for each in missed]
