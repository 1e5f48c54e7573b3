"""Gitea, and Forgejo, which began as a copy of it."""

import asyncio
import re
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote

from band_opencode.core.model.forge import (
    CheckState,
    CiCheck,
    Feedback,
    FeedbackKind,
    Issue,
    Labelling,
    LineComment,
    PullRequest,
)
from band_opencode.forges.api import NOT_JSON, Api, ForgeDown, ForgeRefused, Query, has_next_page, ignoring

PAGE: Query = {"limit": 50}  # the most that it gives by default
CLOSED_PAGES_SEARCHED = 2
CONFLICT_PAUSES_S = (0.5, 1, 1, 1.5)

_REVIEW_KINDS: dict[str, FeedbackKind] = {
    "COMMENT": "review",
    "APPROVED": "approval",
    "REQUEST_CHANGES": "changes requested",
}
_ACTIONS_EVENT = re.compile(r" \((?:push|pull_request\w*)\)$")  # Gitea Actions adds it to a job's name
_ACTIONS_PAGE = re.compile(r"/actions/runs/\d+/jobs/\d+$")
_WRITE = ("write", "admin", "owner")
_TELL_WRITERS = "tell who can write, which takes an administrator of the repository once a team cannot"
_WORST_LAST = ("passed", "cancelled", "pending", "failed")


def api_url(url: str) -> str:
    return f"{url}/api/v1"


class Gitea:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._path = f"/repos/{quote(name)}"
        self._pages = f"/../../{quote(name)}"  # the web pages take no token, so they serve only a public repository

    async def account(self) -> str:
        return str((await self._api.get("/user"))["login"])

    async def lacking_rights(self) -> list[str]:
        """A token's scopes are not shown, but a request that lacks one is refused before it is looked at."""
        if not await self._is_allowed("GET", self._path):
            return ["see the repository (`write:repository`)"]
        repository = await self._api.get(self._path)
        rights = {
            "read its own account (`read:user`)": await self._is_allowed("GET", "/user"),
            "write to the repository": repository["permissions"]["push"],
            "open pull requests (`write:repository`)": await self._is_allowed("POST", f"{self._path}/pulls"),
            "comment (`write:issue`)": await self._is_allowed("POST", f"{self._path}/issues/0/comments"),
            _TELL_WRITERS: repository["permissions"]["admin"] or not await self._has_team_of_readers(),
        }
        return [right for right, is_held in rights.items() if not is_held]

    async def _is_allowed(self, method: str, path: str) -> bool:
        with ignoring("403", "404", "423"):  # the last is for an archived repository
            if method == "GET":
                await self._api.get(path)
            else:
                with ignoring("422"):  # which the empty form earns
                    await self._api.send(method, path, {})
            return True
        return False

    async def can_write(self, login: str) -> bool:
        """Assignees are the writers, and teams that only read too. To tell them apart takes an administrator."""
        assignees = await self._api.get(f"{self._path}/assignees")
        is_assignee = any(each["login"].casefold() == login.casefold() for each in assignees)
        if not is_assignee or not await self._has_team_of_readers():
            return is_assignee
        with ignoring("403"):
            answer = await self._api.get(f"{self._path}/collaborators/{quote(login)}/permission")
            return answer["permission"] in _WRITE
        raise ForgeRefused(f"My account cannot {_TELL_WRITERS}.", "403")

    async def _has_team_of_readers(self) -> bool:
        with ignoring("405"):  # it is a person's repository
            teams = await self._api.get(f"{self._path}/teams")
            return any((team["units_map"] or {}).get("repo.code", team["permission"]) not in _WRITE for team in teams)
        return False

    async def pull_request(self, number: int) -> PullRequest:
        """One that Gitea is still checking looks like one that conflicts. Reading it starts a delayed check."""
        for pause_s in (0, *CONFLICT_PAUSES_S):
            await asyncio.sleep(pause_s)
            pull = await self._api.get(f"{self._path}/pulls/{number}")
            if pull["merged"]:
                return replace(_pull_request(pull), commit=await self._merged_commit(number) or pull["head"]["sha"])
            is_up_to_date = pull["merge_base"] == pull["base"]["sha"]
            if pull["mergeable"] or pull["draft"] or pull["state"] != "open" or is_up_to_date:
                return _pull_request(pull)
        return replace(_pull_request(pull), has_conflict=True)

    async def _merged_commit(self, number: int) -> str | None:
        """A single pull request shows its branch's newest commit, even one that was pushed after the merge."""
        with ignoring("404"):
            refs = await self._api.get(f"{self._path}/git/refs/pull/{number}/head")
            return next((ref["object"]["sha"] for ref in refs), None)
        return None

    async def pull_requests_from(self, branch: str) -> list[PullRequest]:
        """It cannot filter by branch."""
        pulls = await self._api.get_all(f"{self._path}/pulls", {**PAGE, "state": "open"})
        for page in range(1, CLOSED_PAGES_SEARCHED + 1):
            query = {**PAGE, "state": "closed", "sort": "recentupdate", "page": page}
            closed, headers = await self._api.get_with_headers(f"{self._path}/pulls", query)
            pulls += closed
            if not has_next_page(headers):
                break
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
        for review in await self._api.get(f"{self._path}/pulls/{number}/reviews"):  # with no `page`, it gives all
            if kind := _REVIEW_KINDS.get(review["state"]):
                path = f"{self._path}/pulls/{number}/reviews/{review['id']}/comments"
                comments = await self._api.get(path) if review["comments_count"] else []
                dated += _review_and_replies(review, kind, comments)
        return [feedback for _, feedback in sorted(dated, key=lambda pair: datetime.fromisoformat(pair[0]))]

    async def comment(self, number: int, text: str) -> None:
        await self._api.send("POST", f"{self._path}/issues/{number}/comments", {"body": text})

    async def branch_tip(self, branch: str) -> str:
        return str((await self._api.get(f"{self._path}/branches/{quote(branch)}"))["commit"]["id"])

    async def checks(self, commit: str) -> list[CiCheck]:
        statuses = await self._api.get_all(f"{self._path}/commits/{quote(commit)}/status", PAGE, "statuses")
        checks = sorted((_check(each, commit) for each in statuses), key=lambda check: _WORST_LAST.index(check.state))
        return list({check.name: check for check in checks}.values())  # a job may run for the push and the pull request

    async def log(self, check: CiCheck) -> str:
        """A status names its job's page. The API wants the job's id, which only the repository's owner can look up."""
        if not check.log_id:
            return ""
        commit, page = check.log_id.split()
        actions = f"{self._path}/actions"
        with ignoring("403", "404"):
            for run in await self._api.get_all(f"{actions}/runs", {**PAGE, "head_sha": commit}, "workflow_runs"):
                for job in await self._api.get_all(f"{actions}/runs/{run['id']}/jobs", PAGE, "jobs"):
                    if job["html_url"].endswith(page):
                        return await self._api.end_of_log(f"{actions}/jobs/{job['id']}/logs")
        log = await self._api.end_of_log(f"{self._pages}{page}/logs")
        return "" if log.startswith("<!DOCTYPE html>") else log  # the page for signing in

    async def labelled_issues(self, label: str) -> list[Issue]:
        """It ignores a label that does not exist, and then lists every issue."""
        query = {**PAGE, "state": "open", "type": "issues", "labels": label}
        issues = map(_issue, await self._api.get_all(f"{self._path}/issues", query))
        return [issue for issue in issues if issue.is_open_with(label)]

    async def issue(self, number: int) -> Issue:
        return _issue(await self._api.get(f"{self._path}/issues/{number}"))

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        # With no `page`, it gives all. Pages would not do: hidden events leave some empty, and no total is given.
        events = await self._api.get(f"{self._path}/issues/{issue.number}/timeline") or []
        labellings = [each for each in events if each["type"] == "label"]
        ours = [each for each in labellings if (each["label"] or {}).get("name", "").casefold() == label.casefold()]
        if not ours or ours[-1]["body"] != "1":  # which means that it was added
            return None
        event = ours[-1]
        is_renamed = any(each["type"] == "change_title" and each["id"] > event["id"] for each in events)
        is_edited = await self._may_be_edited(issue, datetime.fromisoformat(event["created_at"]))
        return Labelling(str(event["id"]), event["user"]["login"], is_renamed or is_edited)

    async def _may_be_edited(self, issue: Issue, since: datetime) -> bool:
        """The API keeps no record of edits. Without the web pages' record, any change to the issue may be one."""
        try:
            edits = await self._api.get(f"{self._pages}/issues/{issue.number}/content-history/list")
        except (ForgeRefused, ForgeDown) as problem:
            if isinstance(problem, ForgeDown) and problem.code != NOT_JSON:  # the page for signing in
                raise
            return datetime.fromisoformat(issue.changed_at) > since
        times = [re.search(r'datetime="([^"]+)"', edit["name"]) for edit in edits["results"] or ()]
        return any(found is None or datetime.fromisoformat(found[1]) >= since for found in times)


def _pull_request(pull: Any) -> PullRequest:
    return PullRequest(
        number=pull["number"],
        url=pull["html_url"],
        state="merged" if pull["merged"] else pull["state"],
        title=pull["title"],
        body=pull["body"],
        base=pull["base"]["ref"],
        commit=pull["head"]["sha"],
        changed_at=pull["updated_at"],
    )


def _review_and_replies(review: Any, kind: FeedbackKind, comments: list[Any]) -> list[tuple[str, Feedback]]:
    """Anyone's reply in a thread is filed under the review that began it. A review's address ends in a comment's id."""
    author, sent_as = review["user"]["login"], int(review["html_url"].rpartition("-")[2] or 0)
    own, dated = [], []
    for each in sorted(comments, key=lambda comment: comment["id"]):
        by, line = each["user"]["login"], _line_comment(each)
        if by == author and each["id"] < sent_as:
            own.append(line)
        else:
            dated.append((each["created_at"], Feedback(f"comment {each['id']}", by, "review", "", (line,))))
    whole = Feedback(f"review {review['id']}", author, kind, review["body"], tuple(own))
    return dated if review["dismissed"] else [(review["submitted_at"], whole), *dated]


def _line_comment(comment: Any) -> LineComment:
    line = comment["position"] or comment["original_position"] or None
    return LineComment(comment["path"], line, comment["body"], comment["diff_hunk"])


def _state(status: Any) -> CheckState:
    if status["description"] == "Has been cancelled":  # Gitea Actions counts that as a failure
        return "cancelled"
    if status["status"] == "pending":
        return "pending"
    return "failed" if status["status"] in ("failure", "error") else "passed"


def _check(status: Any, commit: str) -> CiCheck:
    name = _ACTIONS_EVENT.sub("", status["context"])
    page = _ACTIONS_PAGE.search(status["target_url"]) if status["target_url"].startswith("/") else None
    return CiCheck(
        name, _state(status), status["description"], status["target_url"], f"{commit} {page[0]}" if page else ""
    )


def _issue(issue: Any) -> Issue:
    return Issue(
        number=issue["number"],
        url=issue["html_url"],
        title=issue["title"],
        body=issue["body"],
        author=issue["user"]["login"],
        changed_at=issue["updated_at"],
        is_open=issue["state"] == "open",
        labels=tuple(label["name"] for label in issue["labels"]),
    )
