"""A stand-in for GitHub, at Enterprise Server's paths. Its answers leave out most fields that the bridge does not read.

Beyond `Site`, it takes GitHub's own words: a conclusion as a check's state, a review's state as an event's kind, and
None for a deleted user.
"""

import hashlib
import json
import re
import time
from collections import deque
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response

from band_opencode.standins.hosting import Host
from tests.support.forges.site import AGENT, LABEL, OUTSIDER, WRITER
from tests.support.forges.standin import StandIn
from tests.support.world import git

HOURLY_LIMIT = 5000
MAX_LENGTHS = {"title": 256, "body": 65_536}
REVIEW_STATES = {"review": "COMMENTED", "approval": "APPROVED"}
REVIEW_STATES |= {state: state for state in ("CHANGES_REQUESTED", "PENDING", "DISMISSED")}
ISSUE_EVENTS = {
    "labelled": {"event": "labeled", "label": {"name": LABEL}},
    "unlabelled": {"event": "unlabeled", "label": {"name": LABEL}},
    "title": {"event": "renamed", "rename": {"from": "One title", "to": "Another"}},
}
BASE_ROLES = {"maintain": "write", "triage": "read"}
LAST_EDIT_QUERY = (
    "query($owner:String!,$name:String!,$number:Int!)"
    "{repository(owner:$owner,name:$name){issue(number:$number){lastEditedAt}}}"
)
ROUTES = []


def route(method, pattern, permission=None):
    """`permission` is what a fine-grained token needs. REPO stands for the repository's path."""

    def add(handler):
        ROUTES.append((method, pattern.replace("REPO", f"/api/v3/repos/{StandIn.name}"), permission, handler))
        return handler

    return add


@dataclass
class Exchange:
    method: str
    path: str
    query: dict
    body: object
    status: int
    answer: object


def stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def user(login):
    return login and {"login": login}


def paged(request, items):
    size, page = min(int(request.query_params.get("per_page", 30)), 100), int(request.query_params.get("page", 1))
    if len(items) > page * size:
        request.state.headers["Link"] = f'<{request.url.include_query_params(page=page + 1)}>; rel="next"'
    return items[(page - 1) * size : page * size]


def listed(request, threads):
    """Filtered by state, and newest first unless it is sorted by change."""
    query = request.query_params
    wanted = {"open": ["open"], "closed": ["closed", "merged"], "all": ["open", "closed", "merged"]}
    is_by_change = query.get("sort") == "updated"
    threads = [thread for thread in threads if thread.state in wanted[query.get("state", "open")]]
    threads.sort(key=lambda thread: thread.changed_at if is_by_change else thread.number)
    is_descending = query.get("direction", "asc" if is_by_change else "desc") == "desc"
    return paged(request, threads[::-1] if is_descending else threads)


def fields_of(request, *required):
    fields = request.state.body or {}
    if missing := [key for key in required if not fields.get(key)]:
        raise HTTPException(422, f"Invalid request. {missing} weren't supplied.")
    for key, most in MAX_LENGTHS.items():
        if len(fields.get(key, "")) > most:
            raise HTTPException(422, f"{key} is too long (maximum is {most} characters)")
    return fields


class GitHubSite(StandIn):
    """counted_requests   those that use up the hourly limit, which a 304 does not
    scopes             a classic token's, or None for a fine-grained one
    withheld           the permissions that a fine-grained token lacks
    statuses           commit statuses as (commit, name, state), oldest first
    forks              the full name of the fork that a pull request is from, by its number
    run_times          (start, end) by a run's id, where runs are not to follow one another
    log_requests       the headers of each request to the host that keeps logs
    """

    kind, token = "github", "ghp_" + "standin0" * 4 + "0000"

    def __init__(self, folder):
        super().__init__(folder)
        self.counted_requests, self.limit, self.resets_at = 0, HOURLY_LIMIT, int(time.time()) + 3600
        self.scopes, self.withheld = "repo", set()
        self.roles = {WRITER: "admin", AGENT: "write", OUTSIDER: "read"}
        self.statuses, self.forks, self.run_times = [], {}, {}
        self.exchanges, self.log_requests = deque(maxlen=10_000), []
        self._log_host, self._tried_merges = Host(self._serve_log), set()

    async def __aenter__(self):
        await self._log_host.start()
        return await super().__aenter__()

    async def __aexit__(self, *exc_info):
        await self._log_host.stop()
        await super().__aexit__(*exc_info)

    def exhaust_rate_limit(self, for_s=3600):
        self.limit, self.resets_at = self.counted_requests, int(time.time()) + for_s

    def app(self):
        async def serve(scope, receive, send):
            request = Request(scope, receive)
            request.state.body, request.state.headers = json.loads(await request.body() or "null"), {}
            await self._respond(request)(scope, receive, send)

        return serve

    def _respond(self, request):
        try:
            answer = self._answer(request)
            status = 201 if request.method == "POST" and request.scope["path"] != "/api/graphql" else 200
        except HTTPException as refusal:
            answer, status = {"message": refusal.detail}, refusal.status_code
        if isinstance(answer, Response):
            response, answer = answer, None
        else:
            response = JSONResponse(answer, status)
        asked = (request.method, request.scope["path"], dict(request.query_params), request.state.body)
        self.exchanges.append(Exchange(*asked, response.status_code, answer))
        headers = request.state.headers
        if request.method == "GET" and response.status_code == 200:
            headers["ETag"] = f'W/"{hashlib.sha256(response.body).hexdigest()}"'
            if request.headers.get("If-None-Match") == headers["ETag"]:
                response = Response(status_code=304)
        if response.status_code not in (304, 401) and self.counted_requests < self.limit:
            self.counted_requests += 1
        limits = {"limit": HOURLY_LIMIT, "remaining": self.limit - self.counted_requests, "reset": self.resets_at}
        response.headers.update(headers | {f"x-ratelimit-{key}": str(value) for key, value in limits.items()})
        return response

    def _answer(self, request):
        if "User-Agent" not in request.headers:
            raise HTTPException(403, "Request forbidden by administrative rules.")
        if request.headers.get("Authorization") not in (f"Bearer {self.token}", f"token {self.token}"):
            raise HTTPException(401, "Bad credentials")
        if time.time() >= self.resets_at:
            self.limit, self.resets_at = self.counted_requests + HOURLY_LIMIT, int(time.time()) + 3600
        if self.counted_requests >= self.limit:
            raise HTTPException(403, "API rate limit exceeded for user ID 1.")
        if self.scopes is not None:
            request.state.headers["X-OAuth-Scopes"] = self.scopes
            if request.method != "GET" and "repo" not in self.scopes:
                raise HTTPException(404)
        for method, pattern, permission, handler in ROUTES:
            if method == request.method and (found := re.fullmatch(pattern, request.scope["path"])):
                if permission in self.withheld:
                    raise HTTPException(403, "Resource not accessible by personal access token")
                return handler(self, request, *found.groups())
        raise HTTPException(404)

    def _thread(self, number, is_pull=False):
        thread = self.threads.get(int(number))
        if not thread or (is_pull and not thread.branch):
            raise HTTPException(404)
        return thread

    # The repository and its people

    @route("GET", "/api/v3/user")
    def _account(self, request):
        return user(AGENT)

    @route("GET", "REPO")
    def _repository(self, request):
        return {"default_branch": "main", "permissions": {"push": self._base_role(AGENT) != "read"}}

    @route("GET", "REPO/collaborators/([^/]+)/permission")
    def _permission(self, request, login):
        if self._base_role(AGENT) == "read":
            raise HTTPException(403, "Must have push access to view collaborator permission.")
        if login not in self.roles:
            raise HTTPException(404, f"{login} is not a user")
        return {"permission": self._base_role(login), "role_name": self.roles[login], "user": user(login)}

    def _base_role(self, login):
        return BASE_ROLES.get(self.roles[login], self.roles[login])

    @route("GET", "REPO/git/ref/heads/(.+)", "contents")
    def _branch(self, request, branch):
        if not (tip := self.tip(branch)):
            raise HTTPException(404)
        return {"ref": f"refs/heads/{branch}", "object": {"sha": tip}}

    # Pull requests

    def _listed_pull(self, pull):
        return {
            "number": pull.number,
            "html_url": f"{self.url}/{self.name}/pull/{pull.number}",
            "state": "open" if pull.state == "open" else "closed",
            "merged_at": stamp(pull.changed_at) if pull.state == "merged" else None,
            "title": pull.title,
            "body": pull.body or None,
            "head": {"ref": pull.branch, "sha": pull.last_commit, "repo": {"id": 1 + (pull.number in self.forks)}},
            "base": {"ref": pull.base, "repo": {"id": 1}},
            "updated_at": stamp(pull.changed_at),
        }

    @route("GET", r"REPO/pulls/(\d+)")
    def _pull(self, request, number):
        """The first request after a push only starts the trial merge."""
        pull = self._thread(number, is_pull=True)
        merge = (pull.number, self.commit_of(pull), self.tip(pull.base))
        is_known = pull.state == "open" and pull.last_commit and merge in self._tried_merges
        self._tried_merges.add(merge)
        return self._listed_pull(pull) | {"mergeable": not self.has_conflict(pull) if is_known else None}

    @route("GET", "REPO/pulls")
    def _list_pulls(self, request):
        """A `head` without an owner is ignored."""
        owner, _, branch = request.query_params.get("head", "").partition(":")
        pulls = self.pulls
        if branch:
            pulls = [p for p in pulls if p.branch == branch and self._head_name(p).startswith(f"{owner}/")]
        for pull in pulls:
            self.commit_of(pull)
        return [self._listed_pull(pull) for pull in listed(request, pulls)]

    def _head_name(self, pull):
        return self.forks.get(pull.number, self.name)

    @route("POST", "REPO/pulls", "pull_requests")
    def _open_pull(self, request):
        fields = fields_of(request, "head", "base", "title")
        head, base = fields["head"], fields["base"]
        if not (self.tip(head) and self.tip(base)):
            raise HTTPException(422, "Validation Failed")
        if any((p.branch, p.base, p.state, self._head_name(p)) == (head, base, "open", self.name) for p in self.pulls):
            raise HTTPException(422, f"A pull request already exists for team:{head}.")
        if not git(self.remote, "rev-list", f"refs/heads/{base}..refs/heads/{head}").strip():
            raise HTTPException(422, f"No commits between {base} and {head}")
        return self._pull(request, self.add_thread(AGENT, fields["title"], fields.get("body", ""), head, base).number)

    @route("PATCH", r"REPO/pulls/(\d+)", "pull_requests")
    def _edit_pull(self, request, number):
        pull, fields = self._thread(number, is_pull=True), fields_of(request)
        pull.title, pull.body = fields.get("title", pull.title), fields.get("body", pull.body)
        self.add_event(pull.number, "body", AGENT)
        return self._pull(request, number)

    @staticmethod
    def _shown_comment(event):
        return {"id": event.id, "user": user(event.by), "body": event.text, "created_at": stamp(event.at)}

    @route("GET", r"REPO/issues/(\d+)/comments")
    def _comments(self, request, number):
        return paged(request, [self._shown_comment(e) for e in self._thread(number).events if e.kind == "comment"])

    @route("POST", r"REPO/issues/(\d+)/comments", "pull_requests")
    def _add_comment(self, request, number):
        thread, text = self._thread(number), fields_of(request, "body")["body"]
        return self._shown_comment(self.add_event(thread.number, "comment", AGENT, text))

    @route("GET", r"REPO/pulls/(\d+)/reviews")
    def _reviews(self, request, number):
        reviews = [
            {"id": event.id, "user": user(event.by), "body": event.text, "state": REVIEW_STATES[event.kind]}
            | ({} if event.kind == "PENDING" else {"submitted_at": stamp(event.at)})
            for event in self._thread(number, is_pull=True).events
            if event.kind in REVIEW_STATES
        ]
        return paged(request, reviews)

    @route("GET", r"REPO/pulls/(\d+)/comments")
    def _line_comments(self, request, number):
        """Each shows its line as outdated, with only the original's number, once the pull request has changed."""
        pull = self._thread(number, is_pull=True)
        comments = [
            {"id": own_id, "pull_request_review_id": event.id, "user": user(event.by), "body": text, "path": path}
            | {"diff_hunk": f"@@ -{line} +{line} @@", "original_line": line}
            | ({"line": line} if event.at == pull.changed_at else {})
            for event in pull.events
            for own_id, path, line, text in event.lines
        ]
        return paged(request, comments)

    # CI

    def _commit(self, ref):
        if not (found := git(self.remote, "rev-list", "--ignore-missing", "-1", ref, "--").strip()):
            raise HTTPException(422, f"No commit found for SHA: {ref}")
        return found

    @route("GET", "REPO/commits/(.+)/check-runs", "checks")
    def _check_runs(self, request, ref):
        """As if each run were in a suite of its own, so that `filter=latest` hides none."""
        commit = self._commit(ref)
        runs = [self._shown_run(run) for run in reversed(self.runs) if run.commit == commit]
        return {"total_count": len(runs), "check_runs": paged(request, runs)}

    def _shown_run(self, run):
        conclusion = {"pending": None, "passed": "success", "failed": "failure"}.get(run.state, run.state)
        start, end = self.run_times.get(run.id, (run.id, run.id))
        return {
            "id": run.id,
            "name": run.name,
            "app": {"slug": "github-actions"},
            "status": "completed" if conclusion else "in_progress",
            "conclusion": conclusion,
            "started_at": stamp(start),
            "completed_at": stamp(end) if conclusion else None,
            "html_url": f"{self.url}/{self.name}/actions/runs/1/job/{run.id}",
            "output": {"title": None, "summary": None},
        }

    @route("GET", "REPO/commits/(.+)/status", "statuses")
    def _combined_status(self, request, ref):
        commit = self._commit(ref)
        newest = {name: state for on, name, state in self.statuses if on == commit}
        statuses = [{"context": n, "state": s, "description": None, "target_url": None} for n, s in newest.items()]
        return {"total_count": len(statuses), "statuses": paged(request, statuses)}

    @route("GET", "REPO/actions/runs", "actions")
    def _workflow_runs(self, request):
        return {"total_count": 0, "workflow_runs": []}

    @route("GET", r"REPO/actions/jobs/(\d+)/logs", "actions")
    def _log_address(self, request, job):
        if not any(run.id == int(job) and run.log for run in self.runs):
            raise HTTPException(404)
        return RedirectResponse(f"{self._log_host.url}/{job}?sig=signed", 302)

    async def _serve_log(self, scope, receive, send):
        self.log_requests.append(Request(scope).headers)
        run = next(run for run in self.runs if scope["path"] == f"/{run.id}")
        ending = ["##[error]Process completed with exit code 1.", "Post job cleanup.", "Cleaning up orphan processes"]
        log = "".join(f"2026-01-02T03:04:05.6789012Z {line}\n" for line in run.log.splitlines() + ending)
        await PlainTextResponse(f"\ufeff{log}")(scope, receive, send)

    # Issues

    @route("GET", r"REPO/issues/(\d+)", "issues")
    def _issue(self, request, number):
        thread = self._thread(number)
        return {
            "number": thread.number,
            "html_url": f"{self.url}/{self.name}/issues/{thread.number}",
            "title": thread.title,
            "body": thread.body or None,
            "user": user(thread.author),
            "state": "open" if thread.state == "open" else "closed",
            "labels": [{"name": LABEL}] if thread.has_label else [],
            "updated_at": stamp(thread.changed_at),
        } | ({"pull_request": {"url": None}} if thread.branch else {})

    @route("GET", "REPO/issues", "issues")
    def _list_issues(self, request):
        """Pull requests are issues too."""
        label = request.query_params.get("labels")
        threads = [t for t in self.threads.values() if not label or (t.has_label and label.casefold() == LABEL)]
        return [self._issue(request, thread.number) for thread in listed(request, threads)]

    @route("GET", r"REPO/issues/(\d+)/events", "issues")
    def _issue_events(self, request, number):
        events = [
            {"id": event.id, "actor": user(event.by), "created_at": stamp(event.at)} | ISSUE_EVENTS[event.kind]
            for event in self._thread(number).events
            if event.kind in ISSUE_EVENTS
        ]
        return paged(request, events)

    @route("POST", "/api/graphql")
    def _graphql(self, request):
        """It knows one query."""
        query, variables = request.state.body["query"], request.state.body["variables"]
        if "".join(query.split()) != LAST_EDIT_QUERY:
            return {"errors": [{"message": "The stand-in does not know this query."}]}
        thread = self.threads.get(variables["number"])
        if f"{variables['owner']}/{variables['name']}" != self.name or not thread or thread.branch:
            return {"data": {"repository": None}, "errors": [{"type": "NOT_FOUND", "message": "Could not resolve."}]}
        edits = [stamp(event.at) for event in thread.events if event.kind == "body"]
        return {"data": {"repository": {"issue": {"lastEditedAt": max(edits, default=None)}}}}
