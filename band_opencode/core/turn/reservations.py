"""A prompt's id goes to disk while Band answers the claim, so that sending need not wait for the disk.

The price is that a power cut can lose the record of the sending. So after a restart a reserved prompt counts as one
that may have been sent. If OpenCode has not run it, it is sent under that id like any lost prompt, unless the turn has
to be prepared afresh.
"""

from band_opencode.core import effects as fx
from band_opencode.core.room import Room
from band_opencode.core.state import AppliedPolicy, Phase, Reservation, Turn
from band_opencode.core.turn import lifecycle


def reserve(room: Room, turn: Turn, prompt_id: str) -> fx.Flush | None:
    if turn.phase is not Phase.PREPARING or turn.prompt.reservation:
        return None
    turn.prompt.reservation = room.in_flight.reservation = Reservation(prompt_id, AppliedPolicy.of(room.policy))
    return fx.Flush(turn.number)


def use(room: Room, turn: Turn, prompt_id: str) -> bool:
    """The prompt is being sent. True if the disk already has all that a restart needs to know about that."""
    reservation, turn.prompt.reservation = turn.prompt.reservation, None
    was_flushed = reservation == room.in_flight.reservation  # an earlier process may have died before its flush
    return was_flushed and reservation == Reservation(prompt_id, AppliedPolicy.of(room.policy)) and not turn.steers


def needs_preparing_afresh(room: Room, turn: Turn) -> bool:
    """For a recovered prompt that has not run."""
    return turn.sent_under != AppliedPolicy.of(room.policy) or lifecycle.has_an_older_request(room, turn)


def recover(room: Room) -> None:
    """It runs before any other rule, since those take a turn that is PREPARING for one that has sent nothing."""
    turn, session = room.state.turn, room.state.session
    if turn is None or session is None or turn.phase is not Phase.PREPARING:
        return
    reservation = turn.prompt.reservation
    if reservation and reservation != room.in_flight.reservation:  # an earlier process made it
        lifecycle.send_prompt(room, turn, session, reservation.prompt_id)
        turn.sent_under = reservation.policy
