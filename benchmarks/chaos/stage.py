"""What the faults act on: Band's stand-in, the daemon, and the people and the model around it."""

import asyncio
import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import takewhile
from pathlib import Path
from random import Random
from typing import Any, Self, TypeVar

import band_opencode
from band_opencode.standins.band import BandStandIn
from band_opencode.standins.band.records import Room, Row
from band_opencode.standins.daemon import DaemonProcess
from band_opencode.standins.model import Call, Fail, ModelRequest, Say, ScriptedModel, Step
from benchmarks.addresses import free_address
from benchmarks.chaos.verdict import REPLY, Lane

T = TypeVar("T")

START_TIMEOUT_S = 60
CHANCE_TO_STRIKE_S = 8  # how long a fault waits for the request or the write that it is aimed at
APPROVAL_DELAY_S = 0.2
WEBHOOK_SECRET = "a-secret-that-only-this-run-uses"
NEVER_RAN = "Interaction cancelled"  # OpenCode 2 fails a call whose ask a reload drops, and the run goes on
QUICK_STEPS = 5
HABITS = ("plain", "tool", "asking")  # replies with its final text; with band_send_message; after an approval


class Stage(ABC):
    opencode_ends_with_bridge = False

    def __init__(self, folder: Path, agents: int, rooms: int) -> None:
        self.cuts: list[float] = []
        self.mishaps: list[str] = []  # what the daemon's process did that no fault accounts for
        self.provider_refusals = 0
        self.repeats: list[Callable[[], Awaitable[None]]] = []  # each sends an acknowledged request again
        self.bridge_lock, self.band_lock, self.room_lock = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self.sending = asyncio.Lock()
        self._folder, self.project, self.home = folder, folder / "project", folder / "home"
        self._agent_names = [f"{HABITS[number % len(HABITS)]}{number}" for number in range(agents)]
        self._rooms = rooms
        self._jobs: dict[str | None, tuple[Lane, str]] = {}  # by the model's marker
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            self.band, self.model = await enter(BandStandIn()), await enter(ScriptedModel())
            self.config = self._populate()
            environment = await self.provide_opencode(stack)
            self.model.fallback, self.band.on_row = self._think, self._approve
            # The daemon runs the source that this process imported, so a changed copy can be tried.
            source = {"PYTHONPATH": str(Path(band_opencode.__file__).parents[1])}
            self.daemon = DaemonProcess(self._folder / "bridge", self.config, environment | source)
            stack.callback(self._keep_records)
            stack.push_async_callback(self.daemon.kill)
            await self._start_bridge()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    @abstractmethod
    async def provide_opencode(self, stack: AsyncExitStack) -> dict[str, str]:
        """Start what the runtime needs, add its keys to `config`, and return the daemon's environment."""

    def new_job(self, lane: Lane, *, is_quick: bool = False) -> str:
        """The text of a request that the lane is now expected to answer."""
        name, marker = f"job{len(self._jobs) + 1}", self.model.script()
        self._jobs[marker] = (lane, name)
        lane.jobs[name] = time.monotonic()
        if is_quick:
            lane.quick.add(name)
        return f"{name} {marker}"

    def busy_lane(self, random: Random) -> Lane:
        return random.choice([lane for lane in self.lanes if lane.unanswered()] or self.lanes)

    def note_cut(self) -> None:
        self.cuts.append(time.monotonic())

    async def chance_of(self, opening: Callable[[], T | None]) -> T | None:
        """Wait a while for the moment that a fault is aimed at."""
        with suppress(TimeoutError):
            return await self.band.until(opening, CHANCE_TO_STRIKE_S)
        return None

    @asynccontextmanager
    async def restarting_bridge(self) -> AsyncIterator[DaemonProcess]:
        """Whatever the block leaves of the daemon is killed, and it is started again."""
        async with self.bridge_lock:
            self.check_bridge()
            yield self.daemon
            await self.daemon.kill()
            if self.opencode_ends_with_bridge:
                self.note_cut()
            self._keep_log()
            await self._start_bridge()

    def check_bridge(self) -> None:
        if not self.daemon.pid:
            self.mishaps.append(f"the daemon ended by itself: {list(self.daemon.lines)[-1:]}")

    def _populate(self) -> dict[str, Any]:
        self.project.mkdir()
        self.owner = self.band.add_user("Olive")
        agents = [self.band.add_agent(name, self.owner) for name in self._agent_names]
        self.lanes = []
        for number in range(self._rooms):
            agent, log = agents[number % len(agents)], self.project / f"room{number}.log"
            log.touch()
            self.lanes.append(Lane(self.band.add_room(self.owner, agent), agent, log))
        modes = {agent: "manual" if agent.name.startswith("asking") else "auto_accept" for agent in agents}
        secret_file = self._folder / "webhook.secret"
        secret_file.touch(mode=0o600)
        secret_file.write_text(WEBHOOK_SECRET)
        hook = {"secret_file": secret_file, "prompt": "Do the job in the payload."}
        hooks = {
            agent: {lane.log.stem: hook | {"room": lane.room.id} for lane in self.lanes if lane.agent is agent}
            for agent in agents
        }
        return {
            "webhooks": {"listen": free_address()},
            "band": {"rest_url": self.band.rest_url, "ws_url": self.band.ws_url, "idle_check_s": 3},
            "defaults": {"directory": self.project, "confine": False},
            "agents": {
                agent.name: {"api_key": agent.api_key, "approval_mode": modes[agent], "webhooks": hooks[agent]}
                for agent in agents
            },
        }

    async def _start_bridge(self) -> None:
        await self.daemon.start()
        await self.band.until(lambda: self.daemon.logged("started") or not self.daemon.pid, START_TIMEOUT_S)

    def _think(self, request: ModelRequest) -> Step:
        """Every prompt of a job with a command runs it. Only when the bridge asks does the model check first."""
        if self.provider_refusals:
            self.provider_refusals -= 1
            return Fail(429, "Slow down", retry_after=0.5)
        lane, name = self._jobs[request.marker]
        since_prompt = takewhile(lambda message: message["role"] != "user", reversed(request.messages))
        calls_made = sum(message["role"] == "tool" and NEVER_RAN not in str(message) for message in since_prompt)
        if name in lane.quick:
            return _quick_call(request, lane, calls_made + 1) if calls_made < QUICK_STEPS else Say(REPLY + name)
        if calls_made == 0:
            is_warned = "check before repeating" in request.user_text
            check = f"grep -qx {name} {lane.log.name} || " if is_warned else ""
            command = f"sleep 0.1; {check}echo {name} >> {lane.log.name}; sleep 0.1"
            return Call("bash", {"command": command, "description": name})
        if calls_made == 1 and lane.agent.name.startswith("tool"):
            return Call("band_send_message", {"chat_id": lane.room.id, "content": REPLY + name, "mentions": ["olive"]})
        return Say(REPLY + name)

    def _approve(self, room: Room, row: Row) -> None:
        if request := re.match(r"\*\*Request (\d+):", row.text):
            asyncio.get_running_loop().call_later(APPROVAL_DELAY_S, self._answer, room, row, f"approve {request[1]}")

    def _answer(self, room: Room, ask: Row, text: str) -> None:
        if ask.sender_id in room.members:
            self.band.say(room, self.owner, text, [ask.sender])
        else:
            asyncio.get_running_loop().call_later(APPROVAL_DELAY_S, self._answer, room, ask, text)

    def _keep_log(self) -> None:
        with (self._folder / "daemon.log").open("a") as log:
            log.writelines(line + "\n" for line in self.daemon.lines)
        self.daemon.lines.clear()

    def _keep_records(self) -> None:
        self._keep_log()
        for lane in self.lanes:
            rows = (json.dumps([row.inserted_at, row.sender.name, row.type, row.text]) for row in lane.room.rows)
            (self._folder / f"{lane.log.stem}.jsonl").write_text("\n".join(rows))


def _quick_call(request: ModelRequest, lane: Lane, number: int) -> Call:
    """Each one differs, or OpenCode would take them for a loop."""
    if "todowrite" in request.tools:
        return Call("todowrite", {"todos": [{"content": f"Step {number}", "status": "pending", "priority": "low"}]})
    return Call("read", {"filePath": str(lane.log), "limit": number})  # OpenCode 2 has no to-do list
