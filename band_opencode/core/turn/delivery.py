"""The last phases of a turn that ships, from the commit to the pull request. Each step is safe to repeat."""

from dataclasses import replace
from typing import Any

from band_opencode.core import jobs
from band_opencode.core.forge import fixes, outbox
from band_opencode.core.model.problems import Problem, RemoteUnreachable
from band_opencode.core.model.shipping import Setback, Shipment
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output import shipping as wording
from band_opencode.core.output.text import duration
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, Phase, Turn
from band_opencode.core.turn import accounting, describing, lifecycle, worktrees

MAX_SETBACKS = 3  # that go back to the model, for one request
MAX_SHIP_OUTPUT_CHARS = 2_000
PUSHES_REMEMBERED = 3
REMOTE_WAITS_S = (5, 10, 15, 30, 60, 120, 120, 240)  # between the tries of a remote that does not answer


def next_step(room: Room, turn: Turn) -> jobs.DeliveryJob:
    """Raises `Problem` if there is no branch to ship."""
    policy, request, worktree, shipment = room.policy, turn.request, room.worktree, turn.shipment
    if worktree is None or not policy.has_own_branches:
        raise Problem(worktrees.why_there_is_none(room))
    if len(room.state.forge_outbox) >= outbox.MAX_POSTS:
        raise Problem(f"{outbox.MAX_POSTS} posts are waiting for the forge, which is the limit, so I pushed nothing.")
    author = room.agent.name
    attempt = f"{request.id} {request.shipping.setbacks} {worktree.merges}"
    if shipment is None:
        squash = any(key not in request.shipping.overruled for key in worktree.findings)
        message = describing.commit_message(room, turn)
        is_after_a_setback = request.shipping.setbacks > 0
        return jobs.Commit(None, policy, worktree, attempt, message, author, squash, is_after_a_setback)
    match turn.phase:
        case Phase.CATCHING_UP:
            return jobs.CatchUp(None, policy, worktree, shipment, attempt, author)
        case Phase.SEARCHING:
            return jobs.Search(None, policy, worktree, shipment, request.shipping.overruled, room.agent.secrets)
        case Phase.CHECKING:
            return jobs.RunCheck(None, policy, worktree, shipment, attempt)
        case Phase.SIGNING:
            return jobs.Sign(None, policy, worktree, shipment, describing.handles(room))
        case Phase.PUSHING:
            return jobs.Push(None, policy, worktree, shipment)
        case _:
            title, summary = describing.title_and_summary(room, turn)
            return jobs.RunShipCommand(None, policy, worktree, shipment, request.id, title, summary)


def step_done(room: Room, turn: Turn, job: jobs.DeliveryJob, result: Shipment | Setback | str) -> None:
    if isinstance(job, jobs.RunCheck):
        _note_check(room, turn, result)
    if isinstance(result, Setback):
        _mend_or_fail(room, turn, result)
    elif isinstance(result, str):
        _update_worktree(room, ship_output=room.agent.secrets.mask(result).strip()[-MAX_SHIP_OUTPUT_CHARS:])
        _after_the_push(room, turn)
    else:
        turn.shipment = result
        _go_on(room, turn, result, job.worktree)


def _go_on(room: Room, turn: Turn, shipment: Shipment, worktree: Worktree) -> None:
    task, request, is_asked = room.state.task, turn.request, turn.request.shipping.is_asked
    owes_ship_command = room.policy.ship_command and worktree.ship_output is None
    owes_a_pull_request = room.agent.has_forge and not (task.pull_request or outbox.is_waiting(room, task))
    was_cut_short = request.shipping.has_begun_to_push
    is_wanted_anyway = is_asked or owes_ship_command or owes_a_pull_request or was_cut_short
    is_worth_pushing = shipment.is_new or is_wanted_anyway or request.forge_event == "conflict"
    match turn.phase:
        case Phase.COMMITTING if not (shipment.commits and is_worth_pushing):
            _update_worktree(room, findings=())
            _end(room, turn, wording.nothing_to_ship(turn, shipment))
            return
        case Phase.CATCHING_UP if closed := outbox.closed_with_the_same_change(room, shipment):
            _end(
                room, turn, f"I pushed nothing, because the pull request with this same change was closed: {closed.url}"
            )
            return
        case Phase.SEARCHING:
            _update_worktree(room, findings=(), has_litter=True)
        case Phase.CHECKING if shipment.ci_files and not is_asked:
            accounting.note_shipping(room, turn, "awaits approval")
            lifecycle.fail(room, turn, Problem(wording.awaits_approval(room, shipment)), "band-runtime")
            return
        case Phase.SIGNING:
            turn.request = turn.request.with_shipping(has_begun_to_push=True)
        case Phase.PUSHING:
            _update_worktree(room, pushed=tuple(dict.fromkeys([shipment.commit, *worktree.pushed]))[:PUSHES_REMEMBERED])
            fixes.note_commit(room, task, shipment.commit)
            if request.fixes_commit is None and not shipment.was_up_to_date:
                task.fix_tries = 0
            if not owes_ship_command:
                _after_the_push(room, turn)
                return
    lifecycle.deliver_further(turn)


def _after_the_push(room: Room, turn: Turn) -> None:
    assert turn.shipment
    if room.agent.has_forge:
        outbox.publish(room, turn, turn.shipment)
        lifecycle.wait_for_the_pull_request(turn)
    else:
        _end(room, turn, wording.shipped(room, turn, is_output_old=turn.phase is Phase.PUSHING))


def end_with_the_pull_request(room: Room, turn: Turn, news: str, has_failed: bool = False) -> None:
    text = f"{wording.shipped(room, turn)}\n{news}"
    if has_failed:
        lifecycle.fail(room, turn, Problem(f"{text}{wording.way_back(room)}"), "band-runtime")
    else:
        _end(room, turn, text)


def _note_check(room: Room, turn: Turn, result: Shipment | Setback | str) -> None:
    _update_worktree(room, has_litter=False)
    if room.policy.check_command:
        turn.account.check = "failed" if isinstance(result, Setback) and result.kind == "check" else "passed"


def _mend_or_fail(room: Room, turn: Turn, setback: Setback) -> None:
    shipping, text = turn.request.shipping, room.agent.secrets.mask(setback.text)
    if setback.findings:
        _update_worktree(room, findings=(*shipping.overruled, *(finding.key for finding in setback.findings)))
        for finding in setback.findings:
            room.audit(None, finding.text, "refused", "findings")
    if shipping.setbacks >= MAX_SETBACKS or room.is_over_budget:
        lifecycle.fail(room, turn, Problem(wording.gave_up(room, setback.kind, text)), "band-runtime")
        return
    room.notify(f"{text}\nThat goes back to the model: try {shipping.setbacks + 1} of {MAX_SETBACKS}.", None)
    lifecycle.mend(room, turn, wording.for_the_model(room, setback.kind, text))


def step_failed(room: Room, turn: Turn, problem: Problem) -> None:
    tries = room.in_flight.failed_calls
    if isinstance(problem, RemoteUnreachable) and tries <= len(REMOTE_WAITS_S):
        room.in_flight.next_call_at = room.now + REMOTE_WAITS_S[tries - 1]
        if turn.first_time("remote unreachable"):
            text = f"The remote does not answer. I will try to push for {duration(sum(REMOTE_WAITS_S))}"
            room.notify(f"{text}, and `/stop` gives up.", None)
        return
    if turn.has_pushed:
        problem = Problem(f"{wording.shipped(room, turn)} {problem}")
    lifecycle.fail(room, turn, Problem(f"{problem}{wording.way_back(room)}"), "band-runtime")


def _update_worktree(room: Room, **changes: Any) -> None:
    task = room.state.task
    assert task.worktree
    task.worktree = replace(task.worktree, **changes)


def _end(room: Room, turn: Turn, text: str) -> None:
    _update_worktree(room, title="", summary="")
    accounting.note_shipping(room, turn, "pushed" if turn.has_pushed else "no change")
    lifecycle.decide(room, turn, Outcome.REPLIED if text or turn.has_replied else Outcome.SILENT)
    if text:
        room.say(text, [room.addressee(turn.request)])
        accounting.note_for_send(room, turn, text)
