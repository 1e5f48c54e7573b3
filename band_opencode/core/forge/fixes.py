"""Requests that follow from a task's pushed branch: when one may be made, and when it no longer applies."""

import re
from collections.abc import Callable
from dataclasses import replace

from band_opencode.core.forge import outbox
from band_opencode.core.model.following import Head
from band_opencode.core.model.requests import FromWebhook, Request
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.state import Task
from band_opencode.core.turn import queue

MAX_TRIES = 3
COMMITS_REMEMBERED = 10
REPLACED = "The commit that it was about has been replaced."

# In `Head.handled`. The same failure can be learnt of both ways.
BY_POLLING, BY_WEBHOOK = "failure from the forge", "failure from a webhook"
CONFLICT, GAVE_UP = "conflict", "gave up"

_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def note_commit(room: Room, task: Task, commit: str) -> None:
    old = task.head
    if commit == old.commit:
        return
    replaced = [each for each in (old.commit, *old.replaced) if each not in ("", commit)]
    task.head = Head(commit, since=room.now, replaced=tuple(replaced[:COMMITS_REMEMBERED]))
    ended_green = task.pull_request and task.pull_request.state == "green" and BY_WEBHOOK not in old.handled
    if ended_green:  # only now, since a check can begin after the others have passed
        task.fix_tries = 0

    def is_outdated(request: Request) -> bool:
        is_its_own_push = request.shipping.has_begun_to_push
        return request.task == task.number and request.fixes_commit is not None and not is_its_own_push

    drop_waiting(room, is_outdated, REPLACED)


def drop_waiting(room: Room, is_meant: Callable[[Request], bool], reason: str) -> bool:
    dropped = list(filter(is_meant, room.state.queue))
    for request in dropped:
        room.state.queue.remove(request)
        room.record(request, "cancelled" if request.account else "skipped", reason)
        if request.account:
            outbox.answer_dropped(room, request)
        elif task := room.state.find_task(request.task):
            _take_back_its_marks(task, request)
    return bool(dropped)


def _take_back_its_marks(task: Task, request: Request) -> None:
    """It never began, so a reading that shows its cause again, as after a reopening, makes it again."""
    if request.fixes_commit == task.head.commit:
        marks = {"checks": BY_POLLING, "conflict": CONFLICT, None: BY_WEBHOOK}
        task.head.handled.discard(marks[request.forge_event])
    for pull in task.pull_requests:
        if request.id in pull.heard.values():
            pull.heard = {feedback_id: taker for feedback_id, taker in pull.heard.items() if taker != request.id}
            pull.rounds = max(pull.rounds - 1, 0)


def has_tries_left(room: Room, task: Task) -> bool:
    """If not, a person is told."""
    if task.fix_tries < MAX_TRIES:
        return True
    if task.worktree and task.head.first_time(GAVE_UP):
        pull = task.pull_request
        text = f"CI still fails on {pull.url if pull else code(task.worktree.branch)} after {MAX_TRIES} tries"
        person = room.listener(pull.asked_by) if pull else room.human_in_charge()
        room.notify(f"{text}, so I have stopped. It needs a person.", person)
    return False


def task_with_branch(room: Room, branch: str) -> Task | None:
    for task in room.state.tasks:
        if task.worktree and branch in map(task.worktree.branch_after, range(task.worktree.merges + 1)):
            return task
    return None


def take_delivery(room: Room, task: Task, request: Request) -> None:
    """A webhook has named one of this task's branches."""
    assert isinstance(request.origin, FromWebhook)
    if reason := _why_not(room, task, request.origin):
        room.record(request, "skipped", reason)
        return
    task.head.handled.add(BY_WEBHOOK)
    ships = request.ship or task.pull_request is not None
    queue.put_in_order(room, replace(request, task=task.number, fresh=False, ship=ships, fixes_commit=task.head.commit))


def _why_not(room: Room, task: Task, origin: FromWebhook) -> str | None:
    head, pull = task.head, task.pull_request
    if room.state.is_removed:
        return "The agent is no longer in the room of that branch's task."
    if task.worktree is None or task.worktree.branch != origin.branch or (pull and pull.is_finished):
        return "That branch has been merged or closed."
    if task.is_withdrawn:
        return "The task's issue has been closed, or has lost its label."
    if _is_about_another_commit(task, origin):
        return REPLACED
    if BY_POLLING in head.handled:
        return "The forge has told of this commit's failure already."
    if any(request.task == task.number and request.fixes_commit == head.commit for request in room.state.open_requests):
        return "A fix for that commit is under way."
    if not has_tries_left(room, task):
        return f"The task has had its {MAX_TRIES} tries."
    return None


def commit_in_its_key(origin: FromWebhook) -> str | None:
    """It says which commit failed. The payload may also name others, as GitHub's does a pull request's newest."""
    return origin.key if origin.key and _COMMIT_ID.fullmatch(origin.key) else None


def _is_about_another_commit(task: Task, origin: FromWebhook) -> bool:
    """One that we have never seen may be newer than the head. Only with a pull request does polling pick that up."""
    head, commit = task.head, commit_in_its_key(origin)
    if commit and task.pull_request:
        return commit != head.commit
    named = commit or origin.payload
    return head.commit not in named and any(old in named for old in head.replaced)


def count_try(task: Task, request: Request) -> None:
    is_a_ci_fix = request.fixes_commit is not None and request.forge_event != "conflict"
    if is_a_ci_fix and request.account is None:  # with an account, it has begun before
        task.fix_tries += 1
