"""Requests from `send`, webhooks and schedules, through the real socket and listener."""

import asyncio
import hmac
import json
from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from urllib.parse import urlencode

import httpx
import pytest

from band_opencode.bridge import submissions
from band_opencode.bridge.control_socket import ControlSocket
from band_opencode.bridge.webhooks import server as webhooks
from band_opencode.cli import main
from band_opencode.cli.status import describe
from band_opencode.core.secrets import Secrets
from band_opencode.core.status import DaemonStatus
from band_opencode.ops import control
from band_opencode.ops.local_socket import serve_locally
from band_opencode.standins.model import Call, Fail, Gate, Say

SECRET = "a-secret-of-the-hook"
FAILED = {"workflow_run": {"conclusion": "failure", "name": "tests"}}


@pytest.fixture
async def send(world, capsys):
    """Runs the real command, in a thread, against the running bridge."""

    async def run(*arguments):
        async with AsyncExitStack() as stack:
            if world.daemon.is_running:
                answer = ControlSocket(world.daemon.agents).answer
                await stack.enter_async_context(serve_locally(world.daemon.state_dir, control.KIND, answer))
            code = await asyncio.to_thread(main, ["send", "--config", str(world.daemon.config_path), *arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
async def hook(world):
    """A room titled CI with a webhook, and a function that delivers to it."""
    (secret_file := world.folder / "ci.secret").write_text(f"{SECRET}\r\n")
    table = {"room": "ci", "prompt": "Find out why.", "secret_file": secret_file}
    table["when"] = {"workflow_run": {"conclusion": ["failure", "timed_out"]}}
    world.config["agents"]["coder"]["webhooks"] = {"ci": table}
    world.chat = world.add_chat(title="CI")
    await world.start()

    async def deliver(payload=FAILED, headers=None, path="/hooks/coder/ci"):
        transport = httpx.ASGITransport(webhooks.Webhooks(world.daemon.agents, Secrets([SECRET])).app)
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        headers = headers(body) if callable(headers) else headers or {"Authorization": f"Bearer {SECRET}"}
        async with httpx.AsyncClient(transport=transport, base_url="http://hooks.invalid") as client:
            return (await client.post(path, content=body, headers=headers)).status_code

    return deliver


def github(delivery, event="workflow_run", secret=SECRET):
    def headers(body):
        signature = "sha256=" + hmac.new(secret.encode(), body, sha256).hexdigest()
        return {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": delivery, "X-GitHub-Event": event}

    return headers


async def test_send_runs_once_for_an_id_and_prints_the_reply_each_time(world, send):
    chat = world.add_chat(title="Nightly Jobs")
    await world.start()
    arguments = ("--room", "nightly jobs", "--id", "k", "--wait", "/stop " + world.model.script(Say("All green.")))
    assert await send(*arguments) == (0, "All green.\n", "")
    await world.restart(kill=True)
    assert await send(*arguments) == (0, "All green.\n", "")
    assert (await chat.hears("All green.")).mentions == [world.owner.id]
    assert "from band-opencode send" in (await chat.hears("Starting on", "thought")).text
    assert (len(world.model.requests), chat.texts()) == (1, ["All green."])


async def test_send_says_why_it_failed(world, send):
    twins = [world.add_chat(title=title) for title in ("Twin", "twin")]
    chat = await world.start()
    code, _, error = await send("--room", chat.id.upper(), "--wait", world.model.script(Fail(401, "no")))
    assert (code, "refused the login" in error) == (1, True)
    assert (await chat.hears("has failed")).mentions == [world.owner.id]
    for room, words in (("TWIN", twins[1].id), ("Twinn", "Did you mean")):
        code, _, error = await send("--room", room, "hello")
        assert (code, words in error) == (1, True)
    assert (await send("--room", chat.id, " "))[0] == 1
    assert (await send("--agent", "nobody", "--room", chat.id, "hello"))[0] == 3
    await world.daemon.stop()
    assert (await send("--room", chat.id, "hello"))[0] == 3


async def test_a_request_that_send_acknowledged_survives_a_kill_and_fresh_gets_a_new_session(world, send):
    chat = world.add_chat(title="Night shift")
    await world.start()
    gate = Gate(Say("First."))
    chat.say("slow", gate)
    await world.until(lambda: gate.reached)
    shown = describe(DaemonStatus(1, "1.0", 0, "up", (world.daemon.status(),)), now=0)
    assert ("Night shift" in shown, "olive" in shown, chat.id in shown) == (True, True, False)
    assert (await send("--room", chat.id, "--fresh", world.model.script(Say("Second."))))[0] == 0
    await world.restart(kill=True)
    gate.open()
    await chat.hears("Second.")
    assert chat.texts() == ["First.", "Second."]
    assert len({request.session_id for request in world.model.requests}) == 2


async def test_each_services_proof_is_accepted_and_a_redelivery_runs_once(world, hook):
    form = urlencode({"payload": json.dumps(FAILED)}).encode()
    gitlab = {"X-Gitlab-Token": SECRET, "Idempotency-Key": "g1"}
    first = [await hook(headers=github("1")), await hook(form, github("2")), await hook(headers=gitlab), await hook()]
    await world.restart(kill=True)
    assert (first, await hook(headers=github("1")), await hook(headers=gitlab)) == ([202] * 4, 200, 200)
    await world.until(lambda: len(world.chat.texts()) == 4 and not world.daemon.status().busy_rooms)
    prompts = [request.user_text for request in world.model.requests]
    assert ["Find out why." in text and '"name":"tests"' in text for text in prompts] == [True] * 4


async def test_what_is_refused_or_filtered_starts_nothing(world, hook):
    for proof in (
        github("1", secret="wrong"),
        {"X-Gitlab-Token": "wrong"},
        {"Authorization": "Bearer"},
        {"X": b"\xff"},
    ):
        assert await hook(headers=proof) == 401
    assert [await hook(path=path) for path in ("/hooks/coder/other", "/hooks/other/ci", "/")] == [404] * 3
    assert await hook(b" " * (webhooks.MAX_BODY_BYTES + 1)) == 413
    for payload in ({"workflow_run": {"conclusion": "success"}}, {"workflow_run": None}, [], b"not JSON"):
        assert await hook(payload) == 200
    assert await hook(headers=github("1", "ping")) == 200
    assert (world.daemon.status().busy_rooms, world.model.requests) == ((), [])


async def test_a_flood_is_turned_away_and_a_large_payload_is_bounded(world, hook, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_WAITING_PER_WEBHOOK", 2)
    world.model.fallback = gate = Gate(Say("ok"))
    large = FAILED | {"leak": SECRET, "log": "x" * 500_000}
    assert [await hook(large) for _ in range(4)] == [202, 202, 202, 429]
    await world.until(lambda: gate.reached)
    text = world.model.requests[0].user_text
    assert (len(text) < 41_000, "more characters were left out" in text, SECRET in text) == (True, True, False)


async def test_a_stalled_sender_is_cut_off_and_gives_its_place_back(world, hook, monkeypatch):
    for name, value in {"MAX_IN_PROGRESS": 1, "FLOOD_PAUSE_S": 0, "BODY_TIMEOUT_S": 0.2}.items():
        monkeypatch.setattr(webhooks, name, value)

    async def never_ends():
        yield b"{"
        await asyncio.Event().wait()

    transport = httpx.ASGITransport(webhooks.Webhooks(world.daemon.agents, Secrets()).app)
    async with httpx.AsyncClient(transport=transport, headers={"X-Gitlab-Token": SECRET}) as client:
        post = partial(client.post, "http://hooks.invalid/hooks/coder/ci")
        stalled, crowded = await asyncio.gather(post(content=never_ends()), post(json=FAILED))
        later = await post(json=FAILED)
    assert (stalled.status_code, crowded.status_code, later.status_code) == (408, 429, 202)
    assert ("Too many requests" in crowded.text, crowded.headers["Retry-After"]) == (True, "30")


async def test_a_configured_schedule_finds_its_room_when_the_agent_joins_it(world):
    table = {"room": "Nightly", "cron": "0 2 * * *", "prompt": world.model.script(Say("Updated."))}
    world.config["agents"]["coder"]["schedules"] = {"nightly": table}
    await world.start(timezone="Europe/Berlin")
    assert "Schedule nightly cannot run" in world.daemon.status().problem
    chat = world.add_chat(title="nightly")
    await world.until(lambda: world.daemon.status().problem is None)
    assert "02:00 Europe/Berlin" in await chat.command("/schedules")
    await chat.command("/schedules run nightly")
    await chat.hears("Updated.")
    assert "schedule nightly" in await chat.command("/history")


async def test_a_rooms_schedule_and_the_models_wake_up_outlive_a_restart(world):
    chat = await world.start()
    wake = Call("band_wake_me", {"seconds": 1, "note": world.model.script(Say("Deployed."))})
    await chat.command("/schedule in 1s " + world.model.script(wake, Say("Not yet.")), by=world.owner)
    await world.restart(kill=True)
    await chat.hears("Deployed.")
    assert chat.texts()[1:] == ["Not yet.", "Deployed."]


async def test_a_full_queue_is_told_to_the_room_and_is_no_refusal_to_gitlab(world, hook, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_WAITING_PER_WEBHOOK", 1)
    world.model.fallback = gate = Gate(Say("Done."))
    gitlab = {"X-Gitlab-Token": SECRET, "X-Gitlab-Event": "Pipeline Hook"}
    assert await hook() == 202
    await world.until(lambda: gate.reached)
    assert [await hook(), await hook(), await hook(headers=gitlab), await hook(headers=gitlab)] == [202, 429, 200, 200]
    await world.chat.hears("turning away")
    assert (await world.chat.command("/history")).count("**failed**") == 2
    assert sum("turning away" in text for text in world.chat.texts()) == 1
