"""The steps that get a task's worktree ready before its turn, and keep the room's folders few."""

from dataclasses import replace

from band_opencode.core import jobs, tasks
from band_opencode.core.forge import fixes
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import FromWebhook
from band_opencode.core.model.worktrees import Folder, Kept, Removed, Reopened, Worktree
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.state import Reason, Task, Turn

FOLDERS_KEPT = 5  # in a room, for the tasks that were last worked in
MAX_FOLDERS = 25  # with those that cannot be removed


def next_step(room: Room, turn: Turn) -> jobs.Job | None:
    """None once the turn has somewhere to work. Raises `Problem` if it cannot have."""
    policy = room.policy
    if turn.is_delivering and room.state.task.worktree is None:
        return None  # there is nothing to get ready
    if policy.worktree_of:
        _follow_the_other_agent(room, turn, policy.worktree_of)
    if not policy.has_own_branches:
        if turn.request.forge_event or turn.request.is_follow_up:
            raise Problem(why_there_is_none(room))
        return None
    _leave_an_unusable_task(room, turn)
    worktree = room.state.task.worktree
    if worktree and worktree.folder is Folder.MERGED:  # the same folder, so that the session can go on
        worktree = replace(worktree.on_its_next_branch(), folder=Folder.NEW, is_to_start_over=False, findings=())
        room.state.task.worktree = worktree
    if worktree and worktree.is_ready:
        return None if room.in_flight.is_up_to_date else _reopen(room, turn, worktree)
    if removal := _make_room(room):
        return removal
    if worktree is None or (worktree.folder is Folder.NEW and not room.in_flight.is_planned):
        return _plan(room, turn, worktree)  # a set-up that failed is tried from the newest base, which may cure it
    if worktree.folder is Folder.REMOVED:
        worktree = room.state.task.worktree = replace(worktree, folder=Folder.RESTORING)
        room.notify(f"Setting up branch {code(worktree.branch)} again.", None)
    return jobs.BuildWorktree(None, policy, worktree)


def _reopen(room: Room, turn: Turn, worktree: Worktree) -> jobs.ReopenWorktree:
    """A schedule's next run does not build on work that was turned down."""
    pull, finished_commit = room.state.task.pull_request, ""
    if pull and (pull.state == "merged" or (pull.state == "closed" and worktree.is_to_start_over)):
        finished_commit = pull.commit
    request, has_been_prompted = turn.request, turn.prompt_ids or turn.prompt.reason is not Reason.REQUEST
    has_work_of_its_own = has_been_prompted or request.shipping.setbacks or request.shipping.has_begun_to_push
    must_look = request.is_follow_up and request.ship and not has_work_of_its_own
    return jobs.ReopenWorktree(None, room.policy, worktree, room.agent.name, finished_commit, must_look)


def step_done(room: Room, turn: Turn, job: jobs.GitJob, result: object) -> None:
    state, task, in_flight = room.state, room.state.task, room.in_flight
    match job, result:
        case jobs.RemoveWorktree(), Removed() as removed:
            note_removal(room, removed)
            if removed.has_unpushed_work:
                text = f"I removed an old task's folder. Its work is kept on {code(removed.worktree.branch)}"
                room.notify(f"{text}, and `/tasks` shows the way back.", None)
        case jobs.RemoveWorktree(worktree=old), Kept(reason):
            in_flight.kept_folders.add(old.path)
            room.alert(f"kept:{old.path}", f"I kept the old folder of {code(old.branch)}, because {reason}.", None)
        case jobs.PlanWorktree(), Worktree() as planned:
            state.worktrees_made += task.worktree is None
            task.worktree, in_flight.is_planned = planned, True
            room.notify(f"Setting up branch {code(planned.branch)}, from {code(planned.base)}.", None)
        case jobs.BuildWorktree(worktree=built), trouble:
            task.worktree = replace(built, folder=Folder.READY, was_unused=False)
            in_flight.is_up_to_date = built.folder is Folder.NEW
            if trouble:
                room.notify(str(trouble), None)
        case jobs.ReopenWorktree(worktree=worktree), Reopened(exists=False):
            note_removal(room, Removed(replace(worktree, folder=Folder.REMOVED)))
            text = f"The folder of {code(worktree.branch)} is gone, with whatever was not committed."
            room.notify(text, room.listener_for(turn.request))
        case jobs.ReopenWorktree(worktree=worktree), Reopened() as reopened:
            in_flight.is_up_to_date = True
            if job.looks_for_unpushed_work and not reopened.has_unpushed_work:
                worktree = replace(worktree, title="", summary="")
            task.worktree = _after_reopening(room, worktree, reopened)


def _after_reopening(room: Room, worktree: Worktree, reopened: Reopened) -> Worktree:
    if reopened.news:
        room.alert(f"news:{reopened.news}", reopened.news, None)
    else:
        room.forget_conditions("news:")
    if worktree.is_to_start_over:
        worktree = replace(worktree, is_to_start_over=False, title="", summary="", findings=())
    if branch := reopened.next_branch:
        room.notify(
            f"{code(worktree.branch)} is merged, closed or deleted, so later work goes on {code(branch)}.", None
        )
        worktree = worktree.on_its_next_branch()
    return replace(worktree, has_litter=False)


def note_removal(room: Room, removed: Removed) -> None:
    path = removed.worktree.path
    room.state.told.discard(f"kept:{path}")
    for task in room.state.tasks:
        if task.worktree and task.worktree.path == path:
            task.worktree = removed.worktree
            task.last_prompt_id, task.is_undone = None, False  # OpenCode's snapshots went with it


def why_there_is_none(room: Room) -> str:
    if other := room.policy.worktree_of:
        return f"The worktree here is {other}'s, so ask {other} for that."
    if not room.policy.has_own_branches:
        return 'This room has no branch of its own. The operator can give it one with `isolation = "worktree"`.'
    return "This room has no worktree now. The next message makes one."


def _leave_an_unusable_task(room: Room, turn: Turn) -> None:
    worktree = room.state.task.worktree
    if worktree and (worktree.project not in ("", room.policy.directory) or worktree.folder is Folder.DELETED):
        reason = f"Branch {code(worktree.branch)} is gone, or is not in this room's directory any more"
        if turn.is_delivering or turn.prompt_ids or turn.request.is_follow_up:
            raise Problem(f"{reason}.")
        tasks.move_to_a_new_task(room, turn)
        room.notify(f"{reason}, so I am starting a new task.", None)


def _make_room(room: Room) -> jobs.RemoveWorktree | None:
    """The removal that is due before the turn's task gets its folder."""
    state = room.state
    others = [
        (task, task.worktree)
        for task in state.tasks
        if task is not state.task and task.worktree and task.worktree.is_on_disk
    ]
    for place, (task, worktree) in enumerate(others, 2):
        is_unfinished = worktree.folder is Folder.NEW
        if (place > FOLDERS_KEPT or is_unfinished) and _may_remove(room, task, worktree):
            return jobs.RemoveWorktree(None, room.policy, worktree, "commit", room.agent.name)
    if len(others) >= MAX_FOLDERS:
        raise Problem(
            f"This room has {MAX_FOLDERS} folders that I cannot remove, which is the limit. "
            "Find one with `/tasks`, `/resume` it, then `/ship` it or use `/done discard`."
        )
    return None


def _may_remove(room: Room, task: Task, worktree: Worktree) -> bool:
    return not tasks.is_needed(room, task) and worktree.path not in room.in_flight.kept_folders


def _plan(room: Room, turn: Turn, unfinished: Worktree | None) -> jobs.PlanWorktree:
    state, request = room.state, turn.request
    is_named_by_a_person = request.ship and (request.origin.is_message or state.task.issue)
    title = state.task.title if is_named_by_a_person else state.task.base_branch or state.title
    payload = ""
    if isinstance(request.origin, FromWebhook) and request.base_branch:
        payload = fixes.commit_in_its_key(request.origin) or request.origin.payload
    owner = f"{room.agent.name}-{room.id[:6]}"
    return jobs.PlanWorktree(
        None, room.policy, owner, title, state.worktrees_made, unfinished, state.task.base_branch, payload
    )


def _follow_the_other_agent(room: Room, turn: Turn, agent: str) -> None:
    worktree, session = room.worktree, room.state.task.session
    if problem := room.looked_up.other_agents_problem:
        raise problem
    if worktree is None:
        raise Problem(f"I work in {agent}'s worktree for this room, and it has none now. Give {agent} a task first.")
    if session and session.directory not in ("", worktree.directory) and not turn.prompt_ids:
        tasks.move_to_a_new_task(room, turn)
        room.notify(f"{agent} is now on {code(worktree.branch)}, so I am starting a new session there.", None)
    room.state.task.borrowed_folder = worktree.path
