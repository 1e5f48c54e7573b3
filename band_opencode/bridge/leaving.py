"""An agent that a reload removes or restarts leaves nothing running in OpenCode that nobody would watch."""

import asyncio
import time
from collections.abc import Iterable

import structlog

from band_opencode.bridge.services import Services
from band_opencode.core.model.problems import Problem
from band_opencode.core.room import Room
from band_opencode.core.state import Phase
from band_opencode.opencode.protocol import RoomContext, RoomRuntime, RuntimeFactory

log = structlog.get_logger()

ABORT_TIMEOUT_S = 10


class OpenRuntimes:
    """Each room's newest runtime. They belong to the process, and would outlive the agent."""

    def __init__(self, factory: RuntimeFactory) -> None:
        self._factory = factory
        self._by_room: dict[str, RoomRuntime] = {}

    def open(self, context: RoomContext) -> RoomRuntime:
        runtime = self._by_room[context.room_id] = self._factory(context)
        return runtime

    async def close(self, abandoned: Iterable[Room]) -> list[str]:
        """Stops the prompts of the `abandoned` rooms. Returns a warning for each that may still be running."""
        warnings = await asyncio.gather(*map(self._abort, abandoned))
        for runtime in self._by_room.values():
            runtime.release()
            runtime.watch(None)
        return list(filter(None, warnings))

    async def _abort(self, room: Room) -> str | None:
        turn, runtime = room.state.turn, self._by_room.get(room.id)
        if not (turn and turn.session and runtime) or turn.is_delivering:
            return None
        try:
            await asyncio.wait_for(runtime.abort(turn.session), ABORT_TIMEOUT_S)
        except (Problem, TimeoutError) as error:
            log.error("could not stop a turn", room=room.id, session=turn.session.id, cause=error)
            return f"Could not stop the turn in {room.state.title or room.id}. Stop {turn.session.id} in OpenCode."
        return None


def cannot_be_taken_over(room: Room) -> bool:
    """A successor can take over a turn on a server, but not a process that ends with the agent and cannot run again."""
    turn = room.state.turn
    if turn and turn.is_delivering:
        return turn.phase is Phase.SHIP_COMMAND
    return bool(turn and turn.sent_under and turn.sent_under.runtime != "serve")


def say_goodbye(room: Room, services: Services) -> None:
    """For a room with a turn. Its queue stays as it is, for the day that the agent is back."""
    assert room.state.turn
    room.effects = []
    text = "My operator is taking me out of service. I will finish this turn, and the rest waits until I am back."
    room.notify(text, room.listener_for(room.state.turn.request))
    services.journal.commit(room.id, room.state, list(room.state.queue), room.effects, time.time())
    services.outbox.wake(room.id)
