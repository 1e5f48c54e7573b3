"""An agent's way to its forge, and the one thing that a turn reads there."""

import asyncio
from functools import partial
from hashlib import sha256

from band_opencode.band.http import Session
from band_opencode.core.forge import wording
from band_opencode.core.jobs import ReadFailingLogs
from band_opencode.core.model.problems import Problem
from band_opencode.forges.api import ForgeDown
from band_opencode.forges.repositories import Forge
from band_opencode.settings.resolved import ForgeSettings
from band_opencode.store.journal import Journal

MAX_LOGS = 8
LOG_WAITS_S = (2, 15, 60)  # between tries, while the forge is down


def open_forge(settings: ForgeSettings, http: Session, journal: Journal) -> Forge:
    return Forge(settings, http.new_client, partial(_require_the_first_url, settings, journal))


def _require_the_first_url(settings: ForgeSettings, journal: Journal, url: str) -> None:
    """A model that is not confined can change the remote, and must not get the token sent to a host of its choice."""
    fact = f"forge_url {sha256(settings.token.get_secret_value().encode()).hexdigest()[:16]}"
    if (first := journal.fact(fact)) is None:
        journal.set_fact(fact, url)
    elif first != url:
        raise Problem(
            f"The remote is on {url}, and my token is for {first}. If that is right, the operator should set `url`."
        )


async def failing_logs(forge: Forge, remote: str, job: ReadFailingLogs) -> str:
    """The model can still run the checks itself, so in the end it goes on without."""
    waits_s = list(LOG_WAITS_S)
    while True:
        try:
            repository = forge.repository(remote)
            checks = [each for each in await repository.checks(job.commit) if each.state == "failed"]
            parts = [] if job.names else [wording.of_checks(checks)]
            for check in [each for each in checks if each.name in job.names or not job.names][:MAX_LOGS]:
                if log := wording.useful_end(await repository.log(check)):
                    parts.append(f"The end of the log of {check.name}:\n{log}")
            return "\n\n".join(parts)
        except Problem as problem:
            if not (isinstance(problem, ForgeDown) and waits_s):
                return f"The logs could not be read. {problem}"
        await asyncio.sleep(waits_s.pop(0))
