"""Pull requests under faults, on the real Gitea. Exits 1 unless nothing was lost or doubled.

Each round has one fault. It starts a job, and takes every earlier job one step on, so each fault meets each step.
"""

import asyncio
import re
import shutil
import sys
import tempfile
import time
from base64 import b64decode
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.band.records import Room
from band_opencode.standins.daemon import DaemonProcess
from band_opencode.standins.hosting import Host
from band_opencode.standins.model import Say, ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer
from tests.support.forges.gitea import GiteaServer, GiteaSite
from tests.support.forges.site import AGENT, LABEL, WRITER, ShownPullRequest, eventually
from tests.support.remote import ISOLATED
from tests.support.world import bash, git

PATIENCE_S = 45
OUTAGE_S = 2.5  # over two polls, since the bridge overlooks a single miss
POSTS = r"/(pulls|comments)$"
# The steps of a life, and what each must lead to exactly once.
STEPS = {
    "open": ("open prompt", "pull request", "opened notice"),
    "fix": ("fix prompt", "fix change"),
    "review": ("review prompt", "review change", "reply"),
    "green": ("green notice",),
    "merge": ("merged notice",),
}
THINGS = [thing for things in STEPS.values() for thing in things]
NOTICES = {
    "opened notice": r"Its pull request is \S+/{}\b",
    "update": r"I updated its pull request: \S+/{}\b",
    "green notice": "CI is green on pull request {}:",
    "merged notice": "Pull request {} is merged",
}


def findings(seen: Counter[str]) -> list[tuple[str, str]]:
    """What is wrong with one job, given how often each thing was seen."""
    return [("doubled" if seen[thing] else "lost", thing) for thing in THINGS if seen[thing] != 1]


@dataclass
class Job:
    name: str
    room: Room
    markers: dict[str, str] = field(default_factory=dict)  # of the model's scripts, by step
    pull: ShownPullRequest | None = None
    is_stuck: bool = False

    @property
    def said(self) -> str:
        return "\n".join(row.text for row in self.room.rows if row.type == "text")

    def notices(self) -> Counter[str]:
        number = self.pull.number if self.pull else 0
        return Counter({name: len(re.findall(text.format(number), self.said)) for name, text in NOTICES.items()})


class Lives:
    def __init__(self, folder: Path) -> None:
        self._folder, self.jobs = folder, list[Job]()
        self.due: list[tuple[Job, str]] = []  # this round's steps

    async def start(self, stack: AsyncExitStack) -> None:
        enter, folder = stack.enter_async_context, self._folder
        (folder / "gitea").mkdir()
        self._site = site = await enter(GiteaSite(folder, await enter(GiteaServer(folder / "gitea"))))
        self.faults, self.port = site.faults, await enter(Host(site.faults))  # a port that can be closed
        self.band, self._model = await enter(BandStandIn()), await enter(ScriptedModel())
        opencode = await enter(OpenCodeServer(folder / "home", self._model.base_url))
        self._owner = self.band.add_user("Olive")
        self._agent = self.band.add_agent("coder", self._owner)
        self._issue_room = self.band.add_room(self._owner, self._agent)
        git(folder, "clone", "-q", site.remote, "project")
        (token_file := folder / "forge.token").write_text(site.token)
        forge = {"token_file": token_file, "kind": "gitea", "url": self.port.url, "poll_s": 1}
        forge |= {"label": LABEL, "room": self._issue_room.id}
        config = {
            "band": {"rest_url": self.band.rest_url, "ws_url": self.band.ws_url},
            "opencode": {"base_url": opencode.url},
            "defaults": ISOLATED | {"confine": False, "directory": folder / "project"},
            "agents": {"coder": {"api_key": self._agent.api_key, "forge": forge}},
        }
        self.daemon = await enter(DaemonProcess(folder / "bridge", config, opencode.environment))
        await self.until_polled(1)

    def add_job(self) -> None:
        """Every other one is an issue. The rest are a `/task`, each in a room of its own."""
        room = self._issue_room if len(self.jobs) % 2 else self.band.add_room(self._owner, self._agent)
        self.jobs.append(job := Job(f"job{len(self.jobs) + 1}", room))
        for step in ("open", "fix", "review"):
            job.markers[step] = self._model.script(bash(f"echo {step} >> {job.name}"), Say(f"Did the {step}."))

    @property
    def posts_due(self) -> int:
        return sum(step in ("open", "review") for _, step in self.due)

    async def take_steps(self) -> None:
        """As the people and the CI, whom no fault reaches."""
        site = self._site
        for job, step in self.due:
            if step == "open" and job.room is self._issue_room:
                await site.label(await site.open_issue(WRITER, job.name, job.markers[step]))
            elif step == "open":
                self.band.say(job.room, self._owner, f"/task {job.name} {job.markers[step]}", [self._agent])
            elif step == "fix":
                await site.set_check(site.tip(job.pull.branch), "test", "failed", job.markers[step])
            elif step == "review":
                await site.review(job.pull.number, WRITER, job.markers[step])
            elif step == "green":
                await site.set_check(site.tip(job.pull.branch), "test", "passed")
            else:
                await site.merge(job.pull.number)

    async def until_settled(self) -> None:
        """It goes by the rooms where it can, since asking Gitea all the time would slow the run."""
        deadline = time.monotonic() + PATIENCE_S
        for job, step in self.due:
            while not (is_done := await self._is_done(job, step)) and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(0.2)
            job.is_stuck = not is_done

    async def _is_done(self, job: Job, step: str) -> bool:
        if step == "open":
            known = sum(other.room is job.room and other.pull is not None for other in self.jobs)
            if job.said.count("Its pull request is") > known:
                job.pull = next(iter(await self._pulls_of(job)), None)
            return bool(job.notices()["opened notice"])
        if step == "review":
            return job.notices()["update"] >= 2 and await self._replies_to(job) > 0
        return job.notices()[{"fix": "update", "green": "green notice", "merge": "merged notice"}[step]] > 0

    async def until_polled(self, times: int) -> None:
        since = time.monotonic()

        async def polls() -> int:
            return sum(each.at > since and each.path.endswith("/issues") for each in self.faults.requests)

        await eventually(polls, lambda count: count >= times)

    async def seen_of(self, job: Job) -> Counter[str]:
        seen = Counter({f"{step} prompt": self._prompts_with(marker) for step, marker in job.markers.items()})
        if pulls := await self._pulls_of(job):
            job.pull = job.pull or pulls[0]
            seen["pull request"], seen["reply"] = len(pulls), await self._replies_to(job)
            head = (await self._site.call(WRITER, "GET", f"/pulls/{job.pull.number}"))["head"]["sha"]
            written = await self._site.call(WRITER, "GET", f"/contents/{job.name}", ref=head)
            seen.update(f"{step} change" for step in b64decode(written["content"]).decode().split())
        return seen + job.notices()

    async def _pulls_of(self, job: Job) -> list[ShownPullRequest]:
        return [pull for pull in await self._site.pull_requests() if job.name in pull.branch]

    async def _replies_to(self, job: Job) -> int:
        return sum(author == AGENT for author, _ in await self._site.comments(job.pull.number))

    def _prompts_with(self, marker: str) -> int:
        """Each request repeats its session's earlier prompts, so only a session's last one is read."""
        last = {request.session_id: request.messages for request in self._model.requests}
        return sum(each["role"] == "user" and marker in str(each["content"]) for each in chain(*last.values()))


async def close_the_port(run: Lives) -> None:
    await run.port.stop()
    await run.take_steps()
    await asyncio.sleep(OUTAGE_S)
    await run.port.start()


async def _refuse(run: Lives, status: int, retry_after: int | None = None) -> None:
    """Every request for a while, and then the next pull request and the next reply."""
    run.faults.fail("*", "", status, times=None, retry_after=retry_after)
    await run.take_steps()
    await asyncio.sleep(OUTAGE_S)
    run.faults.heal()
    for path in ("/pulls$", "/comments$"):
        run.faults.fail("POST", path, status, retry_after=retry_after)


async def answer_503(run: Lives) -> None:
    await _refuse(run, 503)


async def limit_the_rate(run: Lives) -> None:
    await _refuse(run, 429, retry_after=2)


async def refuse_the_token(run: Lives) -> None:
    await _refuse(run, 401)


async def lose_answers(run: Lives) -> None:
    """To every post, and to every edit of a pull request."""
    for method in ("POST", "PATCH"):
        run.faults.lose_response(method, "", times=None)
    await run.take_steps()


async def kill_bridge_at_each_post(run: Lives) -> None:
    """Gitea has carried the post out, and its answer is held."""
    hold = run.faults.hold("POST", POSTS, after=True)
    await run.take_steps()
    with suppress(TimeoutError):  # a post that never comes counts as lost
        for _ in range(run.posts_due):
            await run.band.until(lambda hold=hold: hold.waiting, PATIENCE_S)
            await run.daemon.kill()
            hold.release()
            hold = run.faults.hold("POST", POSTS, after=True)
            await run.daemon.start()
    hold.release()


async def keep_bridge_down(run: Lives) -> None:
    await run.daemon.kill()
    await run.take_steps()
    await run.daemon.start()


# The last three each get one round, which has all five steps. The others get two rounds, which share them.
FAULTS = (
    close_the_port,
    answer_503,
    limit_the_rate,
    refuse_the_token,
    lose_answers,
    kill_bridge_at_each_post,
    keep_bridge_down,
)


async def run_all(folder: Path, show: Callable[[str], None]) -> Counter[str]:
    counts, run = Counter[str](), Lives(folder)
    async with AsyncExitStack() as stack:
        await run.start(stack)
        for turn in range(len(FAULTS) + len(STEPS) - 1):
            if turn < len(FAULTS):
                run.add_job()
            step_by_age = dict(enumerate(STEPS))
            steps = [(job, step_by_age.get(turn - began)) for began, job in enumerate(run.jobs)]
            run.due = [(job, step) for job, step in steps if step and not job.is_stuck]
            fault = FAULTS[turn % len(FAULTS)]
            await fault(run)
            await run.until_settled()
            run.faults.heal()
            show(f"{fault.__name__}: " + ", ".join(f"{j.name} {step}{' (stuck)' * j.is_stuck}" for j, step in run.due))
        await run.until_polled(3)  # for anything that would come a second time
        for job in run.jobs:
            for kind, thing in findings(await run.seen_of(job)):
                counts[kind] += 1
                show(f"{job.name}: {thing} {kind}")
        (folder / "bridge.log").write_text("\n".join(run.daemon.lines))
        (folder / "rooms.log").write_text("\n".join(row.text for room in run.band.rooms.values() for row in room.rows))
    return counts


def main() -> int:
    folder, started_at = Path(tempfile.mkdtemp(prefix="chaos-")).resolve(), time.monotonic()
    counts = asyncio.run(run_all(folder, lambda line: print(line, flush=True)))
    print(f"\n{len(FAULTS)} pull requests, {len(FAULTS) * len(THINGS)} things, {time.monotonic() - started_at:.0f} s")
    print(f"lost {counts['lost']}  doubled {counts['doubled']}")
    if counts["lost"] or counts["doubled"]:
        print(f"The logs, Gitea's data and the state file are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
