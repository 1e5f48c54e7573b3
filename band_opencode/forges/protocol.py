"""What the bridge needs of one repository on a forge. Every call raises the problems in `api.py`."""

from typing import Protocol

from band_opencode.core.model.forge import CiCheck, Feedback, Issue, Labelling, PullRequest


class Repository(Protocol):
    async def account(self) -> str:
        """The login that the token belongs to."""

    async def lacking_rights(self) -> list[str]:
        """For `doctor`: what the token cannot do here and has to, each to follow "It cannot". It changes nothing."""

    async def can_write(self, login: str) -> bool:
        """Whether that person may push here. False for a login that does not exist."""

    async def pull_request(self, number: int) -> PullRequest: ...

    async def pull_requests_from(self, branch: str) -> list[PullRequest]:
        """In any state, newest first. A fork's branch of the same name does not count."""

    async def recently_changed(self) -> dict[int, str]:
        """One request: `changed_at` by number, for the pull requests in any state that changed last."""

    async def open_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest: ...

    async def edit_pull_request(self, number: int, title: str, body: str) -> PullRequest: ...

    async def feedback(self, number: int) -> list[Feedback]:
        """Oldest first, by anyone. Without unsent or dismissed reviews, and without the forge's own notes."""

    async def comment(self, number: int, text: str) -> None:
        """On a pull request."""

    async def branch_tip(self, branch: str) -> str: ...

    async def checks(self, commit: str) -> list[CiCheck]:
        """Empty if none has begun. A run that was cancelled has not failed, and is not pending either."""

    async def log(self, check: CiCheck) -> str:
        """Its end. Empty if the forge has none, or no longer has it."""

    async def labelled_issues(self, label: str) -> list[Issue]:
        """The open ones, without pull requests."""

    async def issue(self, number: int) -> Issue: ...

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """Call it after reading `issue`, so that no edit can fall between the two."""
