"""`restore`: gets everything ready in a scratch folder and looks for what is in the way, and only then writes."""

import os
import shutil
import sqlite3
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from band_opencode.cli.backup import archive, rooms, sessions
from band_opencode.cli.backup.accounts import Site, directories, policy_for
from band_opencode.cli.backup.archive import Manifest, SavedRoom, Work
from band_opencode.cli.backup.outcome import noting, report, room_label, summary
from band_opencode.cli.backup.repository import Repository
from band_opencode.cli.backup.unbundling import Branch
from band_opencode.cli.terminal import cell
from band_opencode.cli.user import User
from band_opencode.core.effects import Post
from band_opencode.core.errors import FatalError
from band_opencode.core.model.worktrees import Folder, Worktree
from band_opencode.core.output import posts
from band_opencode.core.output.text import counted
from band_opencode.core.policy import Policy
from band_opencode.core.state import RoomState
from band_opencode.settings import files
from band_opencode.settings.config import Config, load_config
from band_opencode.store.journal import Journal
from band_opencode.store.locks import lock_state


def run(args: Namespace) -> int:
    config = load_config(args.config, os.environ)
    site = Site.find(config)
    try:
        with TemporaryDirectory(prefix="band-opencode-") as folder, ExitStack() as locks:
            manifest = archive.read(args.file, Path(folder))
            if unknown := manifest.agents.keys() - config.agents.keys():
                raise FatalError(f"Add the backup's agents to the config first: {', '.join(sorted(unknown))}.")
            _make_the_state_folder(site)
            for name in manifest.agents:
                locks.callback(_give_to_the_folders_owner, site, name)
                with site.bridge.acting():
                    locks.enter_context(lock_state(site.state_dir, name))
            restore = Restore(config, site, Path(folder), manifest)
            if (restore.in_the_way or restore.missed) and not args.force:
                report("Already here", restore.in_the_way)
                report("Cannot restore", restore.missed)
                raise FatalError("Nothing was changed. --force replaces what is here, and leaves out what it must.")
            restore.write(is_forced=args.force)
    except (OSError, sqlite3.Error) as error:
        raise FatalError(f"Could not restore {args.file}: {error}.") from None
    print(f"Restored {summary(manifest, restore.tasks_lost)} to {site.state_dir}, as of {_when(manifest)}.")
    for branch in restore.folders_to_set_aside:
        print(f"Set aside: {cell(branch.worktree.path)}.before-restore-…")
    for line in restore.dropped:
        print(f"Not carried on: {cell(line)}")
    return max(report("Not in the backup", manifest.missed), report("Not restored", restore.missed))


class Restore:
    def __init__(self, config: Config, site: Site, folder: Path, manifest: Manifest) -> None:
        self._config, self._site, self._folder, self._manifest = config, site, folder, manifest
        self.in_the_way, self.missed, self.dropped = list[str](), list[str](), list[str]()
        self._branches: list[tuple[str, Branch]] = []
        self._conversations: list[tuple[str, Callable[[], None]]] = []
        self.tasks_lost = 0  # whose work is in the backup, and was not restored
        self.folders_to_set_aside: list[Branch] = []
        with ExitStack() as stack:
            paths = {name: folder / f"{name}.sqlite3" for name in manifest.agents}
            journals = {name: stack.enter_context(closing(Journal(path))) for name, path in paths.items()}
            states = {name: rooms.load(journals[name], path) for name, path in paths.items()}
            self._worktrees = self._places_of_worktrees(states)  # a reviewer works in another agent's
            for name in manifest.agents:
                self._prepare_agent(name, journals[name], states[name])

    def write(self, *, is_forced: bool) -> None:
        """The state comes last, so that it never names what is not there yet.

        The branches come first: once restored they are not in the way, so a second try needs no --force for them.
        """
        for what, branch in self._branches:
            if not self._attempt(what, branch.restore, is_forced):
                self.tasks_lost += 1
        for what, step in self._conversations:
            self._attempt(what, step, is_forced)
        for branch in self.folders_to_set_aside:
            branch.set_its_folder_aside()
        for name in self._manifest.agents:
            self._write_state(self._site.state_dir / f"{name}.sqlite3")

    def _attempt(self, what: str, step: Callable[[], None], is_forced: bool) -> bool:
        with noting(self.missed, what):
            step()
            return True
        if not is_forced:
            report("Cannot restore", self.missed)
            raise FatalError("The restore stopped before it wrote any state. Mend that and run it again.")
        return False

    def _write_state(self, path: Path) -> None:
        with (self._folder / path.name).open("rb") as saved, self._site.bridge.acting():
            (unfinished := archive.new_file(path.parent, "new")).touch(0o600)
            with unfinished.open("wb") as file:
                shutil.copyfileobj(saved, file)
                file.flush()
                os.fsync(file.fileno())
            for log in ("-wal", "-shm"):
                Path(f"{path}{log}").unlink(missing_ok=True)
            unfinished.replace(path)

    def _places_of_worktrees(self, states: dict[str, dict[str, RoomState]]) -> dict[str, str]:
        places = {}
        for name, of_agent in states.items():
            for room_id, state in of_agent.items():
                data = self._site.user_for(policy_for(self._config.agents[name], room_id)).data
                for task in state.tasks:
                    if task.worktree:
                        places[str(Path(task.worktree.path))] = _new_place(task.worktree, data)
        return places

    def _prepare_agent(self, name: str, journal: Journal, states: dict[str, RoomState]) -> None:
        agent, now = self._config.agents[name], time.time()
        if os.path.lexists(existing := self._site.state_dir / f"{name}.sqlite3"):
            self.in_the_way.append(f"the state file {existing}")
        with closing(sqlite3.connect(self._folder / existing.name)) as db, db:
            dropped = {room_id: rooms.drop_open_work(db, room_id, state, now) for room_id, state in states.items()}
            rooms.forget_open_work(db)
        for room_id, state in states.items():
            saved = self._manifest.agents[name].get(room_id, SavedRoom(directories={}))
            label, policy = room_label(name, room_id, state), policy_for(agent, room_id)
            moves, projects, here = dict(self._worktrees), {}, directories(policy)
            for project in saved.directories.keys() & here.keys():
                configured, real = saved.directories[project]
                projects[configured], moves[real] = here[project], os.path.realpath(here[project])
            rooms.move(state, moves, projects)
            self._prepare_branches(state, saved, policy, label)
            places = self._site.databases(agent, journal.fact("agent_id") or "", room_id)
            for kind, file in saved.sessions.items():
                user, database = places[kind]
                self._prepare_sessions(self._folder / file, database, user, moves, label)
            self.dropped += [f"{label}: {each}" for each in dropped[room_id]]
            notes = posts.notes("error", self._notice(dropped[room_id])) if dropped[room_id] else ()
            journal.commit(room_id, state, [], [Post(room_id, note) for note in notes], now)

    def _prepare_sessions(self, saved: Path, database: Path, user: User, moves: dict[str, str], label: str) -> None:
        with noting(self.missed, what := f"{label}: its conversations"):
            sessions.move(saved, partial(rooms.moved, moves))
            if count := sessions.count_existing(saved, database, user):
                self.in_the_way.append(f"{counted(count, 'conversation')} of {label}, in {database}")
            self._conversations.append((what, partial(sessions.restore, saved, database, user)))

    def _prepare_branches(self, state: RoomState, saved: SavedRoom, policy: Policy, label: str) -> None:
        for task in state.tasks:
            if not (worktree := task.worktree):
                continue
            repository = Repository(self._site.user_for(policy), worktree.project or policy.directory)
            branch = Branch(repository, worktree, saved.work.get(task.number, Work(refs={})), self._folder)
            can_be_restored = branch.work.refs and self._prepare_branch(branch, policy, label)
            if not os.path.lexists(worktree.path):
                continue
            if can_be_restored or not branch.has_its_folder():
                self.in_the_way.append(f"the folder {worktree.path}")
                self.folders_to_set_aside.append(branch)
            else:  # what is there is all that the task has
                task.worktree = replace(worktree, folder=Folder.READY)

    def _prepare_branch(self, branch: Branch, policy: Policy, label: str) -> bool:
        with noting(self.missed, what := f"{label}, branch {branch.worktree.branch}"):
            if branch.repository.directory not in directories(policy).values():
                raise FatalError(f"the config does not have its directory, {branch.repository.directory}")
            branch.check()
            self.in_the_way += branch.in_the_way()
            self._branches.append((what, branch))
            return True
        self.tasks_lost += 1
        return False

    def _notice(self, dropped: list[str]) -> str:
        return (
            f"I was restored from a backup of {_when(self._manifest)}. These were open then, and may have been done "
            f"since, so I am not carrying them on: {'; '.join(dropped)}. Ask again for what you still need."
        )


def _when(manifest: Manifest) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(manifest.made_at))


def _make_the_state_folder(site: Site) -> None:
    """The service's account cannot make its own."""
    if site.state_dir == files.SYSTEM_STATE and not site.state_dir.exists():
        site.state_dir.mkdir(0o700, parents=True)
        os.chown(site.state_dir, site.bridge.uid, site.bridge.gid)


def _give_to_the_folders_owner(site: Site, name: str) -> None:
    """For a dynamic user. systemd would do it only if the folder itself had another owner."""
    if site.bridge.uid == 0 and site.state_dir.exists():
        owner = site.state_dir.stat()
        for path in site.state_dir.glob(f"{name}.*"):
            os.lchown(path, owner.st_uid, owner.st_gid)


def _new_place(worktree: Worktree, data: Path) -> str:
    path, directory = Path(worktree.path), Path(worktree.directory)
    if ".." in directory.parts or not (path.name and path.is_absolute() and directory.is_relative_to(path)):
        raise FatalError(f"The backup is damaged: {worktree.directory!r} is no place for a worktree.")
    return str((data / "band-opencode/worktrees").resolve() / path.name)
