"""Sorts the rooms by the OpenCode that they run on, and has each one checked: shared, our own, or in a sandbox."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.cli.doctor import confined, sandbox, unconfined
from band_opencode.cli.doctor.findings import Finding, fail
from band_opencode.cli.doctor.model_trial import ModelTrial
from band_opencode.cli.doctor.tool_trial import ToolTrial
from band_opencode.cli.doctor.visit import Use, Visit
from band_opencode.core.errors import SetupError
from band_opencode.core.secrets import Secrets
from band_opencode.daemon.runtimes import configured_endpoint
from band_opencode.opencode.acp.launcher import operator_config
from band_opencode.opencode.brief_server import brief_server
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.plugin import CONFIG
from band_opencode.settings import Settings


async def examine(settings: Settings, secrets: Secrets, uses: list[Use], *, private: bool) -> AsyncIterator[Finding]:
    on_shared: list[Use] = []
    on_our_own: list[Use] = []
    by_sandbox: dict[object, list[Use]] = {}
    for use in uses:
        if use.policy.is_confined:
            by_sandbox.setdefault(sandbox.kind_of(use.policy), []).append(use)
        elif use.policy.runtime == "serve" and not private:
            on_shared.append(use)
        else:
            on_our_own.append(use)

    async with (
        open_session() as band,
        aclosing(Connections()) as connections,
        aclosing(ToolTrial(BandRest(band, settings.band.rest_url, ""), secrets)) as tools,
    ):
        visit = Visit(settings, secrets, connections, tools, ModelTrial())
        shared = None if private else configured_endpoint(connections, settings)
        if shared and on_shared:
            async for finding in unconfined.examine(visit, shared, on_shared, is_shared=True):
                yield finding
        if on_our_own:
            async for finding in _our_own(visit, on_our_own):
                yield finding
        for alike in by_sandbox.values():
            async for finding in confined.examine(visit, shared, alike):
                yield finding


async def _our_own(visit: Visit, uses: list[Use]) -> AsyncIterator[Finding]:
    environment = visit.settings.child_environment()
    if any(use.policy.runtime == "acp" for use in uses):
        try:
            operator_config(environment.get(CONFIG, ""))
        except SetupError as error:
            yield fail("acp", str(error))
            return  # OpenCode may not start with it either
    try:
        async with brief_server(visit.connections, environment) as endpoint:
            async for finding in unconfined.examine(visit, endpoint, uses, is_shared=False):
                yield finding
    except SetupError as error:
        yield fail("opencode", str(error))
