"""A STAND-IN for OpenCode, for loads at which the real one would be the bottleneck.

It records two turns from the real binary, one plain and one with an approval, and replays their events under new ids.
"""

import asyncio
import json
import re
import tempfile
import time
from collections import defaultdict, deque
from itertools import count
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse

from band_opencode.standins.hosting import Host
from band_opencode.standins.model import Call, Say, ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer

OUTPUT = "RECORDED-OUTPUT"
REPLY = "Done."
_FIXED_ROUTES = ("/global/health", "/file", "/path", "/config", "/config/providers", "/agent", "/question")
_ID = re.compile(r"\b(msg|prt|per|call)_[0-9a-zA-Z]{20,}")


async def record():
    with tempfile.TemporaryDirectory() as home:
        async with (
            ScriptedModel() as model,
            OpenCodeServer(Path(home), model.base_url) as server,
            server.client() as http,
        ):
            answers = {path: (await http.get(path, params={"path": "."})).json() for path in _FIXED_ROUTES}
            command = Call(
                "bash", {"command": f"echo {OUTPUT.replace('-', chr(92) + '-')}", "description": "a command"}
            )
            turns = {"plain": [Say(REPLY)], "ask": [command, Say(REPLY)]}
            return answers, {name: await _record_turn(http, model.script(*steps)) for name, steps in turns.items()}


async def _record_turn(http, text):
    rules = [{"permission": "bash", "pattern": "*", "action": "ask"}]
    session_id = (await http.post("/session", json={"title": "recording", "permission": rules})).json()["id"]
    lines = []
    async with http.stream("GET", "/global/event") as stream:
        await http.post(f"/session/{session_id}/prompt_async", json={"parts": [{"type": "text", "text": text}]})
        async for line in stream.aiter_lines():
            if session_id not in line or (event := json.loads(line[5:])["payload"])["type"] == "sync":
                continue
            lines.append(line[5:].strip().replace(session_id, "SESSION"))
            if event["type"] == "permission.asked":
                await http.post(f"/permission/{event['properties']['id']}/reply", json={"reply": "once"})
            elif event["type"] == "session.idle":
                break
    return lines


class Replay:
    def __init__(self, recording):
        self.answers, self._turns = recording
        self.directory = self.answers["/path"]["directory"]
        self.output = "ok"  # what the command prints
        self.asks = {}  # the pending ones, each with the future that its reply ends
        self.replied_at = {}  # by room
        self._sessions, self._mcp, self._busy = {}, {}, {}
        self._rooms = {}  # by session
        self._messages = defaultdict(dict)
        self._streams, self._playing, self._ids = [], set(), count()

    async def __aenter__(self):
        self._host = Host(self._app)
        await self._host.start()
        self.url = self._host.url
        return self

    async def __aexit__(self, *exc_info):
        for playing in self._playing:
            playing.cancel()
        await self._host.stop()

    async def _app(self, scope, receive, send):
        response = await self._serve(Request(scope, receive))
        await response(scope, receive, send)

    async def _serve(self, request):
        path = request.url.path
        if path == "/global/event":
            return StreamingResponse(self._events(), media_type="text/event-stream")
        body = await request.json() if await request.body() else None
        match [request.method, *path.strip("/").split("/")]:
            case ["POST", "mcp"]:
                self._mcp[body["name"]] = {"status": "connected"}
                answer = self._mcp
            case ["GET", "mcp"]:
                answer = self._mcp
            case ["GET", "permission"]:
                answer = [ask for ask, _ in self.asks.values()]
            case ["GET", "session", "status"]:
                answer = self._busy
            case ["POST", "session"]:
                answer = {"id": f"ses_{next(self._ids)}", "directory": self.directory, **body}
                self._sessions[answer["id"]] = answer
            case ["GET", "session", session_id]:
                answer = self._sessions[session_id]
            case ["GET", "session", session_id, "message"]:
                answer = [{**m, "parts": [*m["parts"].values()]} for m in self._messages[session_id].values()]
                answer = answer[-int(request.query_params["limit"]) :]
            case ["GET", "session", session_id, "message", message_id] if message_id in self._messages[session_id]:
                message = self._messages[session_id][message_id]
                answer = {**message, "parts": [*message["parts"].values()]}
            case ["POST", "session", session_id, "prompt_async"]:
                self._rooms[session_id] = re.search(r'chat_id="(.+?)"', body["parts"][0]["text"])[1]
                self._playing.add(playing := asyncio.create_task(self._play(session_id, body)))
                playing.add_done_callback(self._playing.discard)
                answer = None
            case ["POST", "permission", ask_id, "reply"] if ask_id in self.asks:
                ask, replied = self.asks.pop(ask_id)
                self.replied_at[self._rooms[ask["sessionID"]]] = time.monotonic()
                replied.set_result(answer := True)
            case _ if path in self.answers:
                answer = self.answers[path]
            case _:
                return JSONResponse({"name": "NotFoundError"}, 404)
        return JSONResponse(answer)

    async def _events(self):
        self._streams.append(stream := asyncio.Queue())
        try:
            yield 'data: {"payload":{"type":"server.connected"}}\n\n'
            while True:
                try:
                    async with asyncio.timeout(10):
                        line = await stream.get()
                except TimeoutError:
                    line = '{"payload":{"type":"server.heartbeat"}}'
                yield f"data: {line}\n\n"
        finally:
            self._streams.remove(stream)

    async def _play(self, session_id, prompt):
        lines = self._turns["ask" if "needs approval" in prompt["parts"][0]["text"] else "plain"]
        prompt_id, output = prompt["messageID"], self.output
        first_id = next(found[0] for line in lines for found in _ID.finditer(line) if found[1] == "msg")
        renamed = defaultdict(lambda: f"{prompt_id[4:16]}z{next(self._ids):013}", {first_id: prompt_id[4:]})
        self._messages[session_id] = {}  # only the newest turn is kept
        unsent = deque(_ID.sub(lambda id: f"{id[1]}_{renamed[id[0]]}", line) for line in lines)
        while unsent:
            line = unsent.popleft().replace("SESSION", session_id)
            is_result = '"status":"completed"' in line
            line = line.replace(f'"output":"{OUTPUT}', f'"output":"{output}', 1) if is_result else line
            replied = self._apply(session_id, json.loads(line)["payload"])
            for stream in self._streams:
                stream.put_nowait(line)
            if replied:
                await replied

    def _apply(self, session_id, event):
        facts, messages = event["properties"], self._messages[session_id]
        if event["type"] == "message.updated":
            messages.setdefault(facts["info"]["id"], {"parts": {}})["info"] = facts["info"]
        elif event["type"] == "message.part.updated":
            messages[facts["part"]["messageID"]]["parts"][facts["part"]["id"]] = facts["part"]
        elif event["type"] == "session.status":
            self._busy[session_id] = facts["status"]
            if facts["status"]["type"] == "idle":
                del self._busy[session_id]
        elif event["type"] == "permission.asked":
            self.asks[facts["id"]] = (facts, asyncio.get_running_loop().create_future())
            return self.asks[facts["id"]][1]
        return None
