"""What comes of a room's posts to the forge: its answer, its trouble, or its leaving the config."""

from band_opencode.core.effects import PullRequestChanged
from band_opencode.core.events import ForgeTrouble, PostedToForge
from band_opencode.core.forge import outbox
from band_opencode.core.model.following import Publication
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.state import Phase
from band_opencode.core.turn import delivery

TROUBLE = "forge"  # in `RoomState.told`


def posted(room: Room, event: PostedToForge) -> None:
    post, state = event.post, room.state
    if post not in state.forge_outbox:
        return
    state.forge_outbox.remove(post)
    if not isinstance(post, Publication):
        if event.refusal:
            room.notify(
                f"I could not post my answer on pull request {post.number}. {event.refusal}", room.human_in_charge()
            )
        return
    if event.pull:
        news = outbox.note_published(room, post, event.pull)
    else:
        news = f"I could not open or update its pull request. {event.refusal} `/ship` tries again."
        room.effects.append(PullRequestChanged(post.branch, None, "not opened"))
    outbox.complete_the_answer(room, post)
    if (turn := state.turn) and turn.phase is Phase.PULL_REQUEST and turn.request.id == post.request_id:
        delivery.end_with_the_pull_request(room, turn, news, has_failed=event.pull is None)
    else:
        room.notify(f"{code(post.branch)} was pushed earlier. {news}", room.listener(post.asked_by))


def note_trouble(room: Room, trouble: ForgeTrouble) -> None:
    state = room.state
    if trouble.text is None:
        if TROUBLE in state.told:
            state.told.remove(TROUBLE)
            room.notify("The forge works again.", None)
        return
    room.alert(TROUBLE, f"{trouble.text} Pull requests and issues wait meanwhile.", room.human_in_charge())
    if (turn := state.turn) and turn.phase is Phase.PULL_REQUEST:  # the room's other work need not wait too
        delivery.end_with_the_pull_request(room, turn, "Its pull request waits for the forge.")


def give_up_without_a_forge(room: Room) -> None:
    if room.agent.has_forge:
        return
    for post in list(room.state.forge_outbox):
        posted(room, PostedToForge(post, refusal="The config no longer has a forge."))
