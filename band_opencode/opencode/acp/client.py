"""Our end of the protocol: what the agent tells us and asks us.

Text and tool updates are dropped, a replayed history with them: narration comes from the stored session.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from acp.schema import (
    AllowedOutcome,
    ConfigOptionUpdate,
    DeniedOutcome,
    PermissionOption,
    RequestPermissionResponse,
    ToolCallUpdate,
)

from band_opencode.core.asks.types import Decision
from band_opencode.opencode.acp.options import Options

_KINDS: dict[Decision, str] = {"once": "allow_once", "always": "allow_always", "reject": "reject_once"}


@dataclass(frozen=True, slots=True)
class Request:
    """An open `session/request_permission`. It holds back the session's later ones."""

    call_id: str
    options: Sequence[PermissionOption]
    outcome: asyncio.Future[AllowedOutcome | DeniedOutcome]

    def answer(self, decision: Decision) -> bool:
        """False if it cannot carry this decision."""
        option = next((option for option in self.options if option.kind == _KINDS[decision]), None)
        if option is None or self.outcome.done():
            return False
        self.outcome.set_result(AllowedOutcome(outcome="selected", option_id=option.option_id))
        return True

    def dismiss(self) -> None:
        if not self.outcome.done():
            self.outcome.set_result(DeniedOutcome(outcome="cancelled"))


class Client:
    def __init__(self, on_request: Callable[[], object]) -> None:
        self.options = Options()
        self.requests: list[Request] = []  # oldest first
        self._on_request = on_request

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        if isinstance(update, ConfigOptionUpdate):
            self.options.update(update.config_options)

    async def request_permission(
        self, session_id: str, tool_call: ToolCallUpdate, options: list[PermissionOption], **_: Any
    ) -> RequestPermissionResponse:
        request = Request(tool_call.tool_call_id, options, asyncio.get_running_loop().create_future())
        self.requests.append(request)
        try:
            self._on_request()
            return RequestPermissionResponse(outcome=await request.outcome)
        finally:
            self.requests.remove(request)
