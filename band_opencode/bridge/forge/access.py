"""An agent's way to its forge, and the one thing that a turn reads there."""

import asyncio

from band_opencode.band.http import Session
from band_opencode.core.forge import wording
from band_opencode.core.jobs import FailingLogs, ReadFailingLogs
from band_opencode.core.model.forge import CiCheck
from band_opencode.core.model.problems import Problem
from band_opencode.forges.api import ForgeDown
from band_opencode.forges.protocol import Repository
from band_opencode.forges.repositories import Forge
from band_opencode.settings.resolved import ForgeSettings
from band_opencode.store.journal import Journal

MAX_LOGS = 8
LOG_WAITS_S = (2, 15, 60)  # between tries, while the forge is down


def open_forge(settings: ForgeSettings, http: Session, journal: Journal) -> Forge:
    def first_url(fact: str, url: str) -> str:
        if journal.fact(fact) is None:
            journal.set_fact(fact, url)
        return journal.fact(fact) or url

    return Forge(settings, http.new_client, first_url)


async def failing_logs(forge: Forge, remote: str, job: ReadFailingLogs) -> FailingLogs:
    """The model can still run the checks itself, so in the end it goes on without."""
    waits_s = list(LOG_WAITS_S)
    while True:
        try:
            return await _read_logs(forge.repository(remote), job)
        except Problem as problem:
            if not (isinstance(problem, ForgeDown) and waits_s):
                return FailingLogs(f"The logs could not be read. {problem}")
        await asyncio.sleep(waits_s.pop(0))


async def _read_logs(repository: Repository, job: ReadFailingLogs) -> FailingLogs:
    async def failures(commit: str) -> list[CiCheck]:
        return [check for check in await repository.checks(commit) if check.state == "failed"]

    failed = [check for check in await failures(job.commit) if check.name in job.names or not job.names]
    if failed and job.base:
        on_the_base = {check.name for check in await failures(await repository.branch_tip(job.base))}
        failed = [check for check in failed if check.name not in on_the_base]
        if not failed:
            return FailingLogs("", is_as_on_the_base=True)
    parts = [] if job.names else [wording.of_checks(failed)]
    for check in failed[:MAX_LOGS]:
        if log := wording.useful_end(await repository.log(check)):
            parts.append(f"The end of the log of {check.name}:\n{log}")
    return FailingLogs("\n\n".join(parts))
