"""What a reading of a task's pull request leads to. Any number of readings of the same state lead to it once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256

from band_opencode.core.effects import PullRequestChanged
from band_opencode.core.events import PullRequestRead
from band_opencode.core.forge import fixes, wording
from band_opencode.core.jobs import FailingLogs
from band_opencode.core.model.following import FollowedPullRequest
from band_opencode.core.model.forge import CiCheck, Feedback
from band_opencode.core.model.requests import FromForge, Request, Shipping
from band_opencode.core.model.shipping import PullState
from band_opencode.core.output.text import code, listing
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, RoomState, Task, Turn
from band_opencode.core.turn import lifecycle, queue

WAIT_FOR_OTHER_CHECKS_S = 900  # after one has failed, so that the model hears of all failures together
MAX_LAG_S = 300  # for which the forge may still show the commit before a push
MAX_ROUNDS = 20  # of feedback, since a reviewer may be a program that answers every push
MAX_CHECKS_NAMED = 5


def pull_requests(state: RoomState) -> Iterator[tuple[Task, FollowedPullRequest]]:
    return ((task, pull) for task in state.tasks for pull in task.pull_requests)


def read(room: Room, seen: PullRequestRead) -> None:
    for task, pull in pull_requests(room.state):
        if pull.url == seen.url and pull.state != "merged":
            _act_on(room, task, pull, seen)
            return


def _act_on(room: Room, task: Task, pull: FollowedPullRequest, seen: PullRequestRead) -> None:
    shown = seen.pull
    pull.changed_at = shown.changed_at
    if shown.state != "open":
        _finish(room, task, pull, shown.state, shown.commit)
        return
    if pull is not task.pull_request:  # the task has moved on to another branch
        _set_state(room, pull, "open")
        return
    pull.heard |= dict.fromkeys(seen.ignored_ids, "")
    _pass_on_feedback(room, task, pull, [each for each in seen.feedback if each.id not in pull.heard])
    is_pushing = room.state.turn and room.state.task is task and room.state.turn.is_delivering
    is_lagging = shown.commit in task.head.replaced and room.now - task.head.since < MAX_LAG_S
    if is_pushing or is_lagging or not shown.commit:
        return
    _follow_a_new_base(task, pull, shown.base)
    pull.commit = shown.commit
    fixes.note_commit(room, task, shown.commit)
    states = {check.state for check in seen.checks}
    if _has_conflict(task, shown.has_conflict):
        _set_state(room, pull, "conflicting")
        _catch_up(room, task, pull)
    elif "failed" in states:
        _set_state(room, pull, "failing")
        _fix(room, task, pull, seen)
    elif states == {"passed"}:
        _set_state(room, pull, "green")
        _note_green(room, task, pull)
    else:
        _set_state(room, pull, "open")


def _follow_a_new_base(task: Task, pull: FollowedPullRequest, base: str) -> None:
    """A person can change it, and the forge does when the old one is merged."""
    remote_name, old_base = pull.base
    if task.worktree and base != old_base:
        pull.base = (remote_name, base)
        task.worktree = replace(task.worktree, base="/".join(pull.base))


def _set_state(room: Room, pull: FollowedPullRequest, state: PullState) -> None:
    if pull.state != state:
        pull.state = state
        room.effects.append(PullRequestChanged(pull.branch, pull.url, state))


def _tell(room: Room, pull: FollowedPullRequest, text: str) -> None:
    room.notify(f"{text} {pull.url}", room.listener(pull.asked_by))


def _finish(room: Room, task: Task, pull: FollowedPullRequest, state: PullState, commit: str) -> None:
    if pull.state == state:
        return
    pull.commit = commit or pull.commit
    _set_state(room, pull, state)
    if state == "merged":
        task.issue, task.is_withdrawn = None, False  # later work is no longer that issue's

    def is_its_work(request: Request) -> bool:
        may_have_pushed = request.shipping.has_begun_to_push  # so it goes on, and learns where that push has ended up
        return request.task == task.number and request.is_follow_up and not may_have_pushed

    ending = "is merged" if state == "merged" else "was closed without a merge"
    if pull is task.pull_request and stop_work(room, is_its_work, f"Its pull request was {state}."):
        ending += ", so I have stopped my work on it"
    _tell(room, pull, f"Pull request {pull.number} {ending}:")


def stop_work(room: Room, is_meant: Callable[[Request], bool], reason: str) -> bool:
    """False if there was none."""
    turn = room.state.turn
    was_running = bool(turn and is_meant(turn.request) and lifecycle.decide(room, turn, Outcome.CANCELLED))
    return fixes.drop_waiting(room, is_meant, reason) or was_running


def _note_green(room: Room, task: Task, pull: FollowedPullRequest) -> None:
    task.head.failing_since = None
    fixes.drop_waiting(room, lambda r: r.task == task.number and r.forge_event == "checks", "CI has passed since.")
    if not _has_open_work(room, task) and task.head.first_time("green"):  # or it would invite a merge too early
        _tell(room, pull, f"CI is green on pull request {pull.number}:")


def _pass_on_feedback(room: Room, task: Task, pull: FollowedPullRequest, feedback: Sequence[Feedback]) -> None:
    """GitLab has a review in parts, so all that is new from one person is one request."""
    for author in dict.fromkeys(each.author for each in feedback):
        theirs = [each for each in feedback if each.author == author]
        origin = FromForge("feedback", pull.remote, pull.number, pull.url, wording.of_feedback(theirs), author)
        if pull.rounds >= MAX_ROUNDS:
            if task.head.first_time("too many rounds"):
                _tell(room, pull, f"After {MAX_ROUNDS} rounds of feedback, more waits until a person uses `/ship`:")
        elif request := _queue(room, task, pull, origin, f"Answer {author}'s feedback", theirs[0].id):
            pull.rounds += 1
            pull.heard |= {each.id: request.id for each in theirs}


def _has_conflict(task: Task, is_shown: bool | None) -> bool:
    if is_shown is False:
        task.head.handled.discard(fixes.CONFLICT)
    return is_shown or fixes.CONFLICT in task.head.handled


def _catch_up(room: Room, task: Task, pull: FollowedPullRequest) -> None:
    head = task.head
    if _has_to_wait(room, task) or fixes.CONFLICT in head.handled:
        return
    origin = FromForge("conflict", pull.remote, pull.number, pull.url)
    if _queue(room, task, pull, origin, "Catch up with the base", f"{head.commit} {room.now}"):
        head.handled.add(fixes.CONFLICT)


def _fix(room: Room, task: Task, pull: FollowedPullRequest, seen: PullRequestRead) -> None:
    head = task.head
    if _has_to_wait(room, task) or head.handled & {fixes.BY_POLLING, fixes.BY_WEBHOOK}:
        return
    failing = _failures_of_its_own(room, task, pull, seen)
    if failing and fixes.has_tries_left(room, task):
        names = tuple(check.name for check in failing)
        origin = FromForge("checks", pull.remote, pull.number, pull.url, wording.of_checks(failing), failing=names)
        if _queue(room, task, pull, origin, f"Mend the failing {_named(failing)}", head.commit):
            head.handled.add(fixes.BY_POLLING)


def _failures_of_its_own(room: Room, task: Task, pull: FollowedPullRequest, seen: PullRequestRead) -> list[CiCheck]:
    """Empty while it is worth waiting for other checks, here or on the base."""
    head, is_to_mend_its_base = task.head, task.base_branch is not None
    on_the_base = {} if is_to_mend_its_base else {check.name: check.state for check in seen.base_checks}
    failing = [check for check in seen.checks if check.state == "failed" and f"base {check.name}" not in head.handled]
    awaited = [*(check.state for check in seen.checks), *(on_the_base.get(check.name) for check in failing)]
    head.failing_since = head.failing_since or room.now
    if "pending" in awaited and room.now - head.failing_since < WAIT_FOR_OTHER_CHECKS_S:
        return []
    shared = [check for check in failing if on_the_base.get(check.name) == "failed"]
    head.handled.update(f"base {check.name}" for check in shared)
    if shared and shared == failing:
        _tell(room, pull, f"Pull request {pull.number} fails {_named(shared)}, but so does its base, so I leave that:")
    return [check for check in failing if check not in shared]


def _named(checks: Sequence[CiCheck]) -> str:
    return listing([code(check.name, 60) for check in checks[:MAX_CHECKS_NAMED]], total=len(checks))


def _has_to_wait(room: Room, task: Task) -> bool:
    return task.is_withdrawn or _has_open_work(room, task)


def _has_open_work(room: Room, task: Task) -> bool:
    """That may be about to replace the commit. A later reading shows whether it has."""
    return any(request.task == task.number for request in room.state.open_requests)


def _queue(room: Room, task: Task, pull: FollowedPullRequest, origin: FromForge, text: str, key: str) -> Request | None:
    """None if the queue is full. A later reading tries again."""
    request = Request(
        id=request_id(origin.event, f"{pull.url} {key}"),
        origin=origin,
        requester=pull.asked_by,
        text=text,
        made_at=room.band_now,
        task=task.number,
        ship=True,
        shipping=Shipping(is_due=origin.event == "conflict"),
        fixes_commit=None if origin.event == "feedback" else task.head.commit,
    )
    if not queue.has_room_for(room, request):
        return None
    queue.put_in_order(room, request)
    return request


def request_id(event: str, key: str) -> str:
    """The same whenever the forge shows the same thing."""
    return f"forge:{event}:{sha256(key.encode()).hexdigest()[:24]}"


# What a follow-up's preparation can show


def keep_from_pushing(room: Room, turn: Turn) -> None:
    """It must not push what a person has not shipped yet, or what has failed or was stopped."""
    request = turn.request
    if request.only_ships:
        text = f"{request.origin.about} conflicts with its base. The task has work that is not shipped, so I leave that"
        lifecycle.decide(room, turn, Outcome.SILENT)
    else:
        text = f"The task has other work that is not shipped, so I leave what I do for {request.source}"
    turn.request = replace(request, ship=False).with_shipping(is_due=False)
    room.notify(f"{text} for `/ship`.", room.listener_for(request))


def take_logs(room: Room, turn: Turn, logs: FailingLogs) -> None:
    task = room.state.task
    turn.logs = logs.text
    if logs.is_as_on_the_base:
        task.fix_tries -= 1
        task.head.handled.discard(fixes.BY_WEBHOOK)
        skip(room, turn, "The base fails the same checks, so I leave that.")


def skip(room: Room, turn: Turn, reason: str) -> None:
    turn.request = replace(turn.request, ship=False)
    turn.account.answer = reason
    if lifecycle.decide(room, turn, Outcome.SILENT):
        room.notify(reason, None)
