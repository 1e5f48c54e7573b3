"""Brings a task's branch into a repository. Even when forced, it sets aside what is there, and deletes nothing."""

import os
import re
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from band_opencode.cli.backup.archive import Work
from band_opencode.cli.backup.repository import Repository
from band_opencode.core.errors import FatalError
from band_opencode.core.model.worktrees import Worktree


@dataclass(frozen=True)
class Branch:
    repository: Repository
    worktree: Worktree  # at its new place
    work: Work
    folder: Path  # of the unpacked archive

    def check(self) -> None:
        """Raises `FatalError` if the repository cannot take it."""
        branch = re.escape(self.worktree.branch)
        if not all(re.fullmatch(rf"refs/(heads|remotes/\S+)/{branch}(\.unpushed-\w+)?", ref) for ref in self.work.refs):
            raise FatalError("the backup names another branch for it")
        if self.work.bundle:
            self._with_the_bundle("verify")
        else:
            self.repository.git("rev-list", "-0", "--stdin", text="".join(f"{id}\n" for id in self.work.refs.values()))
        # Taking the locks shows a read-only clone, and a branch such as `band` that has part of the name.
        here = self.repository.refs(*self.work.refs)
        checks = "".join(f"verify {ref} {here.get(ref, '')}\n" for ref in self.work.refs)
        self.repository.git("update-ref", "--stdin", text=f"start\n{checks}prepare\nabort\n")

    def in_the_way(self) -> list[str]:
        found = [f"branch {ref.removeprefix('refs/heads/')}, at another commit" for ref in self._other_commits()]
        return found + [f"{path}, which has {self.worktree.branch} checked out" for path in self._checkouts()]

    def restore(self) -> None:
        repository, aside = self.repository, f".before-restore-{time.time():.0f}"
        if self.work.bundle:
            self._with_the_bundle("unbundle")
        for records in self._checkouts().values():  # git lets one folder have a branch
            repository.git(f"--git-dir={records}", "update-ref", "--no-deref", "HEAD", "HEAD")
        fetched = repository.refs("refs/remotes")
        refs = {ref: commit for ref, commit in self.work.refs.items() if ref not in fetched}
        refs |= {ref + aside: commit for ref, commit in self._other_commits().items()}
        updates = "".join(f"update {ref} {commit}\n" for ref, commit in refs.items())
        repository.git("update-ref", "--stdin", text=updates)  # all or none

    def has_its_folder(self) -> bool:
        with suppress(FatalError, OSError):
            return Path(self.worktree.path) in self._checkouts()
        return False

    def set_its_folder_aside(self) -> None:
        """Or its next turn would delete it."""
        path, suffix = Path(self.worktree.path), f".before-restore-{time.time():.0f}"
        with self.repository.user.acting():
            if not os.path.lexists(path):
                return
            aside = path.rename(f"{path}{suffix}")
            if aside.is_symlink():
                return
            # Its `.git` file, and each submodule's, names records that the task's next folder takes over.
            for folder, _, names in os.walk(aside):
                if ".git" in names:
                    Path(folder, ".git").rename(Path(folder, f".git{suffix}"))

    def _other_commits(self) -> dict[str, str]:
        here = self.repository.refs("refs/heads")
        return {ref: here[ref] for ref, commit in self.work.refs.items() if here.get(ref, commit) != commit}

    def _checkouts(self) -> dict[Path, Path]:
        """Each with its part of the git folder."""
        head, main = f"ref: refs/heads/{self.worktree.branch}", {}
        if self.repository.git("branch", "--show-current") == self.worktree.branch:
            main[Path(self.repository.directory)] = Path(self.repository.git("rev-parse", "--absolute-git-dir"))
        return main | {path: records for path, (records, has) in self.repository.worktrees().items() if has == head}

    def _with_the_bundle(self, action: str) -> None:
        """The account cannot read our own copy."""
        with self.repository.scratch() as scratch, (self.folder / str(self.work.bundle)).open("rb") as saved:
            with self.repository.user.acting(), (scratch / "bundle").open("xb") as copy:
                shutil.copyfileobj(saved, copy)
            self.repository.git("bundle", action, str(scratch / "bundle"))
