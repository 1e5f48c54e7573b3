"""Who an agent's key belongs to, and whether Band still takes it."""

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

import structlog

from band_opencode.band.errors import KeyRefused, Refused, Unavailable
from band_opencode.band.rest import BandRest
from band_opencode.bridge.refusals import insist_on_identity, retry_band
from band_opencode.core.errors import SetupError
from band_opencode.core.model.chat import Identity
from band_opencode.settings import AgentSettings
from band_opencode.store.journal import Journal

log = structlog.get_logger()

KEY_CHECK_TIMEOUT_S = 20


class SignIn:
    def __init__(self, settings: AgentSettings, rest: BandRest, journal: Journal) -> None:
        self.trouble: str | None = None  # why it is still trying
        self._name = settings.name
        self._agent_id = settings.agent_id
        self._rest = rest
        self._journal = journal

    async def check_key(self) -> None:
        """Raises `SetupError` if signing in would. A Band that does not answer says nothing against the key."""
        with suppress(Unavailable, TimeoutError):
            self._check_identity(await asyncio.wait_for(self._ask_identity(), KEY_CHECK_TIMEOUT_S))

    async def identity(self) -> Identity:
        identity = await retry_band("signing in", self._ask_identity)
        self._check_identity(identity)
        if self._journal.fact("agent_id") is None:  # the state file is new
            self._journal.set_fact("first_started_at", str(time.time()))
            self._journal.set_fact("agent_id", identity.person.id)
        return identity

    def _check_identity(self, identity: Identity) -> None:
        agent_id = identity.person.id
        if self._agent_id and self._agent_id.lower() != agent_id.lower():
            raise SetupError(f"The key of agent {self._name} belongs to {agent_id}. Correct `agent_id`, or remove it.")
        if self._journal.fact("agent_id") not in (None, agent_id):
            raise SetupError(
                f"The state file of agent {self._name} belongs to another Band agent. "
                "Give this one a new name in the config, or move that file away."
            )

    async def _ask_identity(self) -> Identity:
        try:
            identity = await insist_on_identity(self._rest)
        except KeyRefused:
            raise self._refused_key() from None
        except Refused as refusal:
            raise SetupError(
                f"{refusal} for agent {self._name}. Check `rest_url`, and that the key is an agent's."
            ) from None
        except Unavailable as error:
            self.trouble = f"Still trying to sign in at `rest_url`. {error}."
            raise
        self.trouble = None
        return identity

    async def check_key_when_in_doubt(self) -> NoReturn:
        while True:
            await self._rest.key_is_in_doubt.wait()
            try:
                await insist_on_identity(self._rest)
            except KeyRefused:
                raise self._refused_key() from None
            except (Refused, Unavailable) as error:
                log.warning("could not check the agent's key", cause=str(error))
            self._rest.key_is_in_doubt.clear()

    def _refused_key(self) -> SetupError:
        return SetupError(f"Band refused the key of agent {self._name}. Copy a new one from the agent's page on Band.")
