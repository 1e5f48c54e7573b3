"""The policy in force is the one that counts. This brings what was allowed under an earlier one in line with it."""

from band_opencode.core import tasks
from band_opencode.core.asks import approvals
from band_opencode.core.asks.grants import Grant
from band_opencode.core.asks.types import PermissionAnswer
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code, counted
from band_opencode.core.room import Room
from band_opencode.core.state import AppliedPolicy, Turn
from band_opencode.core.turn import admission, lifecycle


def apply(room: Room) -> None:
    state = room.state
    if (project := state.open_task.project) and project not in room.policy.projects:
        room.notify(
            f"The config no longer has project {code(project)}, so this room is back in its own directory.", None
        )
        tasks.open_new(room, None)
    before, now = state.applied_policy, AppliedPolicy.of(room.policy)
    if before == now:
        return
    state.applied_policy = now
    room.forget_conditions("refused:")
    admission.review_open_requests(room)
    if before:
        _review_grants(room, before, now)
        room.call_within(0)  # the next observation reviews a running prompt
        if state.turn and not _approves_as_much(before, now):
            _withdraw_unsent_approvals(state.turn)
        if state.turn and before.approval_mode != now.approval_mode:
            approvals.reconsider(room, state.turn)


def review_running_prompt(room: Room, turn: Turn) -> None:
    """OpenCode reads a session's rules once for each prompt, so a prompt that is running has to be stopped."""
    before, now = turn.sent_under, AppliedPolicy.of(room.policy)
    if before is None:
        return
    if before.place != now.place:
        text = "I stopped this turn, because the room was moved to another directory. Use `/new`, then ask again."
        lifecycle.fail(room, turn, Problem(text), "band-runtime")
    elif before.runtime != "confined" and now.runtime == "confined":
        text = "I stopped this turn, because the room is now confined and the turn was not. Ask me to go on."
        lifecycle.fail(room, turn, Problem(text), "band-runtime")
    elif before.approval_mode == "auto_accept" and now.approval_mode != "auto_accept":
        room.audit(None, "turn", "paused", "approval_mode")
        room.notify(f"Approvals are now `{now.approval_mode}`, for the rest of this turn too.", turn.request.requester)
        lifecycle.hold(room, turn)


def _approves_as_much(before: AppliedPolicy, now: AppliedPolicy) -> bool:
    is_same_mode = (before.place, before.approval_mode) == (now.place, now.approval_mode)
    return is_same_mode and _keeps_its_deciders(before, now)


def _keeps_its_deciders(before: AppliedPolicy, now: AppliedPolicy) -> bool:
    """Every approver is still one, and a timeout decides as it did."""
    return before.approval_timeout_reply == now.approval_timeout_reply and set(before.approvers) <= set(now.approvers)


def _withdraw_unsent_approvals(turn: Turn) -> None:
    """If OpenCode still waits for one, the next observation finds the ask, and the new policy decides it."""
    for answer in list(turn.answers.values()):
        if isinstance(answer, PermissionAnswer) and answer.decision != "reject":
            del turn.answers[answer.ask_id]


def _review_grants(room: Room, before: AppliedPolicy, now: AppliedPolicy) -> None:
    def still_holds(grant: Grant) -> bool:
        if before.place != now.place:
            return False
        if grant.granted_by:
            return room.is_approver(grant.granted_by)
        # It came from a timeout, or from a release that did not record who gave it.
        return _keeps_its_deciders(before, now)

    revoked = [grant for grant in room.state.grants if not still_holds(grant)]
    for grant in revoked:
        room.state.grants.remove(grant)
        room.audit(None, f"{grant.name}: {grant.pattern}", "revoked", "policy_changed")
    if revoked:
        text = f"My config has changed, so I took back {counted(len(revoked), '`always` approval')}. See `/approvals`."
        room.notify(text, None)
