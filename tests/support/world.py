"""A room as its people see it, with the real daemon and the real OpenCode behind it."""

import json
import subprocess
from contextlib import AsyncExitStack
from urllib.parse import quote

import psutil

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import Call
from band_opencode.standins.opencode import OpenCodeServer, opencode_environment
from band_opencode.standins.proxy import FaultProxy
from tests.support.band_contract import check_request
from tests.support.forked import ForkedDaemon
from tests.support.opencode_2 import path_with_opencode_2

PATIENCE_S = 45


def bash(command):
    return Call("bash", {"command": command, "description": "a command"})


def git(directory, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    return subprocess.run(
        ["git", *identity, *arguments], cwd=directory, check=True, capture_output=True, text=True
    ).stdout


class Chat:
    """One agent in one room."""

    def __init__(self, world, room, agent):
        self.world, self.band, self.room, self.agent, self.id = world, world.band, room, agent, room.id

    def say(self, text, *steps, by=None, attachments=()):
        """Mention the agent. `steps` are what the model will do about it."""
        text = f"{text} {self.world.model.script(*steps)}" if steps else text
        return self.band.say(self.room, by or self.world.owner, text, [self.agent], attachments)

    def rows(self, type, after=None):
        rows = self.room.rows[self.room.rows.index(after) + 1 :] if after else self.room.rows
        return [row for row in rows if row.sender_id == self.agent.id and row.type == type]

    def texts(self, type="text", after=None):
        return [row.text for row in self.rows(type, after)]

    def tool_events(self, type):
        return [json.loads(text) for text in self.texts(type)]

    def session_ids(self):
        return [id for row in self.rows("task") if (id := row.metadata.get("opencode_session_id"))]

    def status(self, row):
        return self.band.status(row, self.agent)

    async def hears(self, words, type="text", after=None):
        """The agent's first row that contains these words."""
        return await self.world.until(lambda: next((r for r in self.rows(type, after) if words in r.text), None))

    async def settled(self, row):
        await self.world.until(lambda: self.status(row) in ("processed", "failed"))
        return self.status(row)

    async def ended(self, row):
        """The outcome of a message's turn. A turn that asks is settled long before it ends."""
        turns = self.world.daemon.logged
        entry = await self.world.until(lambda: next((e for e in turns("turn ended") if e["turn"] == row.id), None))
        return entry["outcome"]

    async def ask(self, text, *steps, **how):
        """Send a message, wait for it to be settled, and return the last thing that the agent said after it."""
        row = self.say(text, *steps, **how)
        await self.settled(row)
        return (self.texts(after=row) or [None])[-1]

    async def command(self, text, by=None):
        """Send a command or an answer, and return the first thing that the agent said after it."""
        row = self.say(text, by=by)
        assert await self.settled(row) == "processed"
        return self.texts(after=row)[0]


class World:
    """Band has `owner`, `guest` (a human), `peer` (the guest's agent) and our `agent`, all in the room of `chat`."""

    patience_s = PATIENCE_S

    def __init__(self, folder, model, shared_opencode, runtime):
        """`runtime` may also be "serve2", which is `serve` on OpenCode 2."""
        self.is_on_version_2, runtime = runtime == "serve2", runtime.removesuffix("2")
        self.path = path_with_opencode_2() if self.is_on_version_2 else None
        self.folder, self.model, self.runtime = folder, model, runtime
        self.project = folder / "project"
        self.project.mkdir()
        self.config = {"agents": {}, "defaults": {"directory": self.project, "runtime": runtime, "confine": False}}
        self.opencode = self.proxy = self.daemon = None
        self._shared_opencode = shared_opencode
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        self.band = await self._stack.enter_async_context(BandStandIn())
        self.config["band"] = {"rest_url": self.band.rest_url, "ws_url": self.band.ws_url}
        self.owner, self.guest = self.band.add_user("Olive", "olive"), self.band.add_user("Gus", "gus")
        self.peer = self.band.add_agent("Peer", self.guest)
        self.agent = self.add_agent("coder")
        self.chat = self.add_chat()
        return self

    async def __aexit__(self, *exc_info):
        if self.daemon:
            await self.daemon.stop()
            print(*self.daemon.lines, sep="\n")  # pytest shows these for a failed test
        for room in self.band.rooms.values():
            print(*(f"{row.sender.name} {row.type}: {row.text[:300]}" for row in room.rows[-60:]), sep="\n")
        await self._stack.aclose()
        for request in self.band.faults.requests:
            if request.method != "GET":
                check_request(request.method, request.path, request.body)

    def add_agent(self, name, **keys):
        agent = self.band.add_agent(name.capitalize(), self.owner)
        self.config["agents"][name] = {"api_key": agent.api_key, **keys}
        return agent

    def add_chat(self, *members, agent=None, title=None):
        agent = agent or self.agent
        return Chat(
            self, self.band.add_room(*(members or (self.owner, self.guest, self.peer)), agent, title=title), agent
        )

    def make_repository(self):
        (self.project / "notes.txt").write_text("one\n")
        git(self.project, "init", "-q")
        git(self.project, "add", ".")
        git(self.project, "commit", "-qm", "Start")

    def configure_project(self, config):
        """OpenCode reads this beside its server config, so a test needs no server of its own for it."""
        (self.project / "opencode.json").write_text(json.dumps(config))

    async def prepare(self, own_opencode=False, proxy=False, opencode_config=None, **keys):
        """Everything but starting the daemon. `own_opencode` gives a server with the daemon's own home.

        A test may kill the shared server, if it starts it again.
        """
        self.config["defaults"] |= keys
        home = self.folder / "home"
        environment = opencode_environment(home, self.model.base_url, opencode_config, self.path)
        if self.runtime == "serve":
            if own_opencode or opencode_config or self.is_on_version_2:  # which is quick to start
                server = OpenCodeServer(home, self.model.base_url, opencode_config, path=self.path)
                self.opencode = await self._stack.enter_async_context(server)
            else:
                self.opencode = await self._shared_opencode()
                self._stack.push_async_callback(self.api, "POST", "/global/dispose")  # each directory holds memory
            if proxy:
                self.proxy = await self._stack.enter_async_context(FaultProxy(self.opencode.url))
            self.config.setdefault("opencode", {})["base_url"] = (self.proxy or self.opencode).url
            environment["OPENCODE_SERVER_PASSWORD"] = self.opencode.password
        self.daemon = ForkedDaemon(self.folder / "bridge", self.config, environment)

    async def start(self, **how):
        """Start the daemon, with these agent keys as its defaults, and wait until it listens in `chat`."""
        await self.prepare(**how)
        await self.start_again()
        return self.chat

    async def start_again(self, *flags):
        expected = len(self.daemon.logged("listening")) + len(self.config["agents"])
        await self.daemon.start(*flags)
        await self.until(lambda: len(self.daemon.logged("listening")) >= expected or not self.is_daemon_running())
        assert self.is_daemon_running(), list(self.daemon.lines)

    def is_daemon_running(self):
        return self.daemon.pid is not None

    async def restart(self, kill=False):
        await (self.daemon.kill() if kill else self.daemon.stop())
        await self.start_again()

    async def until(self, predicate):
        return await self.band.until(predicate, self.patience_s)

    def listening_ports(self):
        return {c.laddr.port for c in psutil.Process(self.daemon.pid).net_connections() if c.status == "LISTEN"}

    def requests(self, row):
        """What the model was sent for a message that has a script."""
        return [request for request in self.model.requests if request.marker and request.marker in row.text]

    async def api(self, method, path, body=None, directory=None, **params):
        """Call the shared server, as its operator could."""
        params["directory"] = quote(str(directory or self.project), safe="")
        async with self.opencode.client() as client:
            response = await client.request(method, path, params=params, json=body)
        return response.raise_for_status().json() if response.content else None
