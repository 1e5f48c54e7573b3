"""How much narration an agent may post. Band limits a room's rows, and has throttled agents at a request a second."""

from collections.abc import Hashable
from dataclasses import dataclass, field

WINDOW_S = 60
ROWS_FOR_THE_AGENT = 60  # in any window
ROWS_FOR_A_TURN = 40  # in any window, so that one turn leaves some for the others
FIRST_ROWS_OF_A_TURN = 10  # a short turn is shown whole, however busy the agent is


@dataclass(slots=True)
class Pace:
    """Shared by all of an agent's rooms."""

    _recent: list[tuple[float, Hashable]] = field(default_factory=list)  # for each row, its time and its turn

    def take(self, rows: int, turn: Hashable, shown_so_far: int, now: float) -> bool:
        """Count these rows, if they may be posted now."""
        recent = self._recent = [(at, owner) for at, owner in self._recent if abs(now - at) < WINDOW_S]
        of_this_turn = sum(owner == turn for _, owner in recent)
        has_space = len(recent) + rows <= ROWS_FOR_THE_AGENT and of_this_turn + rows <= ROWS_FOR_A_TURN
        if not has_space and shown_so_far + rows > FIRST_ROWS_OF_A_TURN:
            return False
        self._recent = [*recent, *[(now, turn)] * rows][-ROWS_FOR_THE_AGENT:]
        return True
