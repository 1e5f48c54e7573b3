import asyncio

import httpx
import pytest

from band_opencode.standins.model import Call, Calls, Fail, Gate, ModelRequest, Say, ScriptedModel

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
async def opencode(shared_opencode, tmp_path_factory):
    async with (await shared_opencode()).client() as client:
        client.params = {"directory": str(tmp_path_factory.mktemp("project"))}
        yield client


class Session:
    def __init__(self, client, model, session_id):
        self.client, self.model, self.id = client, model, session_id
        self.path = f"/session/{session_id}"

    async def prompt(self, text, files=(), **options):
        body = {"parts": [{"type": "text", "text": text}, *files], **options}
        return (await self.client.post(f"{self.path}/message", json=body)).raise_for_status().json()

    async def play(self, *steps, **options):
        return await self.prompt(self.model.script(*steps), **options)

    @property
    def requests(self):
        return [request for request in self.model.requests if request.session_id == self.id]


@pytest.fixture
async def session(opencode, model):
    return Session(opencode, model, (await opencode.post("/session", json={})).json()["id"])


def said(message, kind="text"):
    return "".join(part["text"] for part in message["parts"] if part["type"] == kind)


def echo(word, text=None):
    return Call("bash", {"command": f"echo {word}", "description": "Echo"}, text)


async def test_text_reasoning_and_usage_arrive_and_the_title_takes_no_step(session, opencode):
    text = "Two  spaces,\n\n  a break and 世界. "
    reply = await session.play(Say(text, reasoning="Let me think"), system="Be brief.")

    assert (said(reply), said(reply, "reasoning")) == (text, "Let me think")
    assert (reply["info"]["tokens"]["input"], reply["info"]["tokens"]["output"]) == session.model.usage
    assert reply["info"]["cost"] == pytest.approx(120e-6)
    [request] = session.requests
    assert (request.model, request.user_text) == ("basic", request.marker)
    assert "Be brief." in request.system
    assert "bash" in request.tools
    assert (await opencode.get(session.path)).json()["title"] == "Scripted title"


async def test_tools_really_run_and_a_callable_sees_their_results(session, opencode):
    reply = await session.play(
        echo("a", text="Looking."), Calls(echo("b"), echo("c")), lambda request: Say("".join(request.tool_results))
    )

    assert said(reply) == "a\nb\nc\n"
    messages = (await opencode.get(f"{session.path}/message")).json()
    assert said(messages[1]) == "Looking."
    assert len({part["callID"] for message in messages for part in message["parts"] if part["type"] == "tool"}) == 3


async def test_a_script_carries_on_until_it_ends_or_another_marker_comes(session):
    marker = session.model.script(Say("one"), Say("two", finish="length"))
    other = session.model.script(Say("other"))
    replies = [await session.prompt(text) for text in ("no marker", marker, "go on", "go on", f"{marker} {other}")]

    assert [said(reply) for reply in replies] == ["ok", "one", "two", "ok", "other"]
    assert replies[2]["info"]["finish"] == "length"


async def test_a_subagent_plays_the_script_in_its_prompt(session):
    task = {"description": "Look", "subagent_type": "general", "prompt": session.model.script(Say("from the child"))}
    reply = await session.play(Call("task", task), lambda request: Say(request.tool_results[0]))

    assert "from the child" in said(reply)


async def test_passing_failures_are_retried_and_take_no_step(session):
    reply = await session.play(Fail(429, "slow down", times=2, retry_after=0.01), echo("a"), Say("done"))

    assert said(reply) == "done"
    assert [request.tool_results for request in session.requests] == [[], [], [], ["a\n"]]


@pytest.mark.parametrize(
    ("step", "status", "message"), [(Fail(401, "bad key"), 401, "bad key"), (lambda _: 1 / 0, 400, "ZeroDivisionError")]
)
async def test_a_lasting_failure_or_a_broken_script_fails_the_turn(session, step, status, message):
    error = (await session.play(step, Say("never")))["info"]["error"]["data"]

    assert error["statusCode"] == status
    assert message in error["message"]


async def test_gates_hold_the_turn_until_opened(session):
    bare, with_step = Gate(), Gate(echo("b"))
    turn = asyncio.create_task(session.play(bare, echo("a"), with_step, Say("done")))

    await session.model.until(lambda: bare.reached)
    assert (await session.client.get("/session/status")).json()[session.id] == {"type": "busy"}
    assert not with_step.reached
    bare.open()
    await session.model.until(lambda: with_step.reached)
    with_step.open()

    assert said(await turn) == "done"
    assert session.requests[-1].tool_results == ["a\n", "b\n"]


async def test_a_turn_aborted_at_a_gate_continues_from_that_gate(session):
    gate = Gate(Say("at last"))
    turn = asyncio.create_task(session.play(gate))
    await session.model.until(lambda: gate.reached)
    await session.client.post(f"{session.path}/abort")
    await turn
    gate.open()

    assert said(await session.prompt("continue")) == "at last"
    assert gate.reached == 2


async def test_compaction_gets_a_canned_summary(session):
    await session.play(Say("one"), Say("two"))
    await session.client.post(f"{session.path}/summarize", json={"providerID": "scripted", "modelID": "basic"})

    assert said((await session.client.get(f"{session.path}/message")).json()[-1]) == "Scripted summary"
    assert len(session.requests) == 1


async def test_the_smart_model_takes_variants_and_images(session):
    image = {"type": "file", "mime": "image/png", "url": f"data:image/png;base64,{PIXEL}"}
    smart = {"providerID": "scripted", "modelID": "smart"}
    reply = await session.play(Say("a pixel"), files=[image], model=smart, variant="high")

    assert said(reply) == "a pixel"
    [request] = session.requests
    assert (request.model, request.body["reasoning_effort"]) == ("smart", "high")
    assert "image_url" in [part["type"] for part in request.messages[-1]["content"]]


@pytest.mark.parametrize(
    ("written", "sent"), [("band_send", "band_1a2b_band_send"), ("read", "read"), ("end", "end"), ("absent", "absent")]
)
def test_tool_names_resolve_by_suffix(written, sent):
    tools = [{"function": {"name": name}} for name in ("mail_read", "read", "band_1a2b_band_send")]
    request = ModelRequest.parse({"model": "basic", "messages": [], "tools": tools}, "ses_1")

    assert request.offered_name(written) == sent


async def test_the_fallback_can_be_replaced_and_only_recent_requests_are_kept(monkeypatch):
    monkeypatch.setattr("band_opencode.standins.model.MAX_REQUESTS_KEPT", 2)
    async with ScriptedModel() as model, httpx.AsyncClient(base_url=model.base_url, trust_env=False) as client:
        model.fallback = lambda request: Say(request.user_text.upper())
        for text in ("one", "two", "three"):
            body = {"model": "basic", "messages": [{"role": "user", "content": text}]}
            assert text.upper() in (await client.post("/chat/completions", json=body)).text

    assert [request.user_text for request in model.requests] == ["two", "three"]
