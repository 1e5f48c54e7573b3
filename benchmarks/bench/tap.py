"""A TCP relay between a bridge and OpenCode that notes when prompts and idles pass, and does nothing else."""

import asyncio
import re
import time
from collections import defaultdict
from contextlib import suppress

_PROMPT = re.compile(rb"POST /session/(\w+)/prompt_async")
_IDLE = re.compile(rb'"sessionID":"(\w+)","status":\{"type":"idle"')


class Tap:
    def __init__(self, port):
        self.prompts = defaultdict(list)  # times, by session
        self.idles = defaultdict(dict)  # by session, then by how many prompts it has had
        self._port = port

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()

    def idle_after_last_prompt(self, session_id):
        return self.idles[session_id][len(self.prompts[session_id])]

    async def _relay(self, from_bridge, to_bridge):
        from_opencode, to_opencode = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._pipe(from_bridge, to_opencode), self._pipe(from_opencode, to_bridge))

    async def _pipe(self, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**18):
                now = time.monotonic()
                writer.write(data)
                for session_id in map(bytes.decode, _PROMPT.findall(data)):
                    self.prompts[session_id].append(now)
                for session_id in map(bytes.decode, _IDLE.findall(data)):
                    self.idles[session_id].setdefault(len(self.prompts[session_id]), now)
        writer.close()
