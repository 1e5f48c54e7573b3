"""What a forge shows of a repository, in words that GitHub, GitLab and Gitea share."""

from dataclasses import dataclass
from typing import Literal

ForgeKind = Literal["github", "gitlab", "gitea"]
CheckState = Literal["pending", "passed", "failed", "cancelled"]
FeedbackKind = Literal["comment", "review", "approval", "changes requested"]
PUBLIC_FORGES: dict[str, ForgeKind] = {
    "https://github.com": "github",
    "https://gitlab.com": "gitlab",
    "https://gitea.com": "gitea",
    "https://codeberg.org": "gitea",
}


@dataclass(frozen=True, slots=True)
class PullRequest:
    """GitLab calls it a merge request."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    title: str
    body: str
    base: str  # a branch's name
    commit: str  # the newest on its own branch
    changed_at: str  # as the forge writes it; it is only compared for equality
    has_conflict: bool | None = False  # None while the forge has not worked that out


@dataclass(frozen=True, slots=True)
class CiCheck:
    """The newest run of one check on a commit. One that was skipped, or is allowed to fail, has passed."""

    name: str  # the same on a pull request and on its base
    state: CheckState
    summary: str = ""
    url: str = ""
    log_id: str = ""  # empty if the forge has no log of it


@dataclass(frozen=True, slots=True)
class LineComment:
    path: str
    line: int | None
    text: str
    diff: str = ""  # the lines around it


@dataclass(frozen=True, slots=True)
class Feedback:
    """A review or a comment on a pull request. All of its text is by its author."""

    id: str  # unique in its pull request
    author: str
    kind: FeedbackKind
    text: str
    lines: tuple[LineComment, ...] = ()


@dataclass(frozen=True, slots=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    author: str
    changed_at: str
    is_open: bool
    labels: tuple[str, ...]

    def is_open_with(self, label: str) -> bool:
        return self.is_open and label.casefold() in map(str.casefold, self.labels)


@dataclass(frozen=True, slots=True)
class Labelling:
    """The last time that an issue was given a label."""

    id: str
    by: str
    may_be_edited_since: bool  # False only where the forge shows that its title and body are as they were then
