"""What the faults act on: Band's stand-in, OpenCode behind a proxy, the daemon, and the people and model around it."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import band_opencode
from band_opencode.sandbox.band import SandboxBand
from band_opencode.sandbox.band.records import Room, Row
from band_opencode.sandbox.daemon import DaemonProcess
from band_opencode.sandbox.model import Call, Fail, ModelRequest, Say, ScriptedModel, Step
from band_opencode.sandbox.opencode import OpenCodeServer
from band_opencode.sandbox.proxy import FaultProxy
from benchmarks.chaos.verdict import REPLY, Lane

START_TIMEOUT_S = 60
HABITS = ("plain", "tool", "asking")  # replies with its final text; with band_send_message; after an approval


class Stage:
    def __init__(self, folder: Path, agents: int, rooms: int) -> None:
        self.cuts: list[float] = []
        self.mishaps: list[str] = []  # what the daemon's process did that no fault accounts for
        self.provider_refusals = 0
        self.bridge_lock, self.opencode_lock, self.band_lock = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self.sending = asyncio.Lock()
        self._folder, self._project = folder, folder / "project"
        self._agent_names = [f"{HABITS[number % len(HABITS)]}{number}" for number in range(agents)]
        self._rooms = rooms
        self._jobs: dict[str | None, tuple[Lane, str]] = {}  # by the model's marker
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            self.band, self._model = await enter(SandboxBand()), await enter(ScriptedModel())
            self.opencode = await enter(OpenCodeServer(self._folder / "home", self._model.base_url))
            self.proxy = await enter(FaultProxy(self.opencode.url))
            self._model.fallback, self.band.on_row = self._think, self._approve
            # The daemon runs the source that this process imported, so a changed copy can be tried.
            source = {"PYTHONPATH": str(Path(band_opencode.__file__).parents[1])}
            self.daemon = DaemonProcess(self._folder / "bridge", self._populate(), self.opencode.environment | source)
            stack.callback(self._keep_records)
            stack.push_async_callback(self.daemon.kill)
            await self._start_bridge()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    def send(self, lane: Lane) -> None:
        name, marker = f"job{len(self._jobs) + 1}", self._model.script()
        self._jobs[marker] = (lane, name)
        lane.jobs[name] = self.band.say(lane.room, self._owner, f"{name} {marker}", [lane.agent])

    @asynccontextmanager
    async def restarting_bridge(self) -> AsyncIterator[DaemonProcess]:
        """Whatever the block leaves of the daemon is killed, and it is started again."""
        async with self.bridge_lock:
            self.check_bridge()
            yield self.daemon
            await self.daemon.kill()
            self._keep_log()
            await self._start_bridge()

    def check_bridge(self) -> None:
        if not self.daemon.pid:
            self.mishaps.append(f"the daemon ended by itself: {list(self.daemon.lines)[-1:]}")

    async def call_opencode(self, method: str, path: str) -> int:
        async with self.opencode.client() as client:
            response = await client.request(method, path, params={"directory": quote(str(self._project), safe="")})
        return response.status_code

    def _populate(self) -> dict[str, Any]:
        self._project.mkdir()
        self._owner = self.band.add_user("Olive")
        agents = [self.band.add_agent(name, self._owner) for name in self._agent_names]
        self.lanes = []
        for number in range(self._rooms):
            agent, log = agents[number % len(agents)], self._project / f"room{number}.log"
            log.touch()
            self.lanes.append(Lane(self.band.add_room(self._owner, agent), agent, log))
        modes = {agent: "manual" if agent.name.startswith("asking") else "auto_accept" for agent in agents}
        return {
            "band": {"rest_url": self.band.rest_url, "ws_url": self.band.ws_url, "idle_check_s": 3},
            "opencode": {"base_url": self.proxy.url},
            "defaults": {"directory": self._project},
            "agents": {agent.name: {"api_key": agent.api_key, "approval_mode": modes[agent]} for agent in agents},
        }

    async def _start_bridge(self) -> None:
        await self.daemon.start()
        await self.band.until(lambda: self.daemon.logged("started") or not self.daemon.pid, START_TIMEOUT_S)

    def _think(self, request: ModelRequest) -> Step:
        """Every prompt runs the command. Only when told of a cut does the model check first, as it is asked to."""
        if self.provider_refusals:
            self.provider_refusals -= 1
            return Fail(429, "Slow down", retry_after=0.5)
        lane, name = self._jobs[request.marker]
        roles = [message["role"] for message in reversed(request.messages)]
        calls_made = roles[: roles.index("user")].count("tool")
        if calls_made == 0:
            check = f"grep -qx {name} {lane.log.name} || " if "cut off" in request.user_text else ""
            command = f"sleep 0.1; {check}echo {name} >> {lane.log.name}; sleep 0.1"
            return Call("bash", {"command": command, "description": name})
        if calls_made == 1 and lane.agent.name.startswith("tool"):
            return Call("band_send_message", {"chat_id": lane.room.id, "content": REPLY + name, "mentions": ["olive"]})
        return Say(REPLY + name)

    def _approve(self, room: Room, row: Row) -> None:
        if request := re.match(r"\*\*Request (\d+):", row.text):
            answer = (room, self._owner, f"approve {request[1]}", [row.sender])
            asyncio.get_running_loop().call_later(0.2, self.band.say, *answer)

    def _keep_log(self) -> None:
        with (self._folder / "daemon.log").open("a") as log:
            log.writelines(line + "\n" for line in self.daemon.lines)
        self.daemon.lines.clear()

    def _keep_records(self) -> None:
        self._keep_log()
        for lane in self.lanes:
            rows = (json.dumps([row.inserted_at, row.sender.name, row.type, row.text]) for row in lane.room.rows)
            (self._folder / f"{lane.log.stem}.jsonl").write_text("\n".join(rows))
