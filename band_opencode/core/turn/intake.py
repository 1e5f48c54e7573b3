"""What Band sends to a room: each message is an answer, a command, work, or refused."""

from dataclasses import replace

from band_opencode.core import commands
from band_opencode.core.asks import approvals
from band_opencode.core.effects import Forget, Remember
from band_opencode.core.events import Control
from band_opencode.core.model.chat import Message
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import Request
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome
from band_opencode.core.turn import lifecycle, queue

MAX_REQUEST_CHARS = 200_000


def receive(room: Room, message: Message) -> None:
    if message.id in room.agent.seen:
        return
    room.effects.append(Remember(message.id))
    # Only the roster knows a sender's handle.
    sender = next((person for person in room.roster if person.id == message.sender.id), message.sender)
    request = Request.from_message(replace(message, sender=sender))
    # People also put the mention after a command or an answer.
    bare = replace(request, text=request.text.rstrip().removesuffix(f"@[[{room.agent.identity.person.id}]]"))

    if not room.may_prompt(sender) and not room.is_approver(sender):
        _turn_away(room, request)
    elif len(request.text) > MAX_REQUEST_CHARS:
        size = f"{len(request.text):,} characters, and the limit is {MAX_REQUEST_CHARS:,}"
        room.refuse(request, Problem(f"That message has {size}. Put the text in a file in the project instead."))
    elif commands.take(room, bare) or approvals.take(room, bare):
        pass
    elif room.may_prompt(sender):
        queue.enqueue(room, request)
    else:
        _turn_away(room, request)


def _turn_away(room: Room, request: Request) -> None:
    sender = request.requester
    room.audit(sender, "prompt", "refused", "allowed_senders")
    who = sender.label if sender.is_agent else "you"  # an agent is not mentioned, or it would answer
    room.notify(f"I don't take requests from {who} here. My owner can change that with `allowed_senders`.", sender)
    room.settle(request)


def obey(room: Room, control: Control) -> None:
    state = room.state
    if control.mode == "play":
        state.is_stopped = False
    elif control.mode == "stop":
        lifecycle.hold(room)
    elif turn := state.turn:
        lifecycle.decide(room, turn, Outcome.CANCELLED)
    if control.mode == "removed":
        # They stay outstanding on Band, which serves them again if the agent is added back.
        room.effects.extend(Forget(request.id) for request in state.queue)
        state.queue, state.is_stopped = [], False
