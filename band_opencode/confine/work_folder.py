"""What a confined room may write: its folder, and as much of git's own files as a commit needs."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from band_opencode.confine.mounts import Mount
from band_opencode.git import version

GIT_TIMEOUT_S = 30
# OpenCode writes one like it in each of its config folders, and fails if it cannot.
GITIGNORE = "# Made by band-opencode.\n.gitignore\nnode_modules\npackage.json\npackage-lock.json\nbun.lock\n"


@dataclass(frozen=True, slots=True)
class Place:
    folder: Path  # what may be written
    directory: Path  # where OpenCode works: that, or a folder inside it
    branches: str | None = None  # in a worktree, the folder of those that it may change, such as "refs/heads/band/x"


@dataclass(slots=True)
class WorkFolder:
    folder: Path
    mounts: list[Mount] = field(default_factory=list)
    roots: dict[Path, bool] = field(default_factory=dict)  # as in `Baseline`
    placeholders: dict[Path, str | None] = field(default_factory=dict)
    git_config: Path | None = None
    own_git: Path | None = None
    hooks: Path | None = None  # if the project keeps them in the work folder
    shared_git: Path | None = None  # in a worktree, the repository's read-only folder, unless the worktree is in it

    def placeholders_by_lock(self) -> dict[Path, dict[Path, str | None]]:
        """Rooms in different folders of one repository share those in git's folder."""
        groups: dict[Path, dict[Path, str | None]] = {}
        for path, text in self.placeholders.items():
            groups.setdefault(path.parent if path.parent == self.own_git else self.folder, {})[path] = text
        return groups

    def allow_git_to_write(self, folder: Path) -> None:
        self.mounts.append(Mount("write", folder))
        if not folder.is_relative_to(self.folder):
            self.roots[folder] = True


@dataclass(frozen=True, slots=True)
class Repository:
    top: Path
    own: Path  # git's folder for this checkout
    common: Path  # the one that it shares with its worktrees
    hooks: Path


def survey(place: Place, home: Path, environment: Mapping[str, str]) -> WorkFolder:
    folder = place.folder
    work_folder = WorkFolder(folder, [Mount("write", folder)], {folder: False})
    for searched in (place.directory, *place.directory.parents):
        if searched.is_relative_to(folder) and searched.is_dir():
            work_folder.placeholders[searched / ".opencode"] = None  # one for opencode.json would show in git
            work_folder.placeholders[searched / ".opencode/.gitignore"] = GITIGNORE
    repository = _repository(folder, environment)
    if repository is None or home.is_relative_to(repository.top):  # one for dotfiles would show the whole home folder
        return work_folder

    own, common = repository.own, repository.common
    if repository.top != folder:
        work_folder.mounts.append(Mount("read", repository.top))
    if own == common:
        # A `commondir` would send git elsewhere for its config and hooks. This one names the same folder.
        work_folder.placeholders |= {own / "commondir": ".\n", own / "hooks": None, own / "worktrees": None}
    else:
        work_folder.mounts.append(Mount("read", common))
        work_folder.shared_git = None if folder.is_relative_to(common) else common
        with suppress(FileExistsError):  # or `git gc` would move the branches into one that is not kept
            (common / "packed-refs").touch(exist_ok=False)
        for name in ("objects", place.branches, f"logs/{place.branches}") if place.branches else ("objects",):
            (common / name).mkdir(parents=True, exist_ok=True)
            work_folder.allow_git_to_write(common / name)
        if (common / "lfs").is_dir():
            work_folder.allow_git_to_write(common / "lfs")
        # Packs hold the project's history, and `info` can name another repository to read from.
        work_folder.mounts += [Mount("read", path) for path in (common / "objects").glob("*") if len(path.name) > 2]
    work_folder.allow_git_to_write(own)
    work_folder.mounts.append(Mount("scratch", common / "worktrees"))
    work_folder.placeholders[own / "config.worktree"] = ""
    if repository.hooks.is_relative_to(folder) and repository.hooks != folder:
        # Husky keeps stubs in `_`, which run the scripts beside it.
        work_folder.hooks = repository.hooks.parent if repository.hooks.name == "_" else repository.hooks
        work_folder.placeholders[work_folder.hooks] = None
    work_folder.own_git, work_folder.git_config = own, common / "config"
    return work_folder


def ask_git(environment: Mapping[str, str], *arguments: str) -> str:
    """What it prints, or nothing if it fails. Only for commands that run no hook or filter."""
    try:
        finished = subprocess.run(
            ("git", *arguments), env=environment, cwd="/", capture_output=True, timeout=GIT_TIMEOUT_S, check=True
        )
    except (FileNotFoundError, subprocess.SubprocessError):
        return ""
    return finished.stdout.decode(errors="surrogateescape").removesuffix("\n")


def _repository(folder: Path, environment: Mapping[str, str]) -> Repository | None:
    """None also if a `.git` points at a repository that does not point back. Another room may have planted it."""
    places = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir", "--git-path", "hooks")
    lines = ask_git(environment, "-C", str(folder), "rev-parse", *places).split("\n")
    if len(lines) != 4:
        version.require_recent(ask_git(environment, "version"))
        return None
    found = Repository(*(Path(line).resolve() for line in lines))
    link, way_back = found.top / ".git", found.own / "gitdir"
    is_clone = found.own == found.common and (found.own == link or _is_submodule(found, environment))
    is_worktree = (
        found.own.parent == found.common / "worktrees"
        and way_back.is_file()
        and (found.own / way_back.read_text(errors="surrogateescape").strip("\n")).resolve() == link
    )
    return found if folder.is_relative_to(found.top) and (is_clone or is_worktree) else None


def _is_submodule(found: Repository, environment: Mapping[str, str]) -> bool:
    """Its `.git` and the `core.worktree` in its config name each other."""
    way_there = ask_git(environment, "rev-parse", "--resolve-git-dir", str(found.top / ".git"))
    way_back = ask_git(environment, "config", "--file", str(found.own / "config"), "core.worktree")
    if not (way_there and way_back):
        return False
    return (Path(way_there).resolve(), (found.own / way_back).resolve()) == (found.own, found.top)
