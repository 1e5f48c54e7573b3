"""GitHub, hosted or Enterprise Server. With no version named, it answers as its API of 2022-11-28."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import quote, urlsplit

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
from band_opencode.forges.api import Api, ForgeDown, ForgeRefused, Query, ignoring

PAGE_SIZE = 100  # the most that it gives

_REVIEW_KINDS: dict[str, FeedbackKind] = {
    "COMMENTED": "review",
    "APPROVED": "approval",
    "CHANGES_REQUESTED": "changes requested",
}
_PASSED = ("success", "neutral", "skipped")
_FAILED = ("failure", "error", "timed_out", "startup_failure")
_LOG_TIME = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_LAST_EDIT = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } }
}"""


def api_url(url: str) -> str:
    host = urlsplit(url).hostname or ""
    return f"https://api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{url}/api/v3"


class GitHub:
    """Its times are UTC, in whole seconds and of one width, so they compare as text."""

    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._owner, _, self._name = name.partition("/")
        self._path = f"/repos/{quote(name)}"

    async def account(self) -> str:
        return str((await self._api.get("/user"))["login"])

    async def lacking_rights(self) -> list[str]:
        """A fine-grained token's rights are not shown, so each is tried. The empty pull request is always refused."""
        repository, headers = await self._api.get_with_headers(self._path)
        lacking = [] if repository["permissions"]["push"] else ["write to the repository"]
        branch = quote(repository["default_branch"])
        tries = (
            ("open pull requests or comment", "Pull requests: write", "/pulls"),
            ("read issues", "Issues: read", "/issues"),
            ("read branches", "Contents: read", f"/git/ref/heads/{branch}"),
            ("read commit statuses", "Commit statuses: read", f"/commits/{branch}/status"),
            ("read check runs", "in a private repository that takes a classic token", f"/commits/{branch}/check-runs"),
            ("read the logs of jobs", "Actions: read", "/actions/runs"),
        )
        for right, permission, path in tries:
            url = self._path + path
            try:
                with ignoring("409", "422"):  # 409 is a repository with no commits
                    await (self._api.send("POST", url, {}) if path == "/pulls" else self._api.get(url))
            except ForgeRefused:
                lacking.append(f"{right} ({'the scope `repo`' if 'X-OAuth-Scopes' in headers else permission})")
        return lacking

    async def can_write(self, login: str) -> bool:
        """`permission` is the base of any role: `write` for maintain, `read` for triage, and so for custom ones."""
        with ignoring("404"):
            answer = await self._api.get(f"{self._path}/collaborators/{quote(login, safe='')}/permission")
            return answer["permission"] in ("admin", "write") and not login.endswith("[bot]")
        return False

    async def pull_request(self, number: int) -> PullRequest:
        return _pull_request(await self._api.get(f"{self._path}/pulls/{number}"))

    async def pull_requests_from(self, branch: str) -> list[PullRequest]:
        """The filter lets through a fork that has the same owner. A deleted fork is null."""
        pulls = await self._all("/pulls", {"state": "all", "head": f"{self._owner}:{branch}"})
        return [_pull_request(p) for p in pulls if (p["head"]["repo"] or {}).get("id") == p["base"]["repo"]["id"]]

    async def recently_changed(self) -> dict[int, str]:
        query: Query = {"per_page": PAGE_SIZE, "state": "all", "sort": "updated", "direction": "desc"}
        return {pull["number"]: pull["updated_at"] for pull in await self._api.get(f"{self._path}/pulls", query)}

    async def open_pull_request(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return _pull_request(await self._api.send("POST", f"{self._path}/pulls", fields))

    async def edit_pull_request(self, number: int, title: str, body: str) -> PullRequest:
        fields = {"title": title, "body": body}
        return _pull_request(await self._api.send("PATCH", f"{self._path}/pulls/{number}", fields))

    async def feedback(self, number: int) -> list[Feedback]:
        """A reply in a thread is a review of its own. Lines are read last, so that no review lacks its own."""
        dated = [(each["created_at"], _comment(each)) for each in await self._all(f"/issues/{number}/comments")]
        reviews = [each for each in await self._all(f"/pulls/{number}/reviews") if each["state"] in _REVIEW_KINDS]
        lines = defaultdict(list)
        for each in await self._all(f"/pulls/{number}/comments") if reviews else ():
            lines[each["pull_request_review_id"], _login(each["user"])].append(_line_comment(each))
        for review in reviews:
            author, kind = _login(review["user"]), _REVIEW_KINDS[review["state"]]
            own = tuple(lines[review["id"], author])
            dated.append(
                (review["submitted_at"], Feedback(f"review {review['id']}", author, kind, review["body"], own))
            )
        return [feedback for _, feedback in sorted(dated, key=lambda pair: pair[0])]

    async def comment(self, number: int, text: str) -> None:
        await self._api.send("POST", f"{self._path}/issues/{number}/comments", {"body": text})

    async def branch_tip(self, branch: str) -> str:
        return str((await self._api.get(f"{self._path}/git/ref/heads/{quote(branch)}"))["object"]["sha"])

    async def checks(self, commit: str) -> list[CiCheck]:
        """It gives the newest status of each name, but a check run for every event that started one."""
        by_name = defaultdict(list)
        for run in await self._all(f"/commits/{quote(commit)}/check-runs", key="check_runs"):
            by_name[run["name"], (run["app"] or {}).get("slug")].append(run)
        checks = [_check(_deciding_run(runs), app) for (_, app), runs in by_name.items()]
        return checks + [
            CiCheck(each["context"], _state(each["state"]), each["description"] or "", each["target_url"] or "")
            for each in await self._all(f"/commits/{quote(commit)}/status", key="statuses")
        ]

    async def log(self, check: CiCheck) -> str:
        """Without each line's time, and without the runner's tidying up after the last error."""
        log = await self._api.end_of_log(f"{self._path}/actions/jobs/{check.log_id}/logs") if check.log_id else ""
        before, mark, after = _LOG_TIME.sub("", log).rpartition("##[error]")
        return before + mark + after.partition("\nPost job cleanup.")[0]

    async def labelled_issues(self, label: str) -> list[Issue]:
        issues = await self._all("/issues", {"state": "open", "labels": label})
        return [_issue(issue) for issue in issues if "pull_request" not in issue]

    async def issue(self, number: int) -> Issue:
        return _issue(await self._api.get(f"{self._path}/issues/{number}"))

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        events = await self._all(f"/issues/{issue.number}/events")
        ours = [each for each in events if "label" in each and each["label"]["name"].casefold() == label.casefold()]
        last = max(ours, key=lambda each: (each["created_at"], each["id"]), default=None)
        if last is None or last["event"] != "labeled":
            return None
        is_renamed = any(each["event"] == "renamed" and each["created_at"] >= last["created_at"] for each in events)
        may_be_edited = is_renamed or await self._may_have_new_body(issue, last["created_at"])
        return Labelling(str(last["id"]), _login(last["actor"]), may_be_edited)

    async def _may_have_new_body(self, issue: Issue, since: str) -> bool:
        """Only GraphQL knows. It reports its errors, and its rate limit, with status 200."""
        path = "/../graphql" if self._api.url.endswith("/api/v3") else "/graphql"
        variables = {"owner": self._owner, "name": self._name, "number": issue.number}
        try:
            answer = await self._api.send("POST", path, {"query": _LAST_EDIT, "variables": variables})
        except ForgeRefused:
            return True
        if errors := answer.get("errors"):
            if any(error.get("type", "").startswith("RATE_LIMIT") for error in errors):
                raise ForgeDown("The forge's rate limit for GraphQL is reached.")
            return True
        return (answer["data"]["repository"]["issue"]["lastEditedAt"] or "") >= since

    async def _all(self, path: str, query: Query | None = None, key: str | None = None) -> list[Any]:
        return await self._api.get_all(self._path + path, {**(query or {}), "per_page": PAGE_SIZE}, key)


def _login(user: Any) -> str:
    return str(user["login"]) if user else "ghost"  # GitHub's own name for a deleted account


def _pull_request(pull: Any) -> PullRequest:
    return PullRequest(
        number=pull["number"],
        url=pull["html_url"],
        state="merged" if pull["merged_at"] else pull["state"],
        title=pull["title"],
        body=pull["body"] or "",
        base=pull["base"]["ref"],
        commit=pull["head"]["sha"],
        changed_at=pull["updated_at"],
        has_conflict=_has_conflict(pull),
    )


def _has_conflict(pull: Any) -> bool | None:
    """`mergeable` is null until it has been worked out, and a list leaves it out."""
    if pull["state"] != "open":
        return False
    return None if pull.get("mergeable") is None else not pull["mergeable"]


def _comment(comment: Any) -> Feedback:
    return Feedback(f"comment {comment['id']}", _login(comment["user"]), "comment", comment.get("body") or "")


def _line_comment(comment: Any) -> LineComment:
    line = comment.get("line") or comment.get("original_line")  # the first is null once a push has changed it
    is_on_file = comment.get("subject_type") == "file"
    return LineComment(comment["path"], None if is_on_file else line, comment["body"], comment["diff_hunk"])


def _state(word: str | None) -> CheckState:
    if word in ("cancelled", "stale"):  # the second is a run that GitHub has given up on
        return "cancelled"
    return "passed" if word in _PASSED else "failed" if word in _FAILED else "pending"


def _deciding_run(runs: list[Any]) -> Any:
    """Two workflows may have a job of one name. So only a run that began after a failure replaces it."""
    newest = max(runs, key=lambda run: run["id"])
    failed = (run for run in runs if run["conclusion"] in _FAILED)
    began_at = newest["started_at"]
    return next((run for run in failed if began_at and (run["completed_at"] or "") > began_at), newest)


def _check(run: Any, app: str | None) -> CiCheck:
    summary = "\n".join(filter(None, (run["output"]["title"], run["output"]["summary"])))
    log_id = str(run["id"]) if app == "github-actions" else ""  # a job has the id of its check run
    return CiCheck(run["name"], _state(run["conclusion"]), summary, run["html_url"] or "", log_id)


def _issue(issue: Any) -> Issue:
    return Issue(
        number=issue["number"],
        url=issue["html_url"],
        title=issue["title"],
        body=issue.get("body") or "",
        author=_login(issue["user"]),
        changed_at=issue["updated_at"],
        is_open=issue["state"] == "open",
        labels=tuple(label["name"] for label in issue["labels"]),
    )
