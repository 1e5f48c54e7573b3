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

from aiohttp import web

from band_opencode.sandbox.model import Call, Say, ScriptedModel
from band_opencode.sandbox.opencode import OpenCodeServer

OUTPUT = "RECORDED-OUTPUT"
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
            turns = {"plain": [Say("Done.")], "ask": [command, Say("Done.")]}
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
        self._messages = defaultdict(dict)
        self._streams, self._playing, self._ids = [], set(), count()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exc_info):
        for playing in self._playing:
            playing.cancel()
        await self._runner.cleanup()

    async def _serve(self, request):
        if request.path == "/global/event":
            return await self._stream(request)
        body = await request.json() if request.can_read_body else None
        match [request.method, *request.path.strip("/").split("/")]:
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
            case ["GET", "session", session_id, "message", message_id] if message_id in self._messages[session_id]:
                message = self._messages[session_id][message_id]
                answer = {**message, "parts": [*message["parts"].values()]}
            case ["POST", "session", session_id, "prompt_async"]:
                self._playing.add(playing := asyncio.create_task(self._play(session_id, body)))
                playing.add_done_callback(self._playing.discard)
                answer = None
            case ["POST", "permission", ask_id, "reply"] if ask_id in self.asks:
                ask, replied = self.asks.pop(ask_id)
                self.replied_at[self._sessions[ask["sessionID"]]["title"].split()[-1]] = time.monotonic()
                replied.set_result(answer := True)
            case _ if request.path in self.answers:
                answer = self.answers[request.path]
            case _:
                return web.json_response({"name": "NotFoundError"}, status=404)
        return web.json_response(answer)

    async def _stream(self, request):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        self._streams.append(stream)
        try:
            await stream.write(b'data: {"payload":{"type":"server.connected"}}\n\n')
            while True:
                await asyncio.sleep(10)
                await stream.write(b'data: {"payload":{"type":"server.heartbeat"}}\n\n')
        except ConnectionError:
            return stream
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
            for stream in list(self._streams):
                await stream.write(f"data: {line}\n\n".encode())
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
