"""One repository on a forge, as its people and its CI use it. The same tests drive the real Gitea and the stand-ins."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass

from tests.support.remote import commit
from tests.support.world import git

AGENT, WRITER, OUTSIDER = "agent-bot", "wendy", "oscar"  # the last can only read, comment and open issues
LABEL = "agent"


async def eventually(read, is_wanted=bool):
    """A forge works some things out in the background."""
    async with asyncio.timeout(120):  # it may take a confined OpenCode's start and a ship, on a busy host
        while not is_wanted(found := await read()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return found


@dataclass
class ShownPullRequest:
    number: int
    branch: str
    base: str
    title: str
    body: str
    state: str  # open, merged or closed


class Site(ABC):
    """Entering it makes the repository, with one commit on `main`.

    kind, url, token   what goes in the config
    name               the repository's, such as team/project
    remote             where git pushes
    faults             a `Faults` in front of the API
    """

    def __init__(self, folder):
        self.folder, self.colleague = folder, folder / "colleague"

    def make_first_commit(self):
        git(self.folder, "init", "-q", "-b", "main", self.colleague)
        git(self.colleague, "remote", "add", "origin", self.remote)
        commit(self.colleague, {"notes.txt": "one\n"})
        git(self.colleague, "push", "-q", "origin", "main")

    def push(self, branch, files):
        """As a colleague, on top of that branch or else of `main`. Returns the commit."""
        git(self.colleague, "fetch", "-q")
        git(self.colleague, "checkout", "-q", "--detach", f"origin/{branch if self.tip(branch) else 'main'}")
        commit(self.colleague, files)
        git(self.colleague, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")
        return git(self.colleague, "rev-parse", "HEAD").strip()

    def tip(self, branch):
        return git(self.colleague, "ls-remote", "origin", f"refs/heads/{branch}").partition("\t")[0]

    @abstractmethod
    async def pull_requests(self):
        """`ShownPullRequest`s, oldest first."""

    @abstractmethod
    async def comments(self, number):
        """(author, text) for each comment on a pull request, oldest first."""

    @abstractmethod
    async def set_check(self, commit, name, state, log=""):
        """`state` is pending, passed or failed. It replaces the check of that name."""

    @abstractmethod
    async def comment(self, number, by, text): ...

    @abstractmethod
    async def review(self, number, by, text, lines=(), approve=False):
        """`lines` are (path, line, text)."""

    @abstractmethod
    async def merge(self, number):
        """As a squash, which also deletes the branch."""

    @abstractmethod
    async def set_state(self, number, state):
        """Closes or reopens a pull request: `state` is closed or open."""

    @abstractmethod
    async def open_issue(self, by, title, body):
        """Returns its number."""

    @abstractmethod
    async def label(self, number, by=WRITER, is_on=True): ...

    @abstractmethod
    async def edit_issue(self, number, by, title=None, body=None, state=None): ...
