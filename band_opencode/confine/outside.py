"""The OpenCode that a confined room would have if it were not confined."""

from dataclasses import dataclass

from band_opencode.core.model.problems import Problem
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.account import Account
from band_opencode.opencode.client import Refused
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.server import Server
from band_opencode.opencode.serving import Endpoint, server_for

# OpenCode loads the plugins of any folder that it is asked about. No model can have written in this one.
NO_PROJECT = "/usr/bin"
ANSWER_TIMEOUT_S = 10


@dataclass(frozen=True, slots=True)
class Outside:
    account: Account
    shared: Endpoint | None  # the operator's server, which may have another account's config, logins and sessions
    connections: Connections
    secrets: Secrets

    async def shared_server(self) -> Server | None:
        """None if there is none, which is usual once every room is confined. Raises `Refused`."""
        if self.shared is None:
            return None
        try:
            api, _ = await self.shared.detect(ANSWER_TIMEOUT_S)
        except Refused:
            raise
        except Problem:
            return None
        return server_for(api, self.secrets)
