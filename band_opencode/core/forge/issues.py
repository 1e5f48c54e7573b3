"""Issues that become tasks, and that stop being wanted."""

from band_opencode.core.effects import PullRequestChanged, RememberSubmission
from band_opencode.core.events import IssueLabelled, IssueWithdrawn
from band_opencode.core.forge import following, outbox, wording
from band_opencode.core.model.requests import FromForge, Request
from band_opencode.core.output.text import one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Task
from band_opencode.core.turn import queue


def labelled(room: Room, event: IssueLabelled) -> None:
    issue = event.issue
    room.effects.append(RememberSubmission(event.id))
    shipped = [task for task in _tasks_of(room, issue.url) if _has_been_shipped(room, task)]
    for task in shipped:
        task.is_withdrawn = False
    if shipped or any(origin.url == issue.url for origin in in_progress(room)):
        return
    if event.may_be_edited and not event.is_by_a_writer:  # only its author, and people who can write, can edit it
        _refuse(room, event)
    else:
        _start(room, event)


def _start(room: Room, event: IssueLabelled) -> None:
    issue = event.issue
    payload = wording.of_an_issue(issue, event.is_by_a_writer)
    origin = FromForge("issue", event.remote, issue.number, issue.url, payload, by=event.by)
    title = one_line(issue.title, 200).replace("@[[", "[[")  # Band would take that for a mention
    text = f"Issue {issue.number}: {title}"
    request = Request(event.id, origin, room.owner, text, room.band_now, fresh=True, project="", ship=True)
    queue.put_in_order(room, request)


def _refuse(room: Room, event: IssueLabelled) -> None:
    issue = event.issue
    origin = FromForge("issue", event.remote, issue.number, issue.url)
    reason = "Its author cannot write to the repository, and may have changed it since it was labelled."
    room.record(Request(event.id, origin, room.owner, f"Labelled by {event.by}", room.band_now), "refused", reason)
    remedy = "If it is still wanted as it reads now, take the label off and put it on again:"
    room.notify(f"I have not started on issue {issue.number}. {reason} {remedy} {issue.url}", room.human_in_charge())


def withdrawn(room: Room, event: IssueWithdrawn) -> None:
    """A pull request that is open stays, and its reviews are still answered."""
    if event.why is None:
        for task in _tasks_of(room, event.url):
            task.is_withdrawn = False
        return
    numbers, unopened = set(), []
    for task in _tasks_of(room, event.url):
        task.is_withdrawn = True
        numbers.add(task.number)
        if task.pull_request is None:
            unopened += outbox.waiting_for(room, task)

    def is_its_work(request: Request) -> bool:
        is_a_fix = request.task in numbers and request.fixes_commit is not None
        return is_a_fix or (request.forge_event == "issue" and request.origin.about == event.url)

    for post in unopened:
        room.state.forge_outbox.remove(post)
        room.effects.append(PullRequestChanged(post.branch, None, "not opened"))
    if following.stop_work(room, is_its_work, f"Its issue {event.why}.") or numbers:
        room.notify(f"I have stopped, because the issue {event.why}: {event.url}", room.human_in_charge())


def in_progress(room: Room) -> list[FromForge]:
    """The issues whose withdrawal would stop something."""
    turn = room.state.turn
    requests = [*room.state.queue, *([turn.request] if turn and not turn.outcome else [])]
    waiting = [r.origin for r in requests if isinstance(r.origin, FromForge) and r.origin.event == "issue"]
    shipped = (
        task.issue
        for task in room.state.tasks
        if task.issue and not task.is_withdrawn and _has_been_shipped(room, task)
    )
    return [*waiting, *shipped]


def _tasks_of(room: Room, url: str) -> list[Task]:
    return [task for task in room.state.tasks if task.issue and task.issue.url == url]


def _has_been_shipped(room: Room, task: Task) -> bool:
    return outbox.is_waiting(room, task) or task.has_an_open_pull_request
