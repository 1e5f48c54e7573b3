"""Scale, growth, soak and floods, against the replaying stand-in. Each yields (what, figure, target, is_met)."""

import asyncio
import gc
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path
from statistics import median, quantiles

import psutil

from band_opencode.band.http import KEEP_ALIVE_S
from band_opencode.ops.status_socket import read_statuses
from band_opencode.standins.band import BandStandIn
from benchmarks.addresses import free_address
from benchmarks.bench.bridges import cpu_s, daemon_for, megabytes
from benchmarks.bench.replay import REPLY, Replay
from benchmarks.bench.turns import NoReply, ask

IDLE_WINDOW_S = 30
MEMORY_CAP_MB = 600
CPU_NOISE_S = 0.1
MEMORY_NOISE_MB = 1
WEBHOOK_SECRET = "a-secret-that-only-this-run-uses"
FLOOD_SENDERS = 300
FLOOD_S = 10
SOAK_HISTORY_S = 10  # the history is full well before the first measurement


class Stage:
    def __init__(self, band, replay, agents, rooms_each):
        self.band, self.replay = band, replay
        self.owner = band.add_user("Owner", "owner")
        self.agents = [band.add_agent(f"Agent {number}", self.owner) for number in range(agents)]
        self.seats = [
            (agent, band.add_room(self.owner, agent, title=f"Room {number}"))
            for number in range(rooms_each)
            for agent in self.agents
        ]

    def say(self, seat, text):
        return self.band.say(seat[1], self.owner, text, [seat[0]])

    async def settled(self, seat, row):
        await self.band.until(lambda: self.band.status(row, seat[0]) in ("processed", "failed"), timeout=600)
        return self.band.status(row, seat[0])

    async def turn(self, seat, text="hello"):
        await ask(self.band, seat[1], self.owner, seat[0], text, REPLY, timeout=600)

    async def has_replied(self, seat, times):
        """For turns that no message waits for."""
        await self.band.until(lambda: _replies(seat) >= times or _errors(seat), timeout=300)
        if errors := _errors(seat):
            raise NoReply(errors[0])

    async def idle_load(self):
        """The share of a core that the bridge uses, and its requests to Band each second."""
        cpu, requests = cpu_s(self.process), self.band.faults.request_count
        await asyncio.sleep(IDLE_WINDOW_S)
        return (cpu_s(self.process) - cpu) / IDLE_WINDOW_S, (self.band.faults.request_count - requests) / IDLE_WINDOW_S

    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@asynccontextmanager
async def _running(recording, agents=1, rooms_each=1, configure=None, **keys):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        band, replay = (
            await stack.enter_async_context(BandStandIn()),
            await stack.enter_async_context(Replay(recording)),
        )
        stage = Stage(band, replay, agents, rooms_each)
        stage.daemon = daemon_for(folder, band, stage.agents, replay.url, **keys)
        if configure:
            configure(stage, folder)
        await stack.enter_async_context(stage.daemon)
        stage.process = psutil.Process(stage.daemon.pid)
        await band.until(lambda: sum('"listening"' in line for line in stage.daemon.lines) == agents, timeout=300)
        yield stage


def _add_schedules(stage, folder):
    """Ten for each agent, each in a room of its own, and half a day away."""
    hour = (time.gmtime().tm_hour + 12) % 24
    for agent, keys in zip(stage.agents, stage.daemon.config["agents"].values(), strict=True):
        rooms = [room for member, room in stage.seats if member is agent][:10]
        keys["timezone"] = "UTC"
        keys["schedules"] = {
            f"job{number}": {"room": room.title, "cron": f"{number} {hour} * * *", "prompt": "hello"}
            for number, room in enumerate(rooms)
        }


async def many_rooms(recording):
    async with _running(recording, 100, 50, _add_schedules, approval_mode="manual") as stage:
        requests = stage.band.faults.request_count
        await stage.band.until(lambda: stage.band.faults.request_count > requests + 10, timeout=120)  # checks begin
        share, rate = await stage.idle_load()
        yield "100 agents, 5,000 rooms, 1,000 schedules: idle CPU", f"{share:.2%} of a core", "under 2%", share < 0.02
        yield "Their memory", f"{megabytes(stage.process):.0f} MB", "under 250 MB", megabytes(stage.process) < 250
        yield "Their idle checks", f"{rate:.1f} requests a second", "4.5 at most", 0 < rate <= 4.5
        await stage.settled(stage.seats[0], stage.say(stage.seats[0], "/schedules"))
        await stage.band.until(lambda: any("**job0**" in row.text for row in stage.seats[0][1].rows))
        assert not stage.daemon.logged("a schedule has no room")
        parked = stage.seats[:200]
        await asyncio.gather(*(stage.settled(seat, stage.say(seat, "needs approval")) for seat in parked))
        assert len(stage.replay.asks) == len(parked)
        share, _ = await stage.idle_load()
        yield "With 200 of them mid-turn, waiting for approval: CPU", f"{share:.2%} of a core", "under 2%", share < 0.02
        gc.freeze()  # or collecting the stand-in's own 5,000 rooms would count as the bridge's delay
        waits = []
        for seat in parked:
            row = stage.say(seat, "approve")
            await stage.settled(seat, row)
            waits.append(await stage.band.until(lambda seat=seat: stage.replay.replied_at.get(seat[1].id)) - row.at)
            stage.say(seat, "needs approval")  # so that the load stays, and a turn is under way beside the next answer
        for seat in parked:
            await stage.has_replied(seat, times=1)
        slow = quantiles(waits, n=100)[98]
        yield (
            "`approve` to OpenCode's reply route, 99th percentile",
            f"{slow * 1000:.0f} ms",
            "under 100 ms",
            slow < 0.1,
        )
        yield "Peak memory", f"{stage.peak_megabytes():.0f} MB", "under 250 MB", stage.peak_megabytes() < 250


async def growth(recording):
    async def rooms(size):
        async with _running(recording, rooms_each=size) as stage:
            return cpu_s(stage.process), stage.peak_megabytes()

    async def first_turn(stage, prepare):
        await stage.turn(stage.seats[1])
        prepare()
        before = cpu_s(stage.process)
        await stage.turn(stage.seats[0], "needs approval")
        return cpu_s(stage.process) - before, stage.peak_megabytes()

    async def history(size):
        async with _running(recording, rooms_each=2) as stage:
            return await first_turn(stage, lambda: _fill(stage, stage.seats[0], size))

    async def output(size):
        async with _running(recording, rooms_each=2) as stage:
            return await first_turn(stage, lambda: setattr(stage.replay, "output", "x" * size))

    loads = (
        (rooms, 500, "rooms", 5),  # the most rounds, since it alone counts the daemon's start
        (history, 2500, "rows of history", 3),
        (output, 5 * 10**6, "bytes of output", 3),
    )
    for measure, size, unit, rounds in loads:
        base, small, large = await _medians_by_size(measure, (1, size, size * 10), rounds)
        (cpu, memory), (more_cpu, more_memory) = (
            [x - y for x, y in zip(run, base, strict=True)] for run in (small, large)
        )
        figure = f"CPU {cpu:+.2f} then {more_cpu:+.2f} s, peak {memory:+.0f} then {more_memory:+.0f} MB"
        is_linear = more_cpu <= 10 * (cpu + CPU_NOISE_S) and more_memory <= 10 * (memory + MEMORY_NOISE_MB)
        yield f"{size:,} then {size * 10:,} {unit}, over a run with 1", figure, "linear", is_linear


async def _medians_by_size(measure, sizes, rounds):
    """The sizes take turns, since a start's CPU varies from run to run by as much as 500 rooms add."""
    runs = {size: [] for size in sizes}
    for size in sizes * rounds:
        runs[size].append(await measure(size))
    return [[median(figures) for figures in zip(*runs[size], strict=True)] for size in sizes]


async def long_history(recording):
    async with _running(recording) as stage:
        (seat,), requests = stage.seats, stage.band.faults.requests
        _fill(stage, seat, 10_000)
        pages = []
        for is_receipt_lost in (False, False, True):
            requests.clear()
            if is_receipt_lost:
                stage.band.faults.lose_response("POST", "/messages$")
            await stage.turn(seat)
            pages.append(sum(request.path.endswith("/context") for request in requests))
        assert _replies(seat) == len(pages)
        what = "Pages read of a 10,000-row room: first turn, next turn, a lost receipt"
        is_read_once = pages[0] >= 100 and pages[1] == 0 and 1 <= pages[2] <= 3
        yield what, ", ".join(map(str, pages)), "read once", is_read_once


async def soak(recording):
    # Idle checks would keep a few pooled connections open, and their number would hide a leaked one.
    keys = {"band_keys": {"idle_check_s": 86_400}, "history_days": SOAK_HISTORY_S / 86_400}
    async with _running(recording, rooms_each=20, **keys) as stage:

        async def run(turns):
            async def keep_talking(seat):
                for _ in range(turns // len(stage.seats)):
                    await stage.turn(seat)

            await asyncio.gather(*map(keep_talking, stage.seats))
            await asyncio.sleep(KEEP_ALIVE_S * 1.25)  # until the idle connections to Band are closed
            state = sum(path.stat().st_size for path in stage.daemon.state_dir.glob("*.sqlite3*")) / 1e6
            assert _history_entries(stage.daemon), "the soak must measure a file that has a history in it"
            return megabytes(stage.process), await _count_tasks(stage.daemon), stage.process.num_fds(), state

        early, late = await run(5_000), await run(5_000)
        for name, before, after in zip(
            ("memory, MB", "tasks", "file descriptors", "state, MB"), early, late, strict=True
        ):
            is_flat = after <= before * 1.05 + 1
            yield f"After 5,000 and 10,000 turns: {name}", f"{before:.3g}, {after:.3g}", "flat", is_flat


async def oversized(recording):
    loads = (
        ("A 50 MB tool output", ["needs approval"], "tool_result", "more characters"),
        ("A 500 KB message", ["word " * 100_000], "error", "the limit is 200,000"),
        ("A flood of 3,000 messages", ["hello"] * 3000, "error", "queue here is full"),
    )
    for name, texts, type, words in loads:
        async with _running(recording, rooms_each=2) as stage, asyncio.timeout(300):
            busy, other = stage.seats
            await stage.turn(other)
            stage.process.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP_MB * 10**6,) * 2)
            stage.replay.output = "x" * 50 * 10**6
            started_at, waits = time.monotonic(), []
            rows = [stage.say(busy, text) for text in texts]
            while not waits or any(stage.band.status(row, busy[0]) not in ("processed", "failed") for row in rows):
                asked_at = time.monotonic()
                await stage.turn(other)
                waits.append(time.monotonic() - asked_at)
            took_s = time.monotonic() - started_at
            refused = sum(stage.band.status(row, busy[0]) == "failed" for row in rows)
            answered = _replies(busy)
            if failures := [text for text in _errors(busy) if words not in text]:
                raise NoReply(failures[0])
            is_told = any(row.type == type and words in row.text for row in busy[1].rows)
            figure = (
                f"{answered} answered and {refused} refused in {took_s:.1f} s; "
                f"another room's slowest turn {max(waits):.1f} s; peak {stage.peak_megabytes():.0f} MB"
            )
            is_handled = is_told and answered + refused == len(rows) and bool(refused) == (type == "error")
            yield name, figure, "under 60 s, and 5 s", is_handled and max(waits) < 5 and took_s < 60


async def webhook_flood(recording):
    def add_webhook(stage, folder):
        (folder / "secret").touch(mode=0o600)
        (folder / "secret").write_text(WEBHOOK_SECRET)
        hook = {"room": "Room 0", "secret_file": folder / "secret", "prompt": "hello"}
        stage.daemon.config["webhooks"] = {"listen": free_address()}
        stage.daemon.config["agents"]["agent0"]["webhooks"] = {"ci": hook}

    async def turn_times(stage):
        times, until = [], time.monotonic() + FLOOD_S
        while (asked_at := time.monotonic()) < until:
            await stage.turn(stage.seats[1])
            times.append(time.monotonic() - asked_at)
        return median(times), max(times)

    async with _running(recording, rooms_each=2, configure=add_webhook) as stage:
        await stage.turn(stage.seats[1])
        calm, calm_slowest = await turn_times(stage)
        address, tokens = stage.daemon.config["webhooks"]["listen"], [WEBHOOK_SECRET, "wrong"] * (FLOOD_SENDERS // 2)
        command = (sys.executable, Path(__file__).with_name("senders.py"), address, str(FLOOD_S), *tokens)
        senders = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        usual, slowest = await turn_times(stage)
        answers = json.loads((await senders.communicate())[0])
        await stage.has_replied(stage.seats[0], times=answers.get("202", 0))
        counts = ", ".join(f"{count:,} of {status}" for status, count in answers.items())
        figure = (
            f"another room's median turn {calm * 1000:.0f} then {usual * 1000:.0f} ms, "
            f"slowest {calm_slowest * 1000:.0f} then {slowest * 1000:.0f} ms; answers: {counts}"
        )
        is_flood = answers.keys() == {"202", "401", "429"}
        is_met = is_flood and usual < calm + 0.1 and slowest < 1
        yield f"{FLOOD_SENDERS} webhook senders at once", figure, "adds under 100 ms; slowest under 1 s", is_met


def _replies(seat):
    return sum(row.text == REPLY for row in seat[1].rows)


def _errors(seat):
    return [row.text for row in seat[1].rows if row.type == "error"]


def _fill(stage, seat, rows):
    for number in range(rows):
        stage.band.add_event(seat[1], seat[0], "thought", f"Row {number} of a long history.")


def _history_entries(daemon):
    (path,) = daemon.state_dir.glob("*.sqlite3")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
        return db.execute("SELECT count(*) FROM history").fetchone()[0]


async def _count_tasks(daemon):
    statuses = await asyncio.to_thread(read_statuses, daemon.state_dir)
    return statuses[0].tasks
