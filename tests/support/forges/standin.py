"""What the stand-ins for GitHub and GitLab share: a real bare repository, and what people have done to it.

Each subclass serves this as its vendor's API does.
"""

import time
from dataclasses import dataclass, field
from itertools import count

from band_opencode.standins.faults import Faults
from band_opencode.standins.hosting import Host
from tests.support.forges.site import WRITER, ShownPullRequest, Site
from tests.support.world import git


@dataclass
class Event:
    """A comment, a review, a label or an edit."""

    id: int
    at: int
    kind: str
    by: str
    text: str = ""
    lines: tuple = ()  # a review's (id, path, line, text)


@dataclass
class Thread:
    """An issue, or with a `branch` a pull request."""

    number: int
    author: str
    title: str
    body: str
    changed_at: int
    branch: str = ""
    base: str = ""
    last_commit: str = ""
    state: str = "open"
    has_label: bool = False
    events: list[Event] = field(default_factory=list)


@dataclass
class Run:
    id: int
    commit: str
    name: str
    state: str
    log: str


class StandIn(Site):
    """A subclass gives `kind`, `token` and `app()`."""

    name = "team/project"

    def __init__(self, folder):
        super().__init__(folder)
        self.remote = folder / f"{self.name}.git"
        self.threads, self.runs = {}, []
        self._ids, self._clock = count(1001), count(int(time.time()))
        self.faults = Faults(self.app())
        self._host = Host(self.faults)
        self.url = self._host.url

    async def __aenter__(self):
        git(self.folder, "init", "-q", "--bare", "-b", "main", self.remote)
        self.make_first_commit()
        await self._host.start()
        return self

    async def __aexit__(self, *exc_info):
        await self._host.stop()

    # For the subclasses

    @property
    def pulls(self):
        return [thread for thread in self.threads.values() if thread.branch]

    def add_thread(self, author, title, body, branch="", base=""):
        number = len(self.threads) + 1
        self.threads[number] = Thread(number, author, title, body, next(self._clock), branch, base)
        return self.threads[number]

    def add_event(self, number, kind, by, text="", lines=()):
        """Each gets a second of its own."""
        thread = self.threads[number]
        thread.changed_at = next(self._clock)
        lines = tuple((next(self._ids), *line) for line in lines)
        thread.events.append(event := Event(next(self._ids), thread.changed_at, kind, by, text, lines))
        return event

    def commit_of(self, pull):
        if pull.state == "open" and (tip := self.tip(pull.branch)) != pull.last_commit:
            pull.last_commit, pull.changed_at = tip, next(self._clock)
        return pull.last_commit

    def has_conflict(self, pull):
        tips = (f"refs/heads/{pull.base}", self.commit_of(pull))
        return "+<<<<<<<" in git(self.remote, "merge-tree", git(self.remote, "merge-base", *tips).strip(), *tips)

    def tip(self, branch):
        return git(self.remote, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}").strip()

    # As `Site`

    async def pull_requests(self):
        return [ShownPullRequest(p.number, p.branch, p.base, p.title, p.body, p.state) for p in self.pulls]

    async def comments(self, number):
        return [(event.by, event.text) for event in self.threads[number].events if event.kind == "comment"]

    async def set_check(self, commit, name, state, log=""):
        """Earlier runs stay, as they do after a retry."""
        self.runs.append(Run(next(self._ids), commit, name, state, log))

    async def comment(self, number, by, text):
        self.add_event(number, "comment", by, text)

    async def review(self, number, by, text, lines=(), approve=False):
        self.add_event(number, "approval" if approve else "review", by, text, lines)

    async def merge(self, number):
        pull = self.threads[number]
        git(self.colleague, "fetch", "-q")
        git(self.colleague, "checkout", "-q", "--detach", f"origin/{pull.base}")
        git(self.colleague, "merge", "-q", "--squash", self.commit_of(pull))
        git(self.colleague, "commit", "-qm", pull.title)
        git(self.colleague, "push", "-q", "origin", f"HEAD:refs/heads/{pull.base}", f":{pull.branch}")
        await self.set_state(number, "merged")

    async def set_state(self, number, state):
        thread = self.threads[number]
        thread.last_commit = self.tip(thread.branch) or thread.last_commit
        thread.state = state
        self.add_event(number, state, WRITER)

    async def open_issue(self, by, title, body):
        return self.add_thread(by, title, body).number

    async def label(self, number, by=WRITER, is_on=True):
        self.threads[number].has_label = is_on
        self.add_event(number, "labelled" if is_on else "unlabelled", by)

    async def edit_issue(self, number, by, title=None, body=None, state=None):
        for key, value in (("title", title), ("body", body), ("state", state)):
            if value is not None:
                setattr(self.threads[number], key, value)
                self.add_event(number, state or key, by)
