"""A stand-in for the part of GitLab's REST API that the bridge uses. It refuses what GitLab refuses."""

import hashlib
import json
import re
import time
from datetime import UTC, datetime
from urllib.parse import quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from tests.support.forges.site import AGENT, LABEL, OUTSIDER, WRITER
from tests.support.forges.standin import StandIn
from tests.support.world import git

PROJECT_ID = 7
USER_IDS = {AGENT: 11, WRITER: 12, OUTSIDER: 13}
JOB_STATES = {"passed": "success", "pending": "running"}  # any other is GitLab's own word
OWN_NOTES = {
    "title": '<p>changed title from <code class="idiff">a</code> to <code class="idiff">b</code></p>',
    "body": "changed the description",
    "approval": "approved this merge request",
    "changes requested": "requested changes",
    "review": "left review comments",
    "tick": "marked the checklist item **one** as completed",
}
CHOICES = {
    "state": ("opened", "closed", "locked", "merged", "all"),
    "order_by": ("created_at", "updated_at"),
    "sort": ("asc", "desc"),
}


class Refusal(Exception):
    def __init__(self, status, **body):
        self.response = JSONResponse(body, status)


def found(thing, name=None):
    if not thing:
        raise Refusal(404, message=f"404 {name} Not Found" if name else "404 Not found")
    return thing


def require(fields, *names):
    if missing := [f"{name} is missing" for name in names if name not in fields]:
        raise Refusal(400, error=", ".join(missing))


def stamp(at):
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def user(login):
    return {"id": USER_IDS[login], "username": login, "name": login.title(), "state": "active"}


def state_of(thread):
    return "opened" if thread.state == "open" else thread.state


def page_of(request, items):
    size, page = min(int(request.query_params.get("per_page", 20)), 100), int(request.query_params.get("page", 1))
    last = max(-(-len(items) // size), 1)
    address = f"{request.base_url}{request.scope['raw_path'].decode()[1:]}"
    links = {**({"next": page + 1} if page < last else {}), "first": 1, "last": last}
    queries = {rel: urlencode({**request.query_params, "page": to, "per_page": size}) for rel, to in links.items()}
    headers = {
        "Link": ", ".join(f'<{address}?{query}>; rel="{rel}"' for rel, query in queries.items()),
        "X-Page": str(page),
        "X-Per-Page": str(size),
        "X-Next-Page": str(links.get("next", "")),
        "X-Total": str(len(items)),
        "X-Total-Pages": str(last),
    }
    return JSONResponse(items[(page - 1) * size : page * size], headers=headers)


class GitLabSite(StandIn):
    kind = "gitlab"
    token = "gitlab-stand-in-token"

    def __init__(self, folder):
        super().__init__(folder)
        self.scopes = {"api"}
        self.roles = {AGENT: 30, WRITER: 40, OUTSIDER: 20}  # all through the project's group
        self.has_ci = True
        self.pipelines = []  # only those that a test adds
        self.overrides = {}  # fields to show, by a thread's number or by the id of a run, an event or a user
        self._conflicts = {}  # by the commits that were looked at

    def limit_rate(self, seconds):
        """For the next request."""
        headers = {"RateLimit-Remaining": "0", "RateLimit-Reset": str(int(time.time()) + seconds)}
        self.faults.fail("*", "", 429, retry_after=seconds, body="Retry later\n", headers=headers)

    def add_pipeline(self, commit, status, ref="main", source="push", yaml_errors=None):
        number = next(self._ids)
        self.pipelines.append(
            {"id": number, "sha": commit, "ref": ref, "status": status, "source": source}
            | {"web_url": f"{self.url}/{self.name}/-/pipelines/{number}", "yaml_errors": yaml_errors}
            | {"started_at": None if yaml_errors else stamp(next(self._clock))}
        )

    def start_merged_results(self, number):
        """Returns the commit that this pipeline runs on."""
        pull, ref = self.threads[number], f"refs/merge-requests/{number}/merge"
        git(self.colleague, "fetch", "-q")
        git(self.colleague, "checkout", "-q", "--detach", f"origin/{pull.base}")
        git(self.colleague, "merge", "-q", "--no-ff", "-m", "Trial", self.commit_of(pull))
        git(self.colleague, "push", "-qf", "origin", f"HEAD:{ref}")
        merge = git(self.colleague, "rev-parse", "HEAD").strip()
        self.add_pipeline(merge, "running", ref, "merge_request_event")
        return merge

    def app(self):
        async def serve(scope, receive, send):
            request = Request(scope, receive)
            try:
                response = await self._answer(request)
            except Refusal as refusal:
                response = refusal.response
            if request.method == "GET" and response.status_code == 200:
                response.headers["ETag"] = tag = f'W/"{hashlib.sha256(response.body).hexdigest()[:32]}"'
                if request.headers.get("If-None-Match") == tag:  # which knows only the body
                    kept = {key: value for key, value in response.headers.items() if not key.startswith("content-")}
                    response = Response(status_code=304, headers=kept)
            await response(scope, receive, send)

        return serve

    async def _answer(self, request):
        handler, parts = self._route(request.method, request.scope["raw_path"].decode())
        token = request.headers.get("Private-Token") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token != self.token:
            raise Refusal(401, message="401 Unauthorized")
        if not self.scopes & ({"api", "read_api"} if request.method == "GET" else {"api"}):
            raise Refusal(403, error="insufficient_scope", scope="api")
        if project := parts.pop("project", None):
            found(project in (self.name, str(PROJECT_ID)), "Project")
        fields = {**request.query_params, **json.loads(await request.body() or "{}")}
        for key in fields.keys() & CHOICES:
            if fields[key] not in CHOICES[key]:
                raise Refusal(400, error=f"{key} does not have a valid value")
        answer = await handler(fields, **parts) if request.method != "GET" else handler(fields, **parts)
        if isinstance(answer, list):
            return page_of(request, answer)
        return answer if isinstance(answer, Response) else JSONResponse(answer)

    def _route(self, method, raw_path):
        project = "/projects/:project"
        routes = {
            "GET /user": lambda _: user(AGENT),
            "GET /users": self._users,
            f"GET {project}": lambda _: {"id": PROJECT_ID, "path_with_namespace": self.name},
            f"GET {project}/members/all/:number": self._member,
            f"GET {project}/merge_requests": self._list_pulls,
            f"POST {project}/merge_requests": self._open,
            f"GET {project}/merge_requests/:number": self._read_pull,
            f"PUT {project}/merge_requests/:number": self._edit,
            f"GET {project}/merge_requests/:number/notes": lambda f, number: self._notes(f, self._pull(number)),
            f"POST {project}/merge_requests/:number/notes": self._add_note,
            f"GET {project}/repository/branches/:branch": self._branch,
            f"GET {project}/repository/commits/:sha": self._commit,
            f"GET {project}/repository/commits/:sha/statuses": self._statuses,
            f"GET {project}/repository/commits/:sha/merge_requests": self._pulls_with,
            f"GET {project}/pipelines": self._list_pipelines,
            f"GET {project}/pipelines/:number": self._pipeline,
            f"GET {project}/jobs/:number/trace": self._trace,
            f"GET {project}/issues": self._list_issues,
            f"GET {project}/issues/:number": lambda _, number: self._shown_issue(self._issue(number)),
            f"GET {project}/issues/:number/notes": lambda f, number: self._notes(f, self._issue(number)),
            f"GET {project}/issues/:number/resource_label_events": self._label_events,
        }
        for route, handler in routes.items():
            pattern = re.sub(r":(\w+)", r"(?P<\1>[^/]+)", route.replace(":number", r"(?P<number>\d+)"))
            if match := re.fullmatch(pattern.replace(" ", " /api/v4"), f"{method} {raw_path}"):
                parts = match.groupdict().items()
                return handler, {key: int(part) if key == "number" else unquote(part) for key, part in parts}
        raise Refusal(404, error="404 Not Found")

    # People

    def _users(self, fields):
        return [user(login) for login in USER_IDS if fields.get("username", "").lower() in ("", login)]

    def _member(self, _, number):
        login = found(next((login for login in self.roles if USER_IDS[login] == number), None))
        return user(login) | {"access_level": self.roles[login]} | self.overrides.get(number, {})

    # Merge requests

    def _pull(self, number):
        return found(next((pull for pull in self.pulls if pull.number == number), None))

    def _shown(self, thread, path):
        return {
            "id": 5000 + thread.number,
            "iid": thread.number,
            "project_id": PROJECT_ID,
            "title": thread.title,
            "description": thread.body or None,
            "state": state_of(thread),
            "author": user(thread.author),
            "labels": [LABEL] * thread.has_label,
            "updated_at": stamp(thread.changed_at),
            "web_url": f"{self.url}/{quote(self.name)}/-/{path}/{thread.number}",
        }

    def _shown_pull(self, pull):
        commit = self.commit_of(pull)
        has_conflict = self._conflicts.get((commit, self.tip(pull.base)))
        status = {None: "unchecked", True: "conflict", False: "mergeable"}[has_conflict]
        return self._shown(pull, "merge_requests") | {
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "source_project_id": PROJECT_ID,
            "target_project_id": PROJECT_ID,
            "sha": commit,
            "has_conflicts": bool(has_conflict),
            "detailed_merge_status": status if pull.state == "open" else "not_open",
            **self.overrides.get(pull.number, {}),
        }

    def _read_pull(self, _, number):
        """Only this looks for conflicts, and only after it has answered."""
        pull = self._pull(number)
        shown = self._shown_pull(pull)
        if shown["detailed_merge_status"] == "unchecked" and pull.last_commit:
            self._conflicts[pull.last_commit, self.tip(pull.base)] = self.has_conflict(pull)
        refs = (pull.branch, f"refs/merge-requests/{number}/head", f"refs/merge-requests/{number}/merge")
        return shown | {"head_pipeline": next((p for p in reversed(self.pipelines) if p["ref"] in refs), None)}

    def _list_pulls(self, fields):
        pulls = [p for p in self.pulls if fields.get("source_branch", p.branch) == p.branch]
        return self._listed(fields, map(self._shown_pull, pulls))

    def _listed(self, fields, shown):
        wanted = [each for each in shown if fields.get("state", "all") in ("all", each["state"])]
        key = "updated_at" if fields.get("order_by") == "updated_at" else "id"
        return sorted(wanted, key=lambda each: each[key], reverse=fields.get("sort") != "asc")

    def _check_may_write(self, fields):
        if self.roles.get(AGENT, 0) < 30:
            raise Refusal(403, message="403 Forbidden")
        if not 0 < len(fields.get("title", "kept").strip()) <= 255:
            raise Refusal(400, message={"title": ["is blank or too long (maximum is 255 characters)"]})

    async def _open(self, fields):
        require(fields, "title", "source_branch", "target_branch")
        self._check_may_write(fields)
        branch, base = fields["source_branch"], fields["target_branch"]
        if not self.tip(branch):
            raise Refusal(400, message={"source_branch": ["does not exist"]})
        for other in self.pulls:
            if (other.branch, other.base, other.state) == (branch, base, "open"):
                said = f"Another open merge request already exists for this source branch: !{other.number}"
                raise Refusal(409, message=[said])
        pull = self.add_thread(AGENT, fields["title"], "", branch, base)
        pull.body = await self._run_quick_actions(pull, fields.get("description") or "")
        return JSONResponse(self._shown_pull(pull), 201)

    async def _edit(self, fields, number):
        pull = self._pull(number)
        self._check_may_write(fields)
        body = await self._run_quick_actions(pull, fields["description"]) if "description" in fields else None
        await self.edit_issue(number, AGENT, fields.get("title"), body)
        return self._shown_pull(pull)

    async def _run_quick_actions(self, pull, text):
        """Returns the rest of the text. A line in a code block is no action."""
        pattern = re.compile(r"^```.*?^```|^/(merge|close)[ \t\r]*$\n?", re.MULTILINE | re.DOTALL | re.IGNORECASE)
        for action in filter(None, pattern.findall(text)):
            if pull.state == "open":
                await (self.merge(pull.number) if action.lower() == "merge" else self.set_state(pull.number, "closed"))
        return pattern.sub(lambda match: "" if match[1] else match[0], text).rstrip()

    # Notes

    async def _add_note(self, fields, number):
        require(fields, "body")
        pull = self._pull(number)
        if not 0 < len(fields["body"].strip()) <= 1_000_000:
            raise Refusal(400, message="400 Bad request - Note is blank or too long")
        if not (text := await self._run_quick_actions(pull, fields["body"])):
            return JSONResponse({"commands_changes": {}, "summary": []}, 202)
        (note,) = self._notes_of(self.add_event(number, "comment", AGENT, text))
        return JSONResponse(note, 201)

    def _notes(self, fields, thread):
        notes = [note for event in thread.events for note in self._notes_of(event)]
        return notes if fields.get("sort") == "asc" else notes[::-1]

    def _notes_of(self, event):
        """A review is its lines, then its summary, then a note of GitLab's own. Labels and states leave no note."""
        at = stamp(event.at)
        base = {"type": None, "author": user(event.by), "created_at": at, "updated_at": at, "system": False}
        base |= {"internal": False, "confidential": False, **self.overrides.get(event.id, {})}
        for number, path, line, text in event.lines:
            place = {"position_type": "text", "old_path": path, "new_path": path, "old_line": None, "new_line": line}
            yield {"position": place} | base | {"id": 2 * number, "type": "DiffNote", "body": text}
        if event.text:
            yield base | {"id": 2 * event.id, "body": event.text}
        if event.kind in OWN_NOTES:
            yield base | {"id": 2 * event.id + 1, "body": OWN_NOTES[event.kind], "system": True}

    # Commits and CI

    def _branch(self, _, branch):
        return {"name": branch, "commit": {"id": found(self.tip(branch), "Branch")}}

    def _commit(self, _, sha):
        parents = {
            line[:40]: line.split()[1:] for line in git(self.remote, "rev-list", "--all", "--parents").splitlines()
        }
        found(sha in parents or any(pull.last_commit == sha for pull in self.pulls), "Commit")
        return {"id": sha, "parent_ids": parents.get(sha, [])}

    def _pulls_with(self, fields, sha):
        self._commit(fields, sha)
        return [self._shown_pull(pull) for pull in self.pulls if self.commit_of(pull) == sha]

    def _statuses(self, fields, sha):
        """Earlier runs are there too, as those of a commit's earlier pipelines are."""
        self._commit(fields, sha)
        statuses = [
            {"id": run.id, "sha": sha, "name": run.name, "status": JOB_STATES.get(run.state, run.state)}
            | {"allow_failure": False, "description": None, "target_url": None, **self.overrides.get(run.id, {})}
            for run in self.runs
            if run.commit == sha
        ]
        return statuses[::-1] if fields.get("sort") == "desc" else statuses

    def _list_pipelines(self, fields):
        if not self.has_ci:
            raise Refusal(403, message="403 Forbidden")
        wanted = [each for each in reversed(self.pipelines) if fields.get("sha", each["sha"]) == each["sha"]]
        return [{key: each[key] for key in each.keys() - {"yaml_errors", "started_at"}} for each in wanted]

    def _pipeline(self, _, number):
        return found(next((each for each in self.pipelines if each["id"] == number), None))

    def _trace(self, _, number):
        return PlainTextResponse(found(next((run for run in self.runs if run.id == number), None)).log)

    # Issues

    def _issue(self, number):
        return found(next((t for t in self.threads.values() if t.number == number and not t.branch), None))

    def _shown_issue(self, issue):
        return self._shown(issue, "issues") | self.overrides.get(issue.number, {})

    def _list_issues(self, fields):
        issues = [self._shown_issue(thread) for thread in self.threads.values() if not thread.branch]
        wanted = set(filter(None, fields.get("labels", "").split(",")))
        return self._listed(fields, [issue for issue in issues if wanted <= set(issue["labels"])])

    def _label_events(self, _, number):
        actions = {"labelled": "add", "unlabelled": "remove"}
        return [
            {"id": event.id, "user": user(event.by), "created_at": stamp(event.at), "action": actions[event.kind]}
            | {"label": {"id": 1, "name": LABEL}, **self.overrides.get(event.id, {})}
            for event in self._issue(number).events
            if event.kind in actions
        ]
