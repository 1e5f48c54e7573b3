"""Which worktree a room works in, and the steps that get it ready before a prompt."""

import re
from dataclasses import replace

from band_opencode.core import jobs
from band_opencode.core.model.chat import with_handles
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output.text import code, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Session, Turn

MAX_EARLIER_WORKTREES = 100
TIDIED_AT_ONCE = 3
MAX_DEFAULT_TITLE_CHARS = 72


def next_step(room: Room, turn: Turn) -> jobs.Job | None:
    """None once the room has somewhere to work. Raises `Problem` if it cannot have."""
    state, policy = room.state, room.policy
    if policy.worktree_of:
        _follow_the_other_agent(room, turn, policy.worktree_of)
        return None
    if policy.isolation != "worktree":
        return None
    if state.worktree and state.worktree.project not in ("", policy.directory):
        leave(room)
    if state.worktree is None:
        return _tidy_or_plan(room, turn)
    if not state.worktree.is_ready:
        return jobs.BuildWorktree(None, policy, state.worktree)
    if state.session is None and "worktree checked" not in turn.handled:
        return jobs.CheckWorktree(None, policy, state.worktree)
    return None


def step_done(room: Room, turn: Turn, job: jobs.GitJob, result: object) -> None:
    state = room.state
    match job, result:
        case jobs.RemoveWorktree(worktree=earlier), _:
            turn.handled.add(f"tidied:{earlier.path}")
            if result is None:
                forget(room, earlier.path)
        case jobs.PlanWorktree(), Worktree() as planned:
            state.worktree = planned
            state.worktrees_made += 1
            if not planned.is_ready:
                room.notify(f"Setting up branch {code(planned.branch)}, from {code(planned.base)}.", None)
        case jobs.BuildWorktree(worktree=built), _ if state.worktree == built:
            state.worktree = replace(built, is_ready=True)
            turn.handled.add("worktree checked")
        case jobs.CheckWorktree(), exists:
            turn.handled.add("worktree checked")
            if not exists:
                leave(room)


def start_again_if_unfinished(room: Room) -> None:
    """For a new turn. A set-up that failed is tried again from the newest base, which may hold the cure."""
    if room.state.worktree and not room.state.worktree.is_ready:
        leave(room)
        room.state.worktrees_made -= 1  # its name is free again once it has been tidied away


def why_it_must_stay(room: Room) -> str | None:
    """A waiting command acts on the worktree that the room has when it runs, which may be after a restart."""
    waiting = next((each for each in room.state.pending_commands if each.name in ("ship", "done")), None)
    return (
        f"`/{waiting.name}` is still under way, so I did nothing. Try again when it has answered." if waiting else None
    )


def leave(room: Room) -> None:
    """The next turn gets a new worktree. This one is kept for as long as it holds work that is nowhere else."""
    if worktree := room.state.worktree:
        room.state.earlier_worktrees.insert(0, worktree)
        room.state.worktree = None


def is_gone_for(room: Room, session: Session) -> bool:
    """OpenCode ties a session to its folder. Until the room has recorded a worktree, it may yet find an old one."""
    state, policy = room.state, room.policy
    if policy.isolation != "worktree" or policy.worktree_of or not state.worktrees_made or not session.directory:
        return False
    return all(each.directory != session.directory for each in filter(None, [state.worktree, *state.earlier_worktrees]))


def note_changes(room: Room, turn: Turn) -> None:
    """A session's first message may be a mere greeting, so the first that changes files names the work."""
    worktree = room.state.worktree
    if worktree and not worktree.title and turn.account.files:
        text = room.agent.secrets.mask(with_handles(turn.request.body, room.roster))
        room.state.worktree = replace(worktree, title=one_line(text, MAX_DEFAULT_TITLE_CHARS))


def return_to(room: Room, session: Session) -> None:
    state = room.state
    if found := next((each for each in state.earlier_worktrees if each.directory == session.directory), None):
        state.earlier_worktrees.remove(found)
        leave(room)
        state.worktree = found


def forget(room: Room, path: str) -> None:
    """It has been removed."""
    state = room.state
    state.earlier_worktrees = [each for each in state.earlier_worktrees if each.path != path]
    if state.worktree and state.worktree.path == path:
        state.worktree = None
        room.archive_session()


def _tidy_or_plan(room: Room, turn: Turn) -> jobs.Job:
    state, policy = room.state, room.policy
    if turn.first_time("tidying"):
        turn.handled |= {f"tidied:{earlier.path}" for earlier in state.earlier_worktrees[TIDIED_AT_ONCE:]}
    for earlier in state.earlier_worktrees:
        if f"tidied:{earlier.path}" not in turn.handled:
            return jobs.RemoveWorktree(None, policy, earlier, discard=not earlier.is_ready, keep_branch=True)
    if len(state.earlier_worktrees) >= MAX_EARLIER_WORKTREES:
        raise Problem(
            f"This room has {MAX_EARLIER_WORKTREES} earlier worktrees with work that was never shipped, which is the "
            "limit. `/resume` one, then `/ship` it or use `/done discard`."
        )
    owner = f"{room.agent.name}-{room.id[:6]}"
    earlier_name = re.sub("[^a-z0-9]+", "-", f"{room.agent.server_name}-{room.id}".lower()).strip("-")
    return jobs.PlanWorktree(None, policy, owner, state.title, state.worktrees_made, earlier_name)


def _follow_the_other_agent(room: Room, turn: Turn, agent: str) -> None:
    worktree, session = room.worktree, room.state.session
    if worktree is None:
        raise Problem(f"I work in {agent}'s worktree for this room, and it has none now. Give {agent} a task first.")
    if session and session.directory not in ("", worktree.directory) and not turn.prompt_ids:
        room.archive_session()
        room.notify(f"{agent} is now on {code(worktree.branch)}, so I am starting a new session there.", None)
