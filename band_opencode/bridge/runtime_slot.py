"""A room's runtime: opened on first use, and replaced when the room's policy has changed."""

from collections.abc import Callable
from contextlib import suppress

from band_opencode.bridge.services import Services
from band_opencode.core.effects import Call, Prepare, TurnJob
from band_opencode.core.events import Event
from band_opencode.core.jobs import Job
from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.core.room import Room
from band_opencode.opencode.protocol import RoomContext, RoomRuntime


class RuntimeSlot:
    def __init__(self, room: Room, services: Services, tell: Callable[[Event], object]) -> None:
        self._room = room
        self._services = services
        self._tell = tell
        self._runtime: RoomRuntime | None = None
        self._opened_with: Policy | None = None

    def for_work(self, work: Call | Job) -> RoomRuntime:
        return self._open(may_replace=self._has_it_alone(work))

    def idle(self) -> None:
        """The room has nothing for OpenCode to do, but someone else may prompt its session."""
        state = self._room.state
        session = state.task.session if state.task.has_its_folder and not state.is_removed else None
        if session:
            with suppress(Problem):  # the next turn reports it
                self._open(may_replace=True)
        if self._runtime:
            self._runtime.release()
            self._runtime.watch(session)

    def _open(self, may_replace: bool) -> RoomRuntime:
        room, services, policy = self._room, self._services, self._policy()
        if self._runtime is None or (may_replace and self._opened_with != policy):
            if self._runtime:
                self._runtime.release()
                self._runtime.watch(None)
            agent_name = services.agent.identity.person.name
            title = f"{room.policy.session_title_prefix}: {agent_name} / {room.state.title or room.id}"
            self._runtime = services.runtime(
                RoomContext(room.id, title, policy, services.tools, self._tell, lambda: room.worktree, self._idle_since)
            )
            self._opened_with = policy
        return self._runtime

    def _idle_since(self) -> float:
        last_turn = self._room.state.last_turn
        return last_turn.ended_at if last_turn else 0

    def _policy(self) -> Policy:
        """A prompt that may be running stays with its OpenCode, across a restart too. Another would run it again."""
        policy, turn = self._room.policy, self._room.state.turn
        if turn and turn.sent_under and turn.has_a_prompt_out:
            return policy if policy.runs_on == turn.sent_under.runtime else policy.running_on(turn.sent_under.runtime)
        return policy

    def _has_it_alone(self, work: Call | Job) -> bool:
        """A prompt or a job that is under way ends on the runtime where it began."""
        turn = self._room.state.turn
        if isinstance(work, Job):
            return turn is None
        is_new_step = isinstance(work, Prepare | TurnJob) and turn is not None and not turn.has_a_prompt_out
        return is_new_step and self._room.in_flight.running_command is None
