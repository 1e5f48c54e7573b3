"""Gitea, and Forgejo, which began as a copy of it."""

import re
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from band_opencode.core.model.forge import CiCheck, Feedback, Issue, Labelling, LineComment, PullRequest
from band_opencode.forges.api import Api, ForgeDown, ForgeRefused, Query, ignoring

PAGE: Query = {"limit": 50}  # the most that it gives by default
CLOSED_PAGES_SEARCHED = 2

_REVIEW_KINDS: dict[str, Literal["review", "approval", "changes requested"]] = {
    "COMMENT": "review",
    "APPROVED": "approval",
    "REQUEST_CHANGES": "changes requested",
}
_ACTIONS_EVENT = re.compile(r" \((?:push|pull_request\w*)\)$")  # Gitea Actions adds it to a job's name


def api_url(url: str) -> str:
    return f"{url}/api/v1"


class Gitea:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._name = quote(name)
        self._path = f"/repos/{self._name}"

    async def account(self) -> str:
        return str((await self._api.get("/user"))["login"])

    async def lacking_rights(self) -> list[str]:
        """A token's scopes are not shown, but a request that lacks one is refused before it is looked at."""
        repository = await self._api.get(self._path)
        lacking = [] if repository["permissions"]["push"] else ["write to the repository"]
        tries = {"open pull requests (`write:repository`)": "/pulls", "comment (`write:issue`)": "/issues/0/comments"}
        for right, path in tries.items():
            try:
                with ignoring("404", "422"):
                    await self._api.send("POST", self._path + path, {})
            except ForgeRefused:
                lacking.append(right)
        return lacking

    async def can_write(self, login: str) -> bool:
        """Only an administrator may ask for another's permission."""
        writers = await self._api.get(f"{self._path}/assignees")
        return any(writer["login"].casefold() == login.casefold() for writer in writers)

    async def pull_request(self, number: int) -> PullRequest:
        return _pull_request(await self._api.get(f"{self._path}/pulls/{number}"))

    async def pull_requests_from(self, branch: str) -> list[PullRequest]:
        """It cannot filter by branch."""
        pulls = await self._api.get_all(f"{self._path}/pulls", {**PAGE, "state": "open"})
        for page in range(1, CLOSED_PAGES_SEARCHED + 1):
            query = {**PAGE, "state": "closed", "sort": "recentupdate", "page": page}
            pulls += await self._api.get(f"{self._path}/pulls", query)
        ours = [p for p in pulls if p["head"]["label"] == branch and p["head"]["repo_id"] == p["base"]["repo_id"]]
        return sorted(map(_pull_request, ours), key=lambda pull: -pull.number)

    async def recently_changed(self) -> dict[int, str]:
        pulls = await self._api.get(f"{self._path}/pulls", {**PAGE, "state": "all", "sort": "recentupdate"})
        return {pull["number"]: pull["updated_at"] for pull in pulls}

    async def open_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return _pull_request(await self._api.send("POST", f"{self._path}/pulls", fields))

    async def edit_pull_request(self, number: int, title: str, body: str) -> PullRequest:
        fields = {"title": title, "body": body}
        return _pull_request(await self._api.send("PATCH", f"{self._path}/pulls/{number}", fields))

    async def feedback(self, number: int) -> list[Feedback]:
        dated = [
            (each["created_at"], Feedback(f"comment {each['id']}", each["user"]["login"], "comment", each["body"]))
            for each in await self._api.get(f"{self._path}/issues/{number}/comments")
        ]
        for review in await self._all(f"{self._path}/pulls/{number}/reviews"):
            if (kind := _REVIEW_KINDS.get(review["state"])) and review["user"] and not review["dismissed"]:
                author, lines = review["user"]["login"], await self._line_comments(number, review)
                own = tuple(line for _, by, line in lines if by == author)
                dated.append(
                    (review["submitted_at"], Feedback(f"review {review['id']}", author, kind, review["body"], own))
                )
        return [feedback for _, feedback in sorted(dated, key=lambda pair: datetime.fromisoformat(pair[0]))]

    async def _line_comments(self, number: int, review: Any) -> list[tuple[Any, str, LineComment]]:
        if not review["comments_count"]:
            return []
        comments = await self._api.get(f"{self._path}/pulls/{number}/reviews/{review['id']}/comments")
        return [(each, each["user"]["login"], _line_comment(each)) for each in comments]

    async def comment(self, number: int, text: str) -> None:
        await self._api.send("POST", f"{self._path}/issues/{number}/comments", {"body": text})

    async def branch_tip(self, branch: str) -> str:
        return str((await self._api.get(f"{self._path}/branches/{quote(branch)}"))["commit"]["id"])

    async def checks(self, commit: str) -> list[CiCheck]:
        statuses = await self._all(f"{self._path}/commits/{quote(commit)}/status", "statuses")
        has_failed_action = any(
            each["status"] == "failure" and "/actions/runs/" in each["target_url"] for each in statuses
        )
        jobs = await self._jobs_by_page(commit) if has_failed_action else {}
        return [_check(status, jobs) for status in statuses]

    async def _jobs_by_page(self, commit: str) -> dict[str, str]:
        return {}

    async def log(self, check: CiCheck) -> str:
        return await self._api.end_of_log(f"{self._path}/actions/jobs/{check.log_id}/logs") if check.log_id else ""

    async def labelled_issues(self, label: str) -> list[Issue]:
        """It ignores a label that does not exist, and then lists every issue."""
        query = {**PAGE, "state": "open", "type": "issues", "labels": label}
        issues = map(_issue, await self._api.get_all(f"{self._path}/issues", query))
        return [issue for issue in issues if issue.is_open_with(label)]

    async def issue(self, number: int) -> Issue:
        return _issue(await self._api.get(f"{self._path}/issues/{number}"))

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        events = await self._all(f"{self._path}/issues/{issue.number}/timeline")
        ours = [
            e
            for e in events
            if e["type"] == "label" and (e["label"] or {}).get("name", "").casefold() == label.casefold()
        ]
        if not ours or ours[-1]["body"] != "1":  # which means that it was added
            return None
        event = ours[-1]
        is_renamed = any(each["type"] == "change_title" and each["id"] > event["id"] for each in events)
        is_edited = await self._may_be_edited(issue, datetime.fromisoformat(event["created_at"]))
        return Labelling(str(event["id"]), event["user"]["login"], is_renamed or is_edited)

    async def _may_be_edited(self, issue: Issue, since: datetime) -> bool:
        """The API keeps no record of edits. The web pages do, but take no token, so they serve a public repository."""
        try:
            edits = await self._api.get(f"/../../{self._name}/issues/{issue.number}/content-history/list")
        except (ForgeRefused, ForgeDown):
            return datetime.fromisoformat(issue.changed_at) > since
        times = [re.search(r'datetime="([^"]+)"', edit["name"]) for edit in edits["results"] or ()]
        return any(found is None or datetime.fromisoformat(found[1]) >= since for found in times)

    async def _all(self, path: str, key: str | None = None) -> list[Any]:
        return await self._api.get_all(path, PAGE, key)


def _pull_request(pull: Any) -> PullRequest:
    return PullRequest(
        pull["number"],
        pull["html_url"],
        "merged" if pull["merged"] else pull["state"],
        pull["title"],
        pull["body"],
        pull["base"]["ref"],
        pull["head"]["sha"],
        pull["updated_at"],
        has_conflict=pull["state"] == "open" and not pull["mergeable"] and not pull["draft"],
    )


def _line_comment(comment: Any) -> LineComment:
    line = comment["position"] or comment["original_position"] or None
    return LineComment(comment["path"], line, comment["body"], comment["diff_hunk"])


def _check(status: Any, jobs: dict[str, str]) -> CiCheck:
    is_cancelled = status["description"] == "Has been cancelled"  # Gitea Actions counts that as a failure
    is_pending, has_failed = status["status"] == "pending" or is_cancelled, status["status"] in ("failure", "error")
    state: Literal["pending", "passed", "failed"] = "pending" if is_pending else "failed" if has_failed else "passed"
    name = _ACTIONS_EVENT.sub("", status["context"])
    return CiCheck(name, state, status["description"], status["target_url"], jobs.get(status["target_url"], ""))


def _issue(issue: Any) -> Issue:
    return Issue(
        issue["number"],
        issue["html_url"],
        issue["title"],
        issue["body"],
        issue["user"]["login"],
        issue["updated_at"],
        issue["state"] == "open",
        tuple(label["name"] for label in issue["labels"]),
    )
