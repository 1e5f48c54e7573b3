"""Runs git as a room's account. In the repository it only reads and sets refs, and adds objects, with hooks off."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from band_opencode.cli.user import User
from band_opencode.core.errors import FatalError
from band_opencode.git.running import SLOW_S

_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")


@dataclass(frozen=True)
class Repository:
    user: User
    directory: str
    options: tuple[str, ...] = ()
    reads_users_config: bool = True

    def git(
        self,
        *arguments: str,
        text: str = "",
        output: IO[bytes] | None = None,
        warn: Callable[[str], None] | None = None,
    ) -> str:
        user = self.user
        kept = {name: value for name, value in user.environment.items() if name in ("HOME", "XDG_CONFIG_HOME")}
        environment = kept | {"PATH": os.environ.get("PATH", os.defpath), "GIT_ALLOW_PROTOCOL": "none"}
        if not self.reads_users_config:
            environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        ids: dict[str, Any] = {"user": user.uid, "group": user.gid, "extra_groups": user.groups}
        finished = subprocess.run(
            ["git", "-C", self.directory, *_NO_HOOKS, *self.options, *arguments],
            input=os.fsencode(text),
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            env=environment,
            timeout=SLOW_S,
            check=False,
            **(ids if user.uid != os.geteuid() else {}),
        )
        if finished.returncode:
            cause = " ".join(finished.stderr.decode(errors="replace").split())[-300:]
            raise FatalError(f"`git {arguments[0]}` failed in {self.directory}: {cause}")
        if warn:
            warn(os.fsdecode(finished.stderr))
        return os.fsdecode(finished.stdout or b"").removesuffix("\n")

    def refs(self, *patterns: str) -> dict[str, str]:
        lines = self.git("for-each-ref", "--format=%(refname) %(objectname)", *patterns).splitlines()
        return dict(line.split() for line in lines)

    def default_branches(self) -> list[str]:
        """The commits that a fresh clone will have. Another remote's, or any other branch, may be gone by then."""
        remotes = self.git("remote").split() or ["origin"]
        prefix = f"refs/remotes/{'origin' if 'origin' in remotes else remotes[0]}"
        fetched = self.refs(prefix)
        names = ["HEAD"] if f"{prefix}/HEAD" in fetched else ["main", "master"]
        return [commit for name in names if (commit := fetched.get(f"{prefix}/{name}"))]

    def git_folder(self) -> Path:
        return Path(self.git("rev-parse", "--path-format=absolute", "--git-common-dir"))

    def worktrees(self) -> dict[Path, tuple[Path, str]]:
        """By folder: its own part of the git folder, and what it has checked out. The main one is not among them."""
        records = self.git_folder() / "worktrees"
        with self.user.acting():
            folders = [file.parent for file in records.glob("*/gitdir")]
            return {Path(_line(each / "gitdir")).parent: (each, _line(each / "HEAD")) for each in folders}

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with self.user.acting():
            folder = Path(tempfile.mkdtemp(prefix="band-opencode-"))
        try:
            yield folder
        finally:
            with self.user.acting():
                shutil.rmtree(folder)


def open_plain(path: Path) -> IO[bytes]:
    """For a file where the model can write: it may be a link, or a pipe that never ends."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _line(path: Path) -> str:
    try:
        with open_plain(path) as file:
            return os.fsdecode(file.read(5000) or b"").strip()
    except OSError:  # another task's broken record is no reason to give up
        return ""
