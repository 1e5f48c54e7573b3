"""A project with a bare remote, and a colleague's clone that pushes to it."""

from band_opencode.standins.model import Say
from tests.support.world import bash, git

ISOLATED = {"isolation": "worktree", "approval_mode": "auto_accept", "worktree_base": "origin/main"}
COMMIT = "git -c user.name=Model -c user.email=model@example.invalid"


async def run(chat, command, **how):
    """What the command prints when the model runs it."""
    return await chat.ask("run it", bash(command), lambda request: Say(request.tool_results[-1].strip()), **how)


def commit(clone, files):
    for name, text in files.items():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text(text)
    git(clone, "add", "--all")
    git(clone, "commit", "-qm", "A colleague's change")


def hook(git_folder, name, script):
    (path := git_folder / "hooks" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


class Remote:
    def __init__(self, world):
        self.folder, self.project = world.folder, world.project
        self.bare, self.colleague = world.folder / "remote.git", world.folder / "colleague"
        git(self.folder, "init", "-q", "--bare", "-b", "main", self.bare)
        git(self.folder, "init", "-q", "-b", "main", self.colleague)
        git(self.colleague, "remote", "add", "origin", self.bare)
        self.push({"notes.txt": "one\n", ".gitignore": ".env\ndeps\nlocal/\n"})
        git(self.folder, "clone", "-q", "--single-branch", self.bare, self.project)

    def push(self, files, branch="main"):
        commit(self.colleague, files)
        git(self.colleague, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")

    def push_onto(self, branch, files):
        git(self.colleague, "fetch", "-q")
        git(self.colleague, "checkout", "-q", "--detach", f"origin/{branch}")
        self.push(files, branch)
        git(self.colleague, "checkout", "-q", "main")

    def add_submodule(self):
        git(self.folder, "init", "-q", library := self.folder / "library")
        commit(library, {"lib.txt": "library\n"})
        git(self.colleague, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
        self.push({})
        return library

    @property
    def branches(self):
        """All but the base."""
        return git(self.bare, "for-each-ref", "--format=%(refname:short)", "refs/heads/*/**").split()

    def subjects(self, branch):
        return git(self.bare, "log", "--format=%s", f"main..{branch}").splitlines()

    @property
    def worktree_count(self):
        return len(git(self.project, "worktree", "list").splitlines()) - 1
