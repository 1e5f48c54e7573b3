"""GitLab, hosted or not."""

import re
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote

from band_opencode.core.model.forge import (
    CheckState,
    CiCheck,
    Feedback,
    Issue,
    Labelling,
    LineComment,
    PullRequest,
)
from band_opencode.forges.api import Api, ForgeRefused, Query, ignoring

PAGE: Query = {"per_page": 100}  # the most that it gives
DEVELOPER = 30  # the lowest role that may push
REVIEW_SPAN_S = 10  # how far a review's summary may lie from its other parts

# A merge request is locked for the moment that its merge takes, and that can still fail.
_STATES: dict[str, Literal["open", "merged", "closed"]] = {"merged": "merged", "closed": "closed"}
# What GitLab's own notes say. A ticked box counts as an edit, since its note can stand for other changes too.
_VERDICTS = ("approved this merge request", "requested changes", "left review comments")
_EDIT = re.compile(r"(<p>)?(changed title|changed the description|marked the (checklist item|task))")
_RUNNER_MARKS = re.compile(r"^\d{4}-\S+Z [0-9a-f]{2}[OE][ +]|section_(start|end):\d+:\S+\r", re.MULTILINE)


def api_url(url: str) -> str:
    return f"{url}/api/v4"


class GitLab:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._path = f"/projects/{quote(name, safe='')}"
        self._web_url = f"{api.url.removesuffix(api_url(''))}/{quote(name)}"

    async def account(self) -> str:
        return str((await self._api.get("/user"))["username"])

    async def lacking_rights(self) -> list[str]:
        """Not every kind of token shows its scopes, but a request that lacks one is refused before it is looked at."""
        await self._api.get(self._path)  # raises if the project is not there
        lacking = [] if await self.can_write(await self.account()) else ["write to the repository (the Developer role)"]
        try:
            with ignoring("400"):
                await self._api.send("POST", f"{self._path}/merge_requests", {})
        except ForgeRefused:
            lacking.append("open merge requests or comment (the `api` scope)")
        return lacking

    async def can_write(self, login: str) -> bool:
        for user in await self._api.get("/users", {"username": login}):
            if user["username"].casefold() == login.casefold():
                with ignoring("404"):
                    member = await self._api.get(f"{self._path}/members/all/{user['id']}")  # through groups too
                    is_active = member["state"] == member.get("membership_state", "active") == "active"
                    return bool(is_active and member["access_level"] >= DEVELOPER)
        return False

    async def pull_request(self, number: int) -> PullRequest:
        """Reading it is what makes GitLab look for conflicts, so a later reading shows them."""
        return _pull_request(await self._api.get(f"{self._path}/merge_requests/{number}"))

    async def pull_requests_from(self, branch: str) -> list[PullRequest]:
        pulls = await self._all("/merge_requests", source_branch=branch, state="all")
        return [_pull_request(pull) for pull in pulls if not _is_from_fork(pull)]

    async def recently_changed(self) -> dict[int, str]:
        pulls = await self._api.get(f"{self._path}/merge_requests", {**PAGE, "state": "all", "order_by": "updated_at"})
        return {pull["iid"]: pull["updated_at"] for pull in pulls}

    async def open_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"source_branch": branch, "target_branch": base, "title": title, "description": body}
        return _pull_request(await self._api.send("POST", f"{self._path}/merge_requests", fields))

    async def edit_pull_request(self, number: int, title: str, body: str) -> PullRequest:
        fields = {"title": title, "description": body}
        return _pull_request(await self._api.send("PUT", f"{self._path}/merge_requests/{number}", fields))

    async def feedback(self, number: int) -> list[Feedback]:
        """The API has no reviews, only notes. Those of one review share their author and, nearly, their time."""
        notes = await self._notes(f"/merge_requests/{number}")
        reviewed_at = {
            (note["author"]["username"], int(_time(note["created_at"])))
            for note in notes
            if note["type"] == "DiffNote" or (note["system"] and note["body"].startswith(_VERDICTS))
        }
        return [_feedback(note, reviewed_at) for note in notes if not note["system"]]

    async def comment(self, number: int, text: str) -> None:
        await self._api.send("POST", f"{self._path}/merge_requests/{number}/notes", {"body": text})

    async def branch_tip(self, branch: str) -> str:
        return str((await self._api.get(f"{self._path}/repository/branches/{quote(branch, safe='')}"))["commit"]["id"])

    async def checks(self, commit: str) -> list[CiCheck]:
        """A commit's statuses are its jobs, in branch and merge request pipelines, and what other systems report."""
        commits = [commit, *await self._trial_merges(commit)]
        statuses = []
        for each in commits:
            statuses += await self._all(f"/repository/commits/{quote(each, safe='')}/statuses", sort="desc")
        newest = {status["name"]: status for status in sorted(statuses, key=lambda status: status["id"])}
        checks = [self._check(status) for status in newest.values()]
        if any(check.state == "failed" for check in checks):
            return checks
        return checks + await self._failure_to_start(commits[-1])

    async def _trial_merges(self, commit: str) -> list[str]:
        """A merged results pipeline runs on a merge of the commit with its base."""
        merges = []
        for pull in await self._all(f"/repository/commits/{quote(commit, safe='')}/merge_requests"):
            if pull["state"] == "opened" and pull["sha"] == commit and not _is_from_fork(pull):
                pipeline = (await self._api.get(f"{self._path}/merge_requests/{pull['iid']}")).get("head_pipeline")
                if pipeline and pipeline["sha"] != commit and pipeline["ref"].endswith("/merge"):
                    with ignoring("404"):
                        merge = await self._api.get(f"{self._path}/repository/commits/{pipeline['sha']}")
                        if commit in merge["parent_ids"]:  # or else it is still that of an earlier push
                            merges.append(pipeline["sha"])
        return merges

    async def _failure_to_start(self, commit: str) -> list[CiCheck]:
        """A pipeline whose definition is wrong fails with no job."""
        with ignoring("403"):  # the project has GitLab's own CI turned off
            pipelines = await self._api.get(f"{self._path}/pipelines", {"sha": commit})
            newest = next((each for each in pipelines if each["source"] != "external"), None)
            if newest and newest["status"] == "failed":
                pipeline = await self._api.get(f"{self._path}/pipelines/{newest['id']}")
                if not pipeline["started_at"]:
                    summary = pipeline["yaml_errors"] or "It failed before any job began."
                    return [CiCheck("pipeline", "failed", summary, pipeline["web_url"])]
        return []

    def _check(self, status: Any) -> CiCheck:
        """A manual job is allowed to fail, unless it holds up its pipeline: then it is pending."""
        state: CheckState = "failed" if status["status"] == "failed" else "pending"
        if status["allow_failure"] or status["status"] in ("success", "skipped"):
            state = "passed"
        elif status["status"] in ("canceling", "canceled"):
            state = "cancelled"
        name, summary = status["name"], status["description"] or ""
        if status["target_url"]:  # another system's
            return CiCheck(name, state, summary, status["target_url"])
        return CiCheck(name, state, summary, f"{self._web_url}/-/jobs/{status['id']}", str(status["id"]))

    async def log(self, check: CiCheck) -> str:
        trace = await self._api.end_of_log(f"{self._path}/jobs/{check.log_id}/trace") if check.log_id else ""
        return _RUNNER_MARKS.sub("", trace)

    async def labelled_issues(self, label: str) -> list[Issue]:
        """To its filter, the labels `Any` and `None` mean something else."""
        issues = map(_issue, await self._all("/issues", state="opened", labels=label))
        return [issue for issue in issues if issue.is_open_with(label)]

    async def issue(self, number: int) -> Issue:
        return _issue(await self._api.get(f"{self._path}/issues/{number}"))

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        events = await self._all(f"/issues/{issue.number}/resource_label_events")
        ours = [each for each in events if each["label"] and each["label"]["name"].casefold() == label.casefold()]
        event = max(ours, key=lambda each: each["id"], default=None)
        if not event or event["action"] != "add" or not event["user"]:
            return None
        notes = await self._notes(f"/issues/{issue.number}")
        # One note can stand for several edits in a row, so its last change counts.
        edited_at = [_time(note["updated_at"]) for note in notes if note["system"] and _EDIT.match(note["body"])]
        is_edited = any(at >= _time(event["created_at"]) for at in edited_at)
        return Labelling(str(event["id"]), event["user"]["username"], is_edited)

    async def _notes(self, path: str) -> list[Any]:
        """Oldest first, without internal ones, which an answer could give away. A new note can make pages overlap."""
        by_id = {note["id"]: note for note in await self._all(f"{path}/notes")}
        return [note for _, note in sorted(by_id.items()) if not (note.get("internal") or note.get("confidential"))]

    async def _all(self, path: str, **query: str) -> list[Any]:
        return await self._api.get_all(self._path + path, {**PAGE, **query})


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _is_from_fork(pull: Any) -> bool:
    return bool(pull["source_project_id"] != pull["target_project_id"])


def _pull_request(pull: Any) -> PullRequest:
    return PullRequest(
        number=pull["iid"],
        url=pull["web_url"],
        state=_STATES.get(pull["state"], "open"),
        title=pull["title"],
        body=pull["description"] or "",
        base=pull["target_branch"],
        commit=pull["sha"] or "",
        changed_at=pull["updated_at"],
        has_conflict=_has_conflict(pull),
    )


def _has_conflict(pull: Any) -> bool | None:
    if pull["state"] != "opened":
        return False
    is_empty = pull.get("detailed_merge_status") == "commits_status"  # which sets `has_conflicts` too
    is_known = pull.get("merge_status") not in ("unchecked", "checking", "cannot_be_merged_recheck")
    return (pull["has_conflicts"] and not is_empty) if is_known else None


def _feedback(note: Any, reviewed_at: set[tuple[str, int]]) -> Feedback:
    name, author, at = f"note {note['id']}", note["author"]["username"], int(_time(note["created_at"]))
    if place := note.get("position"):
        line = LineComment(place["new_path"], place.get("new_line") or place.get("old_line"), note["body"])
        return Feedback(name, author, "review", "", (line,))
    is_summary = any((author, near) in reviewed_at for near in range(at - REVIEW_SPAN_S, at + REVIEW_SPAN_S + 1))
    return Feedback(name, author, "review" if is_summary else "comment", note["body"])


def _issue(issue: Any) -> Issue:
    return Issue(
        number=issue["iid"],
        url=issue["web_url"],
        title=issue["title"],
        body=issue["description"] or "",
        author=issue["author"]["username"],
        changed_at=issue["updated_at"],
        is_open=issue["state"] == "opened",
        labels=tuple(issue["labels"]),
    )
