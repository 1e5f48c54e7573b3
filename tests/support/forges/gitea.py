"""The real Gitea."""

import asyncio
import os
import re
import subprocess
from contextlib import AsyncExitStack, suppress
from itertools import count

import httpx

from band_opencode.net.ports import ReservedPort
from band_opencode.standins.proxy import FaultProxy
from tests.support.forges.site import AGENT, LABEL, OUTSIDER, WRITER, ShownPullRequest, Site, eventually

PASSWORD = "a-test-password"
CONFIG = """
WORK_PATH = {folder}
RUN_MODE = prod
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
USE_SUB_URL_PATH = true
LOCAL_ROOT_URL = {url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron]
ENABLED = false
[log]
LEVEL = Error
[queue]
TYPE = channel
[git.config]
core.hooksPath = {folder}/hooks
{settings}
"""
# Each of Gitea's hooks starts the whole program. Its `update` hook only guards refs/pull, so it is left out.
HOOK = """#!/bin/sh
GOGC=off exec gitea hook --config={folder}/app.ini {name}
"""


class GiteaServer:
    """Tests share it, each with a repository of its own."""

    def __init__(self, folder, sub_path="", settings=""):
        self.folder, self.tokens, self._settings = folder, {}, settings
        self._port, self._process, self._numbers = ReservedPort(), None, count(1)
        self.url = f"http://{self._port.address}{sub_path}"
        self._command = ("gitea", "--config", str(folder / "app.ini"))
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    async def __aenter__(self):
        config = CONFIG.format(folder=self.folder, port=self._port.number, url=self.url, settings=self._settings)
        (self.folder / "app.ini").write_text(config)
        (self.folder / "hooks").mkdir()
        for name in ("pre-receive", "post-receive"):
            (self.folder / "hooks" / name).write_text(HOOK.format(folder=self.folder, name=name))
            (self.folder / "hooks" / name).chmod(0o755)
        self._run("migrate")
        for login in (WRITER, AGENT, OUTSIDER):
            self.add_user(login)
        self._client = httpx.AsyncClient(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        self._process = await asyncio.create_subprocess_exec(
            *self._command, "web", env=self._environment, stdout=subprocess.DEVNULL
        )
        await eventually(self._answers)
        return self

    async def __aexit__(self, *exc_info):
        await self._client.aclose()
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()

    def add_user(self, login):
        account = (f"--username={login}", f"--email={login}@example.invalid", f"--password={PASSWORD}")
        printed = self._run("admin", "user", "create", *account, "--access-token", "--must-change-password=false")
        self.tokens[login] = re.search("[0-9a-f]{40}", printed)[0]

    def delete_user(self, login):
        self._run("admin", "user", "delete", f"--username={login}")

    def _run(self, *words):
        finished = subprocess.run([*self._command, *words], env=self._environment, capture_output=True, text=True)
        assert finished.returncode == 0, finished
        return finished.stdout

    async def _answers(self):
        with suppress(httpx.TransportError):
            return (await self._client.get("/version")).is_success

    async def call(self, by, method, path, body=None, **query):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        response = await self._client.request(method, path, json=body, params=query, headers=headers)
        return response.raise_for_status().json() if response.content else response.raise_for_status()

    async def new_token(self, *scopes):
        """For the agent's account."""
        fields = {"name": f"token-{next(self._numbers)}", "scopes": scopes}
        response = await self._client.post(f"/users/{AGENT}/tokens", json=fields, auth=(AGENT, PASSWORD))
        return response.raise_for_status().json()["sha1"]

    async def submit(self, by, page, **form):
        """Signs in and sends a web page's form, for what the API does not offer."""
        async with httpx.AsyncClient(base_url=self.url, trust_env=False, timeout=60) as browser:
            await browser.post("/user/login", data={"user_name": by, "password": PASSWORD})
            await browser.get("/user/settings")
            response = await browser.post(page, data={**form, "_csrf": browser.cookies["_csrf"]})
            assert not response.is_error, response.text
            return response

    def new_name(self):
        return f"project-{next(self._numbers)}"


class GiteaSite(Site):
    """Gitea itself has no log for a status, so the log is given as its description."""

    kind = "gitea"

    def __init__(self, folder, server, is_private=False):
        super().__init__(folder)
        self.server, self.token, self.name = server, server.tokens[AGENT], f"{WRITER}/{server.new_name()}"
        self.remote = f"{server.url}/{self.name}.git".replace("//", f"//{WRITER}:{server.tokens[WRITER]}@")
        self._is_private, self._stack = is_private, AsyncExitStack()

    async def __aenter__(self):
        fields = {"name": self.name.partition("/")[2], "private": self._is_private, "default_branch": "main"}
        await self.server.call(WRITER, "POST", "/user/repos", fields)
        for login, permission in ((AGENT, "write"), (OUTSIDER, "read")):
            await self.call(WRITER, "PUT", f"/collaborators/{login}", {"permission": permission})
        self._label = (await self.call(WRITER, "POST", "/labels", {"name": LABEL, "color": "#00aabb"}))["id"]
        self.make_first_commit()
        await eventually(lambda: self.call(WRITER, "GET", ""), lambda repository: not repository["empty"])
        proxy = await self._stack.enter_async_context(FaultProxy(self.server.url))
        self.url, self.faults = proxy.url, proxy.faults
        return self

    async def __aexit__(self, *exc_info):
        await self._stack.aclose()

    async def call(self, by, method, path, body=None, **query):
        return await self.server.call(by, method, f"/repos/{self.name}{path}", body, **query)

    async def pull_requests(self):
        pulls = sorted(await self.call(WRITER, "GET", "/pulls", state="all"), key=lambda pull: pull["number"])
        return [
            ShownPullRequest(
                p["number"],
                p["head"]["label"],
                p["base"]["ref"],
                p["title"],
                p["body"],
                "merged" if p["merged"] else p["state"],
            )
            for p in pulls
        ]

    async def comments(self, number):
        comments = await self.call(WRITER, "GET", f"/issues/{number}/comments")
        return [(comment["user"]["login"], comment["body"]) for comment in comments]

    async def set_check(self, commit, name, state, log=""):
        state = {"passed": "success", "failed": "failure"}.get(state, state)
        await self.call(WRITER, "POST", f"/statuses/{commit}", {"context": name, "state": state, "description": log})

    async def run_actions(self, count, outcome):
        """Plays a runner for `count` jobs. `outcome(job, event)` gives a result, such as "failure", and a log."""
        url = f"{self.server.url}/api/actions/runner.v1.RunnerService"
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:

            async def call(procedure, **fields):
                return (await client.post(f"/{procedure}", json=fields)).raise_for_status().json()

            token = (await self.call(WRITER, "POST", "/actions/runners/registration-token"))["token"]
            runner = (await call("Register", name="runner", token=token, labels=["linux"]))["runner"]
            client.headers.update({"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]})
            for _ in range(count):
                task = (await eventually(lambda: call("FetchTask"), lambda answer: "task" in answer))["task"]
                result, log = outcome(task["context"]["job"], task["context"]["event_name"])
                rows = [{"time": "2026-01-01T00:00:00Z", "content": line} for line in log.splitlines()]
                await call("UpdateLog", taskId=task["id"], rows=rows, noMore=True)
                await call("UpdateTask", state={"id": task["id"], "result": f"RESULT_{result.upper()}"})

    async def comment(self, number, by, text):
        await self.call(by, "POST", f"/issues/{number}/comments", {"body": text})

    async def review(self, number, by, text, lines=(), approve=False):
        comments = [{"path": path, "new_position": line, "body": body} for path, line, body in lines]
        fields = {"event": "APPROVED" if approve else "COMMENT", "body": text, "comments": comments}
        await self.call(by, "POST", f"/pulls/{number}/reviews", fields)

    async def merge(self, number):
        async def has_merged():
            await eventually(lambda: self.call(WRITER, "GET", f"/pulls/{number}"), lambda pull: pull["mergeable"])
            fields = {"Do": "squash", "delete_branch_after_merge": True}
            try:
                await self.call(WRITER, "POST", f"/pulls/{number}/merge", fields)
            except httpx.HTTPStatusError as error:
                if error.response.status_code != 405:  # it has begun to check the pull request again
                    raise
                return False
            return True

        await eventually(has_merged)

    async def set_state(self, number, state):
        await self.call(WRITER, "PATCH", f"/pulls/{number}", {"state": state})

    async def open_issue(self, by, title, body):
        return (await self.call(by, "POST", "/issues", {"title": title, "body": body}))["number"]

    async def label(self, number, by=WRITER, is_on=True):
        if is_on:
            await self.call(by, "POST", f"/issues/{number}/labels", {"labels": [self._label]})
        else:
            await self.call(by, "DELETE", f"/issues/{number}/labels/{self._label}")

    async def edit_issue(self, number, by, title=None, body=None, state=None):
        await self.call(by, "PATCH", f"/issues/{number}", {"title": title or "", "body": body, "state": state})
