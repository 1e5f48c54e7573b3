"""The ways in which a job reaches an agent. A run picks one at random for each job.

An origin returns once the request is accepted, because the verdict expects a room's jobs to run in that order.
"""

from collections.abc import Awaitable, Callable

from benchmarks.chaos.stage import Stage
from benchmarks.chaos.verdict import Lane

Origin = Callable[[Stage, Lane, str], Awaitable[None]]


async def mention(stage: Stage, lane: Lane, text: str) -> None:
    stage.band.say(lane.room, stage.owner, text, [lane.agent])


ORIGINS: tuple[Origin, ...] = (mention,)
