"""What a room stores in order to follow its pushed work on the forge."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from band_opencode.core.model.chat import Person
from band_opencode.core.model.shipping import PullState


@dataclass(slots=True)
class FollowedPullRequest:
    remote: str  # the address of its repository, as git has it
    number: int
    url: str
    branch: str
    base: tuple[str, str]  # git's name for the remote, and a branch there
    commit: str
    change_id: str  # as in `Shipment`, of its last push
    asked_by: Person
    state: PullState = "open"
    changed_at: str = ""  # as the forge gave it at the last reading
    heard: dict[str, str] = field(default_factory=dict)  # each feedback's id, with its request's; empty if ignored
    rounds: int = 0  # of feedback, since a person last shipped to it
    missed_a_push: bool = False  # it was already merged when one of ours was to be added to it
    is_cleared_up: bool = False  # it is merged, and its worktree has been removed or has had to stay

    @property
    def is_finished(self) -> bool:
        return self.state in ("merged", "closed")


@dataclass(slots=True)
class Head:
    """The newest commit that the remote has on a task's branch, and what has been done about it."""

    commit: str = ""
    since: float = 0.0
    replaced: tuple[str, ...] = ()  # the last few before it
    handled: set[str] = field(default_factory=set)  # what must happen only once for it
    failing_since: float | None = None

    def first_time(self, key: str) -> bool:
        is_new = key not in self.handled
        self.handled.add(key)
        return is_new


@dataclass(frozen=True, slots=True)
class Publication:
    """Opens a pushed branch's pull request, or adds to the one that is open."""

    request_id: str
    remote: str
    task: int
    branch: str
    base: tuple[str, str]  # as above
    commit: str
    change_id: str
    asked_by: Person
    title: str
    is_new_title: bool  # a person typed it, so it replaces the one that is there
    text: str
    instead_of_a_new_one: tuple[int, ...]  # earlier pull requests that stand for it, even if they are closed or merged
    kind: Literal["publication"] = "publication"


@dataclass(frozen=True, slots=True)
class Reply:
    request_id: str
    remote: str
    number: int
    text: str
    kind: Literal["reply"] = "reply"


ForgePost = Annotated[Publication | Reply, Field(discriminator="kind")]
