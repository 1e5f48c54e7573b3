"""What each bridge costs at the provider, which charges less for the start that a request shares with the last."""

import json
import os
import tempfile
from itertools import pairwise
from pathlib import Path

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import Say, ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer
from benchmarks.bench.turns import ask

MESSAGES = 6
REPLY = Say(" ".join(f"word{number}" for number in range(200)))


async def beside_the_sdk(ours, theirs):
    bare = await _requests(_ask_opencode_itself)
    both = [await _requests(_ask_in_a_room, bridge) for bridge in (ours, theirs)]

    def row(name, figure, format=",.0f"):
        return name, *(f"{figure(sent):{format}}" for sent in both)

    yield *row("Least share of a request that the next one repeats", _least_share, ".0%"), _least_share(both[0]) == 1
    yield *row("Added to the first request", lambda sent: len(sent[0]) - len(bare[0])), None
    yield *row("Added with each later message", lambda sent: _growth(sent) - _growth(bare)), None
    yield *row("Not repeated, so at full price, in all", _at_full_price), None


def _repeated(before, after):
    return len(os.path.commonprefix([before, after]))  # noqa: RUF071 - these are not paths


def _least_share(sent):
    return min(_repeated(before, after) / len(before) for before, after in pairwise(sent))


def _growth(sent):
    return (len(sent[-1]) - len(sent[0])) / (len(sent) - 1)


def _at_full_price(sent):
    return len(sent[0]) + sum(len(after) - _repeated(before, after) for before, after in pairwise(sent))


def _as_a_provider_reads_it(request):
    parts = [*request.body["tools"], *request.messages]
    return "".join(json.dumps(part, ensure_ascii=False) for part in parts).encode()


async def _requests(send, *arguments):
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        # Band's adapter cannot send a password.
        async with ScriptedModel() as model, OpenCodeServer(Path(home), model.base_url, password="") as opencode:
            texts = [f"What next? {model.script(REPLY)}" for _ in range(MESSAGES)]
            await send(texts, Path(folder).resolve(), opencode, *arguments)
            if len(model.requests) != MESSAGES:
                raise RuntimeError(f"{MESSAGES} messages made {len(model.requests)} requests to the model.")
            return [_as_a_provider_reads_it(request) for request in model.requests]


async def _ask_opencode_itself(texts, folder, opencode):
    async with opencode.client() as client:
        client.params, client.timeout = {"directory": str(folder)}, 120
        session = (await client.post("/session", json={})).raise_for_status().json()
        for text in texts:
            prompt = {"parts": [{"type": "text", "text": text}]}
            (await client.post(f"/session/{session['id']}/message", json=prompt)).raise_for_status()


async def _ask_in_a_room(texts, folder, opencode, bridge):
    async with BandStandIn() as band:
        people = [band.add_user("Olive", "olive"), band.add_user("Gus", "gus")]
        agent = band.add_agent("Coder", people[0])
        room = band.add_room(*people, agent)
        async with bridge(folder, band, [agent], opencode.url):
            await band.until(lambda: band.listening(agent, room), timeout=120)
            for number, text in enumerate(texts):
                await ask(band, room, people[number % len(people)], agent, text, REPLY.text)
