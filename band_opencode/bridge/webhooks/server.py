"""`POST /hooks/AGENT/NAME`, on a listener of its own. It answers 2xx only once a delivery is stored or filtered out."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

import structlog
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from band_opencode.bridge.agent import AgentRunner
from band_opencode.bridge.submissions import NotNow, QueueFull
from band_opencode.bridge.titles import UnknownRoom
from band_opencode.bridge.webhooks import deliveries
from band_opencode.core.events import Submitted, TurnedAway
from band_opencode.core.model.requests import FromWebhook
from band_opencode.core.output.text import beginning
from band_opencode.core.secrets import Secrets
from band_opencode.net.hosting import serving
from band_opencode.net.listening import listen_at
from band_opencode.settings.tables import WebhookTable
from band_opencode.tasks import Pacer

log = structlog.get_logger()

MAX_BODY_BYTES = 2_000_000
MAX_PAYLOAD_CHARS = 40_000  # for the model
BODY_TIMEOUT_S = 10
DELIVERIES_PER_S = 50
MAX_IN_PROGRESS = 100
FLOOD_PAUSE_S = 1  # a sender that gets its refusal at once only comes back the sooner
RETRY_AFTER_S = 30


class Webhooks:
    def __init__(self, agents: Mapping[str, AgentRunner], secrets: Secrets) -> None:
        self._agents = agents
        self._secrets = secrets
        self._pacer = Pacer(DELIVERIES_PER_S)
        self._in_progress = 0
        self.app = Starlette(routes=[Route("/{path:path}", self._answer, methods=["GET", "POST"])])

    async def _answer(self, request: Request) -> Response:
        """Every request waits its turn, so that a flood takes only a sliver of the loop that the rooms share."""
        if self._in_progress >= MAX_IN_PROGRESS:
            await asyncio.sleep(FLOOD_PAUSE_S)
            return _response(429, f"Too many requests: the limit is {DELIVERIES_PER_S} a second.")
        self._in_progress += 1
        try:
            await self._pacer.wait(0)
            return await self._deliver(request)
        except HTTPException as refusal:
            return _response(refusal.status_code, refusal.detail)
        except UnknownRoom as error:
            log.warning("a webhook has no room", path=request.url.path, cause=str(error))
            return _response(
                404, "This webhook's `room` is not exactly one of the agent's rooms. See the bridge's log."
            )
        except NotNow as error:
            log.warning("a webhook's delivery could not be taken", path=request.url.path, cause=str(error))
            return _response(429, str(error))
        finally:
            self._in_progress -= 1

    async def _deliver(self, request: Request) -> Response:
        agent, name = self._addressee(request)
        hook, headers = agent.settings.webhooks[name], request.headers
        body = await _read_body(request)
        if not deliveries.is_authentic(headers, body, hook.secret.get_secret_value(), time.time()):
            log.warning("refused a webhook's delivery", agent=agent.name, webhook=name)
            raise HTTPException(
                401, "It has no valid X-Hub-Signature-256, webhook-signature, X-Gitlab-Token or bearer token."
            )
        if deliveries.is_ping(headers):
            return _response(200, "Filtered out: a ping starts no work. The secret is right.")
        payload = deliveries.payload_of(body)
        agent.hasten_polling(deliveries.as_text(payload))
        if path := deliveries.unmet_condition(payload, deliveries.event_of(headers), hook.table.when):
            return _response(200, f"Filtered out: `{path}` does not match.")

        return await self._submit(agent, hook.table, self._origin(name, hook.table, payload), headers)

    async def _submit(
        self, agent: AgentRunner, table: WebhookTable, origin: FromWebhook, headers: deliveries.Headers
    ) -> Response:
        key = None if origin.branch == "" else origin.key  # that one will fail, and must not use the key up
        request_id = f"webhook:{origin.name}:{deliveries.id_of(headers, key)}"
        submitted = Submitted(request_id, origin, table.prompt, fresh=table.fresh, ship=table.ship)
        submissions = await agent.submissions()
        its_tasks_room = origin.branch and submissions.room_with_branch(origin.branch)
        room_id = its_tasks_room or await submissions.find_room(table.room)
        try:
            is_new = await submissions.submit(room_id, submitted)
        except QueueFull as full:
            is_from_gitlab = "x-gitlab-event" in headers  # which disables a hook that is refused a few times
            submissions.turn_away(room_id, TurnedAway(submitted, str(full), is_lost=is_from_gitlab))
            return _response(200 if is_from_gitlab else 429, f"Not run. {full}")
        return _response(202, "Stored.") if is_new else _response(200, "Stored already: this is a redelivery.")

    def _origin(self, name: str, table: WebhookTable, payload: object) -> FromWebhook:
        branch = key = None
        if table.branch_from:
            branch = deliveries.text_at(payload, table.branch_from).removeprefix("refs/heads/")
        if table.key_from:
            key = self._secrets.mask(deliveries.text_at(payload, table.key_from))
        text = beginning(self._secrets.mask(deliveries.as_text(payload)), MAX_PAYLOAD_CHARS)
        return FromWebhook(name, text, branch, key)

    def _addressee(self, request: Request) -> tuple[AgentRunner, str]:
        match request.method, request.path_params["path"].rstrip("/").split("/"):
            case "POST", ["hooks", agent_name, name]:
                if (agent := self._agents.get(agent_name)) and name.lower() in agent.settings.webhooks:
                    return agent, name.lower()
        raise HTTPException(404, "There is no such webhook. Use POST /hooks/AGENT/NAME.")


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {BODY_TIMEOUT_S} s.") from None
    return bytes(body)


def _response(status: int, reason: str) -> Response:
    headers = {"Connection": "close"} | ({"Retry-After": str(RETRY_AFTER_S)} if status == 429 else {})
    return PlainTextResponse(f"{reason}\n", status, headers)


def serve_webhooks(
    listen: str, agents: Mapping[str, AgentRunner], secrets: Secrets
) -> AbstractAsyncContextManager[None]:
    return serving(Webhooks(agents, secrets).app, *listen_at(listen, "webhooks.listen"), is_public=True)
