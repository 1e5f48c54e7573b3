"""Removes the worktree of a task whose pull request is merged. It happens between turns."""

from dataclasses import replace

from band_opencode.core.forge import outbox
from band_opencode.core.jobs import RemoveWorktree
from band_opencode.core.model.problems import Problem, ProgramCutOff, Unreachable
from band_opencode.core.model.worktrees import Folder, Kept, Removed, Worktree
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.turn import worktrees

RETRY_S = 30


def start_if_due(room: Room) -> None:
    state, in_flight = room.state, room.in_flight
    if state.turn or state.pending_commands or in_flight.clearing or in_flight.is_calling:
        return
    for task in state.tasks:
        pull, worktree = task.pull_request, task.worktree
        if not (pull and worktree and pull.state == "merged") or pull.is_cleared_up:
            continue
        if any(request.task == task.number for request in state.queue) or outbox.is_waiting(room, task):
            continue
        if pull.missed_a_push or pull.commit in worktree.pushed[1:]:  # git would take pushed work for safe
            pull.is_cleared_up = True
            _tell_why_it_stays(room, worktree, "the merge lacks my last push. `/ship` takes that to a new branch.")
        elif room.is_due(in_flight.next_clearing_at):
            merged = (pull.commit, *worktree.pushed)
            in_flight.clearing = RemoveWorktree(None, room.policy, worktree, "refuse", merged_commits=merged)
            room.effects.append(in_flight.clearing)
            return


def done(room: Room, result: Removed | Kept | Problem) -> None:
    job, room.in_flight.clearing = room.in_flight.clearing, None
    assert job
    is_borrowed = isinstance(result, Kept) and not result.is_for_its_work
    if is_borrowed or isinstance(result, Unreachable | ProgramCutOff):
        room.in_flight.next_clearing_at = room.now + RETRY_S
        return
    for task in room.state.tasks:
        if task.worktree and task.worktree.path == job.worktree.path and task.pull_request:
            task.pull_request.is_cleared_up = True
    if isinstance(result, Removed):
        worktrees.note_removal(room, Removed(replace(result.worktree, folder=Folder.MERGED, title="", summary="")))
    else:
        reason = f"{result.reason}." if isinstance(result, Kept) else f"its removal failed. {result}"
        _tell_why_it_stays(room, job.worktree, reason)


def _tell_why_it_stays(room: Room, worktree: Worktree, reason: str) -> None:
    room.notify(f"I kept the worktree of the merged {code(worktree.branch)}, because {reason}", None)
