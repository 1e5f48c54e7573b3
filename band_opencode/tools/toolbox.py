"""One agent's tools, and the checks that every call to them passes."""

import asyncio
import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import structlog
from pydantic_core import to_jsonable_python

from band_opencode.band.errors import BandError, Unavailable
from band_opencode.band.rest import BandRest
from band_opencode.core.model.chat import Identity
from band_opencode.core.secrets import Secrets
from band_opencode.tools.caller import Caller, Identify, ToolError
from band_opencode.tools.file_index import FileIndex
from band_opencode.tools.groups import GROUPS
from band_opencode.tools.tool import Call, Image, Tool

log = structlog.get_logger()

CALL_TIMEOUT_S = 50.0  # OpenCode gives up after 60 s
MAX_RESULT_LENGTH = 48_000

CHAT_TOOL_NAMES = frozenset(tool.name for tool in GROUPS["chat"])


@dataclass(frozen=True, slots=True)
class Result:
    content: str | Image
    is_error: bool = False


class Toolbox:
    def __init__(
        self,
        rest: BandRest,
        identity: Identity,
        capabilities: Collection[str],
        custom: Sequence[Tool],
        identify: Identify,
        secrets: Secrets,
    ) -> None:
        groups = [name for name in GROUPS if name in ("chat", *capabilities) and identity.may_use(name)]
        self.tools: tuple[Tool, ...] = (*(tool for name in groups for tool in GROUPS[name]), *custom)
        self.names = tuple(tool.name for tool in self.tools)
        schemas = {tool.name: (tool.description, tool.schema) for tool in self.tools}
        self.fingerprint = hashlib.sha256(json.dumps(schemas, sort_keys=True).encode()).hexdigest()[:16]
        self._by_name = {tool.name: tool for tool in self.tools}
        self._rest = rest
        self._identity = identity
        self._identify = identify
        self._secrets = secrets
        self._files = FileIndex(rest)

    async def call(self, name: str, arguments: dict[str, Any], session_id: str | None = None) -> Result:
        """Never raises: whatever goes wrong becomes words for the model."""
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                value = await self._run(name, arguments, session_id)
            return Result(value if isinstance(value, Image) else self._as_text(value))
        except ToolError as error:
            problem = str(error)
        except BandError as error:
            problem = _explain(error)
        except TimeoutError:
            problem = f"The tool did not finish within {CALL_TIMEOUT_S:g} s. It may still have had its effect."
        except Exception:
            log.exception("a tool failed", tool=name)
            problem = "The tool failed unexpectedly. The operator's log has the details."
        return Result(self._as_text(problem), is_error=True)

    async def _run(self, name: str, raw: dict[str, Any], session_id: str | None) -> object:
        if not (tool := self._by_name.get(name)):
            self._audit_refusal(name, None, "unknown_tool")
            raise ToolError(f"There is no such tool. The tools are: {', '.join(self.names)}.")
        if not (caller := await self._identify(name, raw, session_id)):
            self._audit_refusal(name, None, "unknown_session")
            raise ToolError("This tool works only in a turn that a Band room started.")
        arguments = tool.validate(self._with_room_checked(tool, caller, self._secrets.mask_within(raw)))
        value = await tool.run(Call(caller, self._rest, self._identity, self._files), **arguments)
        if tool.acts:
            caller.acted()
        return value

    def _with_room_checked(self, tool: Tool, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
        """Models also write `room_id`, and pass a room to tools that need none. Both are fine if it is theirs."""
        alias = None if "room_id" in tool.parameters else arguments.pop("room_id", None)
        room_id = arguments.pop("chat_id", None) or alias
        needs_room = "chat_id" in tool.parameters
        if not room_id and needs_room:
            raise ToolError(f'chat_id is missing. Call again with chat_id "{caller.room_id}".')
        if room_id and not (isinstance(room_id, str) and caller.may_use(room_id)):
            self._audit_refusal(tool.name, caller.room_id, "own_room_only", target=str(room_id)[:80])
            raise ToolError(f'That chat_id is not your room. Call again with chat_id "{caller.room_id}".')
        return arguments | {"chat_id": room_id} if needs_room else arguments

    def _audit_refusal(self, tool_name: str, room_id: str | None, rule: str, **more: str) -> None:
        handle = self._identity.person.label
        names = {"who": handle, "who_handle": handle}
        log.info("audit", decision="refused", what=tool_name[:80], **names, room=room_id, rule=rule, **more)

    def _as_text(self, value: object) -> str:
        # Masking comes first: escaping or cutting could change a secret just enough for it to be missed.
        masked = self._secrets.mask_within(value if isinstance(value, str) else to_jsonable_python(value, fallback=str))
        text: str = masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False, separators=(",", ":"))
        if (excess := len(text) - MAX_RESULT_LENGTH) > 0:
            text = f"{text[:MAX_RESULT_LENGTH]}\n[{excess} more characters were cut. Ask for less at a time.]"
        return text.encode(errors="replace").decode()


def _explain(error: BandError) -> str:
    if not isinstance(error, Unavailable):
        return str(error)
    if error.maybe_done:
        return f"{error}. If this call changes something, check whether it did before you repeat it."
    return f"{error}. Nothing was done; try again later."
