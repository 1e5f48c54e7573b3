"""Carries out a room's calls and jobs, and turns each result into an event."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import assert_never

import structlog

from band_opencode import git
from band_opencode.band.errors import NotInRoom, Refused
from band_opencode.bridge.forge.access import failing_logs
from band_opencode.bridge.refusals import GivenUp, insist, insist_for_a_while
from band_opencode.bridge.services import Services
from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.jobs import (
    ForgetWorktree,
    GitJob,
    Job,
    ReadCheckedOut,
    ReadFailingLogs,
    ReadProjectCommands,
    RemoveWorktree,
)
from band_opencode.core.model import attachments
from band_opencode.core.model.chat import Attachment
from band_opencode.core.model.problems import Problem, ProgramCutOff, Unreachable
from band_opencode.core.model.worktrees import Kept, Removed
from band_opencode.opencode.protocol import RoomRuntime

log = structlog.get_logger()

DOWNLOAD_WAIT_S = 60


async def perform(call: fx.Call, room_id: str, runtime: RoomRuntime, services: Services) -> ev.CallResult:
    match call:
        case fx.Recall():
            return await _recall(call, room_id, services)
        case fx.TurnJob():
            return ev.TurnJobDone(call.turn, call.job, await _do_for_a_turn(call.job, room_id, runtime, services))
        case fx.Prepare():
            return ev.Prepared(call.turn, *await runtime.prepare(call.session, call.choices), call.choices)
        case fx.Send():
            files = await asyncio.gather(*(_fetch(file, room_id, services) for file in call.prompt.attachments))
            await runtime.send(call.session, call.prompt, files)
            return ev.Sent(call.turn)
        case fx.Reconcile():
            if call.steer:
                await runtime.steer(call.session, call.steer)
            for answer in call.answers:
                await runtime.answer(call.session, answer)
            if call.abort:
                await runtime.abort(call.session)
            return ev.Observed(call.turn, await runtime.observe(call.session, call.prompt_id, call.steer_ids))
        case _:
            assert_never(call)


async def perform_job(job: Job, room_id: str, runtime: RoomRuntime, services: Services) -> object:
    if isinstance(job, RemoveWorktree):
        return await _remove(job, room_id, runtime, services)
    if isinstance(job, ReadFailingLogs):
        assert services.forge
        return await failing_logs(services.forge, str(await git.perform(job.remote, runtime.perform)), job)
    deadline = asyncio.timeout(job.timeout_s if isinstance(job, ReadProjectCommands | ReadCheckedOut) else None)
    try:
        async with deadline:
            return await (git.perform(job, runtime.perform) if isinstance(job, GitJob) else runtime.perform(job))
    except TimeoutError:
        raise Problem("OpenCode did not answer in time.") from None


async def _remove(job: RemoveWorktree, room_id: str, runtime: RoomRuntime, services: Services) -> object:
    if other_agent := services.who_works_in(job.worktree.path, room_id):
        return Kept(f"{other_agent} is working in it", is_for_its_work=False)
    result = await git.perform(job, runtime.perform)
    if isinstance(result, Removed):
        with suppress(Problem):  # a restart of OpenCode frees that memory too
            await runtime.perform(ForgetWorktree(None, job.worktree))
    return result


async def _do_for_a_turn(job: Job, room_id: str, runtime: RoomRuntime, services: Services) -> object:
    try:
        return await perform_job(job, room_id, runtime, services)
    except (Unreachable, ProgramCutOff):
        raise
    except Problem as problem:
        if isinstance(job, RemoveWorktree):  # an old folder that cannot be removed is no reason to fail
            return Kept(f"its removal failed. {str(problem).removesuffix('.')}")
        raise


async def _recall(call: fx.Recall, room_id: str, services: Services) -> ev.Recalled:
    read = partial(services.room_history.recall, room_id)
    try:
        return ev.Recalled(call.turn, *await insist_for_a_while("this room's history", read, services.rest, room_id))
    except NotInRoom:
        services.on_found(room_id, "removed")  # which holds the turn, so that it ignores this result
    except (Refused, GivenUp) as refusal:
        log.warning("band refused a room's history", cause=str(refusal))
    return ev.Recalled(call.turn, (), None)


async def _fetch(attachment: Attachment, room_id: str, services: Services) -> attachments.File:
    limit = attachments.size_limit(attachment)
    if attachment.size > limit:
        return attachments.File(attachment, None)
    try:
        async with asyncio.timeout(DOWNLOAD_WAIT_S):
            download = partial(services.rest.download, room_id, attachment.id, limit)
            data = await insist("a file", download, services.rest, room_id)
    except (Refused, TimeoutError) as error:
        log.warning("could not download an attachment", cause=str(error) or "timeout")
        return attachments.File(attachment, None)
    return attachments.File(attachment, data)
