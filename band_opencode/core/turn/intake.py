"""What Band sends to a room: each message is an answer, a command, work, or refused."""

from dataclasses import replace

from band_opencode.core import commands
from band_opencode.core.asks import approvals
from band_opencode.core.effects import Forget, Remember
from band_opencode.core.events import Control
from band_opencode.core.model.chat import Message
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.posts import Settle
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome
from band_opencode.core.turn import outcomes, queue

MAX_REQUEST_CHARS = 200_000


def receive(room: Room, message: Message) -> None:
    if message.id in room.agent.seen:
        return
    room.effects.append(Remember(message.id))
    # Only the roster knows a sender's handle.
    sender = next((person for person in room.roster if person.id == message.sender.id), message.sender)
    message = replace(message, sender=sender)
    # People also put the mention after a command or an answer.
    bare = replace(message, text=message.text.rstrip().removesuffix(f"@[[{room.agent.identity.person.id}]]"))

    if not room.may_prompt(sender) and not room.is_approver(sender):
        _turn_away(room, message)
    elif len(message.text) > MAX_REQUEST_CHARS:
        size = f"{len(message.text):,} characters, and the limit is {MAX_REQUEST_CHARS:,}"
        room.refuse(message, Problem(f"That message has {size}. Put the text in a file in the project instead."))
    elif commands.take(room, bare) or approvals.take(room, bare):
        pass
    elif room.may_prompt(sender):
        queue.enqueue(room, message)
    else:
        _turn_away(room, message)


def _turn_away(room: Room, message: Message) -> None:
    room.audit(message.sender, "prompt", "refused", "allowed_senders")
    who = message.sender.label if message.sender.is_agent else "you"  # an agent is not mentioned, or it would answer
    text = f"I don't take requests from {who} here. My owner can change that with `allowed_senders`."
    room.notify(text, message.sender)
    room.post([Settle(message.id)])


def obey(room: Room, control: Control) -> None:
    state = room.state
    if control.mode == "play":
        state.is_stopped = False
    elif control.mode == "stop":
        outcomes.hold(room)
    elif turn := state.turn:
        outcomes.decide(room, turn, Outcome.CANCELLED)
    if control.mode == "removed":
        # They stay outstanding on Band, which serves them again if the agent is added back.
        room.effects.extend(Forget(message.id) for message in state.queue)
        state.queue, state.is_stopped = [], False
