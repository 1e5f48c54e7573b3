"""A streaming OpenAI-compatible model that plays scripts.

`script()` returns a marker to put in a message. Each request is answered from the conversation it carries: the last
marker in a user message picks the script, and the number of answers since then picks the step. Scripts therefore
survive retries, restarts of OpenCode and any number of sessions at once.
"""

import asyncio
import json
import re
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Self, TypeVar

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from band_opencode.standins.hosting import Changes, Host
from band_opencode.standins.script import Answer, Call, Calls, Fail, Gate, ModelRequest, Say, Step, steps_left

__all__ = ["Call", "Calls", "Fail", "Gate", "ModelRequest", "Say", "ScriptedModel", "Step"]

T = TypeVar("T")

MAX_REQUESTS_KEPT = 2000

# OpenCode's own calls to the model, by how their system prompt begins.
HOUSEKEEPING = {
    "You are a title generator": Say("Scripted title"),
    "You are a context summarization agent": Say("Scripted summary"),
    "You are an anchored context summarization": Say("Scripted summary"),  # OpenCode 1.18
}
# OpenCode 2 asks for a summary in a last user message, and insists on its headings.
SUMMARY_REQUEST = "Do not include the <template> tags in your response."
SUMMARY = Say("## Objective\n- Scripted summary")


class ScriptedModel:
    def __init__(self) -> None:
        self.fallback: Step = Say("ok")
        self.usage = (100, 10)  # prompt and completion tokens, reported for every call
        self.cached_tokens = 0  # how many of those prompt tokens it reports as read from a cache
        self.answers_at_once = False  # each answer arrives as one chunk, as from a fast or a buffering provider
        self.requests: list[ModelRequest] = []  # oldest first, without title and compaction calls
        self._scripts: dict[str | None, tuple[Step, ...]] = {}
        self._changes = Changes()
        self._host = Host(Starlette(routes=[Route("/v1/chat/completions", self._complete, methods=["POST"])]))

    async def __aenter__(self) -> Self:
        await self._host.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._host.stop()

    @property
    def base_url(self) -> str:
        return f"{self._host.url}/v1"

    def script(self, *steps: Step) -> str:
        """Returns the marker that makes the model play `steps`."""
        marker = f"[script {len(self._scripts) + 1}]"
        self._scripts[marker] = steps
        return marker

    async def until(self, predicate: Callable[[], T | None], timeout: float = 30) -> T:
        """Wait for `predicate()`, and return its first truthy value."""
        return await self._changes.until(predicate, timeout)

    async def _complete(self, http: Request) -> Response:
        request = ModelRequest.parse(await http.json(), http.headers.get("x-session-id", ""))
        choosing = asyncio.create_task(self._choose(request))
        hung_up = asyncio.ensure_future(http.receive())
        try:
            await asyncio.wait([choosing, hung_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            hung_up.cancel()
            choosing.cancel()
        if not choosing.done():
            return Response(status_code=499)
        # A 500 would have OpenCode retry a broken script for a minute.
        answer = Fail(400, f"The script raised {error!r}") if (error := choosing.exception()) else choosing.result()
        if isinstance(answer, Fail):
            headers = {} if answer.retry_after is None else {"Retry-After": f"{answer.retry_after:g}"}
            return JSONResponse({"error": {"message": answer.message}}, answer.status, headers)
        if self.answers_at_once:
            return Response("".join([f async for f in self._stream(answer, request)]), media_type="text/event-stream")
        return StreamingResponse(self._stream(answer, request), media_type="text/event-stream")

    async def _choose(self, request: ModelRequest) -> Answer:
        for opening, canned in HOUSEKEEPING.items():
            if request.system.startswith(opening):
                return canned
        if SUMMARY_REQUEST in request.user_text and "## Objective" in request.user_text:
            return SUMMARY
        self.requests.append(request)
        del self.requests[:-MAX_REQUESTS_KEPT]
        self._changes.notify()

        steps = deque([*steps_left(self._scripts.get(request.marker, ()), request.position), self.fallback])
        while steps:
            match step := steps.popleft():
                case Say() | Call() | Calls():
                    return step
                case Fail():
                    if step.strikes(request.session_id):
                        return step
                case Gate():
                    step.reached += 1
                    self._changes.notify()
                    await step.wait()
                    if step.step is not None:
                        steps.appendleft(step.step)
                case _:
                    steps.appendleft(step(request))
        return Say("ok")

    async def _stream(self, answer: Say | Call | Calls, request: ModelRequest) -> AsyncIterator[str]:
        envelope = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion.chunk", "model": request.model}

        def frame(delta: dict[str, Any], finish: str | None = None, **extra: Any) -> str:
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return f"data: {json.dumps({**envelope, 'choices': choices, **extra})}\n\n"

        yield frame({"role": "assistant"})
        for delta in _deltas(answer, request):
            if isinstance(answer, Say) and answer.pause_s:
                yield ": ping\n\n"
                await asyncio.sleep(answer.pause_s)
            yield frame(delta)
        prompt, completion = self.usage
        usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        details = {"prompt_tokens_details": {"cached_tokens": self.cached_tokens}} if self.cached_tokens else {}
        yield frame({}, answer.finish if isinstance(answer, Say) else "tool_calls", usage={**usage, **details})
        yield "data: [DONE]\n\n"


def _deltas(answer: Say | Call | Calls, request: ModelRequest) -> Iterator[dict[str, Any]]:
    if isinstance(answer, Say):
        yield from _words("reasoning_content", answer.reasoning)
        yield from _words("content", answer.text)
        return
    for index, call in enumerate(answer.calls if isinstance(answer, Calls) else [answer]):
        yield from _words("content", call.text)
        name, arguments = request.as_offered(call)
        function = {"name": name, "arguments": json.dumps(arguments)}
        call_id = f"call_{uuid.uuid4().hex}"
        yield {"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": function}]}


def _words(key: str, text: str | None) -> list[dict[str, Any]]:
    return [{key: word} for word in re.findall(r"\S+\s*|\s+", text or "")]
