"""What a room has to post on the forge. It is stored first, and waits there for as long as the forge is away."""

from dataclasses import replace

from band_opencode.core.effects import PullRequestChanged, WakeForgeOutbox
from band_opencode.core.forge import wording
from band_opencode.core.model.following import FollowedPullRequest, ForgePost, Publication, Reply
from band_opencode.core.model.forge import PullRequest
from band_opencode.core.model.requests import BandMessage, FromForge, Request
from band_opencode.core.model.shipping import Shipment
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, Task, Turn
from band_opencode.core.turn import describing

MAX_POSTS = 500  # at that many, nothing more is pushed
MAX_REPLY_CHARS = 30_000
MAX_FINISHED_KEPT = 10  # of a task's pull requests

_INSTEAD_OF_AN_ANSWER = {
    Outcome.FAILED: "I could not finish this. The Band room has the cause.",
    Outcome.CANCELLED: "My work on this was stopped.",
}


def publish(room: Room, turn: Turn, shipment: Shipment) -> None:
    task, request = room.state.task, turn.request
    assert task.worktree
    title, summary = describing.title_and_summary(room, turn)
    pull = task.pull_request
    is_first = pull is None or pull.is_finished
    command = describing.fitted(room, room.policy.check_command or "")
    check = f"{code(command, 300)} passed on {shipment.commit}." if turn.account.check == "passed" else "Not checked."
    parts = [
        "" if is_first else f"**{title}**",
        summary,
        f"{check} Requested by {describing.asker(room, turn)}.",
        f"Closes #{task.issue.number}" if is_first and task.issue else "",
    ]
    publication = Publication(
        request_id=request.id,
        remote=shipment.remote_address,
        task=task.number,
        branch=task.worktree.branch,
        base=(shipment.remote, shipment.base.removeprefix(f"{shipment.remote}/")),
        commit=shipment.commit,
        change_id=shipment.change_id,
        asked_by=request.requester,
        title=title,
        is_new_title=bool(request.shipping.title),
        text="\n\n".join(filter(None, parts)),
        instead_of_a_new_one=tuple(
            each.number
            for each in task.pull_requests
            if each.change_id == shipment.change_id or (each is pull and request.is_follow_up)
        ),
    )
    if pull and not request.is_follow_up:
        pull.rounds = 0
    _add(room, publication)


def waiting_for(room: Room, task: Task) -> list[Publication]:
    return [post for post in room.state.forge_outbox if isinstance(post, Publication) and post.task == task.number]


def is_waiting(room: Room, task: Task) -> bool:
    return bool(waiting_for(room, task))


def closed_with_the_same_change(room: Room, shipment: Shipment) -> FollowedPullRequest | None:
    """A job's runs may each have a task of their own."""
    state, task = room.state, room.state.task
    if (current := task.pull_request) and not current.is_finished:
        return None
    is_a_job = task.origin != BandMessage.label
    related = (each for each in state.tasks if each is task or (is_a_job and each.origin == task.origin))
    pulls = (pull for each in related for pull in each.pull_requests)
    return next((pull for pull in pulls if pull.state == "closed" and pull.change_id == shipment.change_id), None)


def has_this_push(pull: PullRequest, post: Publication) -> bool:
    return pull.commit == post.commit or wording.mark(post.commit) in pull.body


def note_published(room: Room, post: Publication, pull: PullRequest) -> str:
    """Gives what to tell the room."""
    if (task := room.state.find_task(post.task)) is None:
        return f"Its pull request is {pull.url}"
    followed = next((each for each in task.pull_requests if each.number == pull.number), None)
    news = "I updated its pull request:" if followed else "Its pull request is"
    if followed is None:
        followed = FollowedPullRequest(
            remote=post.remote,
            number=pull.number,
            url=pull.url,
            branch=post.branch,
            base=post.base,
            commit="",
            change_id="",
            asked_by=post.asked_by,
        )
        finished = [each for each in task.pull_requests if each.is_finished][MAX_FINISHED_KEPT:]
        task.pull_requests = [followed, *(each for each in task.pull_requests if each not in finished)]
    if pull.state != "open":
        has_it = has_this_push(pull, post)
        followed.missed_a_push |= pull.state == "merged" and not has_it
        ending = pull.state if has_it else f"{pull.state} without this push"
        news = f"Its pull request is {ending}, and I opened no other:"
    elif followed.commit != post.commit:
        followed.commit, followed.change_id, followed.state = post.commit, post.change_id, "open"
    room.effects.append(PullRequestChanged(post.branch, followed.url, followed.state))
    return f"{news} {followed.url}"


def answer_the_reviewer(room: Room, turn: Turn) -> None:
    """Only now, so that it cannot promise a change that was never pushed."""
    origin = turn.request.origin
    if not (isinstance(origin, FromForge) and origin.event == "feedback" and turn.outcome):
        return
    parts = [turn.account.reply, _INSTEAD_OF_AN_ANSWER.get(turn.outcome, "")]
    task, postscript = room.state.task, ""
    if turn.shipment and turn.shipment.is_pushed:
        parts.append(f"Pushed {turn.shipment.commit}.")
        if task.worktree and not is_waiting(room, task):  # or else `complete_the_answer` adds it
            postscript = _where_the_push_went(task, task.worktree.branch, origin.number)
    elif not turn.request.ship or (turn.account.files and not turn.shipment):
        parts.append("Nothing has been pushed for this.")
    if text := "\n\n".join(filter(None, parts)):
        text = describing.fitted(room, text, MAX_REPLY_CHARS) + postscript
        _add(room, Reply(turn.request.id, origin.remote, origin.number, text))


def complete_the_answer(room: Room, sent: Publication) -> None:
    """If the turn ended while the forge was away, its answer has waited behind that post."""
    posts, task = room.state.forge_outbox, room.state.find_task(sent.task)
    for place, post in enumerate(posts):
        if task and isinstance(post, Reply) and post.request_id == sent.request_id:
            posts[place] = replace(post, text=post.text + _where_the_push_went(task, sent.branch, post.number))
            room.effects.append(WakeForgeOutbox())


def _where_the_push_went(task: Task, branch: str, reviewed: int) -> str:
    """Empty if it is in the pull request that was reviewed."""
    pull = next((each for each in task.pull_requests if each.branch == branch), None)
    if pull is None:
        return f" It is on {code(branch)}, for which I could not open a pull request."
    if pull.missed_a_push:
        return " It came after the merge, so it is not merged. `/ship` in the Band room gives it a new pull request."
    return "" if pull.number == reviewed else f" It is in another pull request: {pull.url}"


def answer_dropped(room: Room, request: Request) -> None:
    if isinstance(origin := request.origin, FromForge) and origin.event == "feedback":
        _add(room, Reply(request.id, origin.remote, origin.number, _INSTEAD_OF_AN_ANSWER[Outcome.CANCELLED]))


def _add(room: Room, post: ForgePost) -> None:
    if post not in room.state.forge_outbox:
        room.state.forge_outbox.append(post)
    room.effects.append(WakeForgeOutbox())
