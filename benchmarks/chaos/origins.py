"""The ways in which a job reaches an agent. A run takes them in turn, in an order that its seed picks.

An origin returns once the request is accepted, because the verdict expects a room's jobs to run in that order. What was
acknowledged is sent again only after every job has its outcome, since an earlier repeat could hide a loss.
"""

import asyncio
import hmac
import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256

import httpx

from benchmarks.chaos.stage import WEBHOOK_SECRET, Stage
from benchmarks.chaos.verdict import Lane

RETRY_EVERY_S = 0.3

Origin = Callable[[Stage, Lane, str], Awaitable[None]]


async def mention(stage: Stage, lane: Lane, text: str) -> None:
    stage.band.say(lane.room, stage.owner, text, [lane.agent])


async def schedule(stage: Stage, lane: Lane, text: str) -> None:
    """It takes its place in line only when it falls due, so the lane's next job waits for it to start."""
    lane.scheduled = _note_unattended(lane)
    await mention(stage, lane, f"/schedule in 2s {text}")


async def send(stage: Stage, lane: Lane, text: str) -> None:
    await _submit(stage, partial(_run_send, stage, lane, _note_unattended(lane), text))


async def webhook(stage: Stage, lane: Lane, text: str) -> None:
    await _submit(stage, partial(_deliver, stage, lane, _note_unattended(lane), text))


ORIGINS: tuple[Origin, ...] = (mention, mention, mention, schedule, send, webhook)


def _note_unattended(lane: Lane) -> str:
    newest = next(reversed(lane.jobs))
    lane.unattended.add(newest)
    return newest


async def _submit(stage: Stage, attempt: Callable[[], Awaitable[bool]]) -> None:
    async def until_acknowledged() -> None:
        while True:
            if await attempt():
                return
            await asyncio.sleep(RETRY_EVERY_S)

    await until_acknowledged()
    stage.repeats.append(until_acknowledged)


async def _run_send(stage: Stage, lane: Lane, key: str, text: str) -> bool:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "band_opencode", "send", "--config", stage.daemon.config_path),
        *("--room", lane.room.id, "--id", key, text),
        env=stage.daemon.environment,
        stderr=asyncio.subprocess.DEVNULL,
    )
    try:
        return await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()


async def _deliver(stage: Stage, lane: Lane, key: str, text: str) -> bool:
    body = json.dumps({"job": text}).encode()
    signature = hmac.new(WEBHOOK_SECRET.encode(), body, sha256).hexdigest()
    headers = {"X-GitHub-Delivery": key, "X-Hub-Signature-256": f"sha256={signature}"}
    url = f"http://{stage.config['webhooks']['listen']}/hooks/{lane.agent.name}/{lane.log.stem}"
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=10) as client:
            return (await client.post(url, content=body, headers=headers)).is_success
    except httpx.TransportError:
        return False
