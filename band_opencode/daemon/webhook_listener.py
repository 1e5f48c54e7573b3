"""The webhooks' listener, which a reload can open, move or close."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from band_opencode.bridge.agent import AgentRunner
from band_opencode.core.secrets import Secrets


class WebhookListener:
    def __init__(self, agents: Mapping[str, AgentRunner], secrets: Secrets) -> None:
        self._agents = agents
        self._secrets = secrets
        self._address: str | None = None
        self._serving = AsyncExitStack()

    @asynccontextmanager
    async def moving_to(self, address: str | None) -> AsyncIterator[None]:
        """It stays at the old address if the new one cannot be had, or the block raises."""
        if address == self._address:
            yield
            return
        old = self._address
        is_in_its_own_way = bool(old and address and _port(old) == _port(address))
        if is_in_its_own_way:
            await self.aclose()
        try:
            async with await self._open(address) as serving:
                yield
                await self.aclose()
                self._address, self._serving = address, serving.pop_all()
        except Exception:
            if is_in_its_own_way:
                self._address = None  # so that the next reload tries again, should the port be lost meanwhile
                self._serving, self._address = await self._open(old), old
            raise

    async def aclose(self) -> None:
        await self._serving.aclose()

    async def _open(self, address: str | None) -> AsyncExitStack:
        serving = AsyncExitStack()
        if address:
            from band_opencode.bridge.webhooks.server import serve_webhooks  # most daemons never pay for its imports

            await serving.enter_async_context(serve_webhooks(address, self._agents, self._secrets))
        return serving


def _port(address: str) -> str:
    return address.rpartition(":")[2]
