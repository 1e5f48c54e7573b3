import pytest

from band_opencode.sandbox.model import Call, Fail, Gate, Say
from tests.support.world import bash


@pytest.mark.both_runtimes
async def test_a_turn_is_claimed_narrated_answered_and_settled(world):
    chat = await world.start(approval_mode="auto_accept", capabilities=["memory"])
    memory = {"content": "c", "system": "long_term", "type": "semantic", "segment": "user", "thought": "t"}
    gate = Gate(Say("All done.", reasoning="A private musing."))
    row = chat.say(
        "do things",
        Call("bash", {"command": "echo hi", "description": "d"}, text="Let me look."),
        Call("band_store_memory", memory | {"scope": "agent"}),
        gate,
    )
    await world.until(lambda: gate.reached and world.band.activity.get((world.agent.id, chat.id), {}).get("working"))
    assert chat.status(row) == "processing"
    gate.open()

    assert await chat.settled(row) == "processed"
    assert [(reply.text, reply.mentions) for reply in chat.rows("text")] == [("All done.", [world.owner.id])]
    usage = await chat.hears("Token usage: input=300 output=30", "task")
    assert usage.metadata == {
        "band_usage": {"input_tokens": 300, "output_tokens": 30, "cache_read_tokens": 0, "cache_write_tokens": 0}
    }
    calls, results = chat.tool_events("tool_call"), chat.tool_events("tool_result")
    assert [call["name"] for call in calls] == ["bash", "band_store_memory"]
    assert calls[0]["args"]["command"] == "echo hi"
    assert results[0] == {"name": "bash", "tool_call_id": calls[0]["tool_call_id"], "output": "hi\n", "is_error": False}
    assert (results[1]["name"], results[1]["is_error"]) == ("band_store_memory", False)
    assert not chat.rows("thought")
    await world.until(lambda: world.band.activity[world.agent.id, chat.id] == {"working": False})
    assert all({"agent", "room", "turn"} <= entry.keys() for entry in world.daemon.logged("turn ended"))


@pytest.mark.both_runtimes
async def test_each_way_of_ending_has_one_outcome(world):
    chat = await world.start(approval_mode="auto_accept")
    send = Call("band_send_message", {"chat_id": chat.id, "content": "By tool.", "mentions": ["gus"]})
    subagent = {"description": "d", "subagent_type": "general", "prompt": world.model.script(Say("Subagent text."))}
    rows = [
        chat.say("reply by tool", send, Say("Not posted.")),
        chat.say("thanks", Call("band_no_reply", {"chat_id": chat.id}), Say("Not posted.")),
        chat.say("say nothing", Call("task", subagent), Say("", reasoning="Only reasoning.")),
        chat.say("bad login", Fail(401, "Incorrect key sk-123 at https://provider.invalid/keys")),
        chat.say("/etc/hosts is wrong", Say("Fine again.")),
    ]
    assert [await chat.settled(row) for row in rows] == ["processed", "processed", "failed", "failed", "processed"]
    assert [text for text in chat.texts() if "in line" not in text] == ["By tool.", "Fine again."]
    missing, login = (row.metadata["failure"] for row in chat.rows("error"))
    assert (missing["provider"], missing["code"], missing["detail"]) == ("band-runtime", None, None)
    assert "band_no_reply" in missing["message"]
    assert (login["provider"], login["code"]) == ("opencode", "401")
    assert "opencode auth login" in login["message"]
    assert "sk-123" not in login["message"]
    assert [len(world.requests(row)) for row in rows] == [2, 2, 2, 1, 1]


@pytest.mark.both_runtimes
async def test_interrupt_stop_and_play(world):
    chat = await world.start(approval_mode="auto_accept")
    interrupted = chat.say("long", bash("touch began; sleep 600"), Say("Never."))
    await world.until((world.project / "began").exists)
    world.band.control(world.agent, "interrupt", chat.room)
    assert (await chat.settled(interrupted), await chat.ended(interrupted)) == ("processed", "cancelled")

    stopped = chat.say("long", bash("echo ran >> count; sleep 600"), Say("Carried on."))
    await world.until((world.project / "count").exists)
    world.band.control(world.agent, "stop")
    assert await chat.ended(stopped) == "held"
    later = chat.say("meanwhile", Say("And this."))
    assert (chat.status(stopped), chat.texts(), chat.texts("error")) == ("processing", [], [])

    world.band.control(world.agent, "play")
    assert (await chat.settled(stopped), await chat.settled(later)) == ("processed", "processed")
    assert (chat.texts(), (world.project / "count").read_text()) == (["Carried on.", "And this."], "ran\n")


async def test_a_turn_past_its_timeout_fails_once_and_the_next_runs(world):
    chat = await world.start(turn_timeout_s=6)
    assert await chat.settled(chat.say("hang", Gate())) == "failed"
    assert await chat.ask("next", Say("Next.")) == "Next."
    assert [row.metadata["failure"]["code"] for row in chat.rows("error")] == ["timeout"]


async def test_a_long_reply_arrives_whole_and_a_long_tool_event_is_json(world):
    chat = await world.start(approval_mode="auto_accept")
    reply = "\n\n".join(f"{number}:" + "界" * 2000 for number in range(100))
    world.model.fallback = Say("A summary.")
    assert await chat.settled(chat.say("much", bash("yes '\"quoted\"' | head -c 45000 | tr -d '\\n'"), Say(reply)))
    assert len(chat.texts()) == 2
    assert "".join(chat.texts()) == reply
    assert chat.tool_events("tool_result")[0]["output"].endswith("more characters]")


async def test_a_compaction_summary_is_not_the_reply(world):
    chat = await world.start(approval_mode="auto_accept")

    def fill_the_context(request):
        world.model.usage, world.model.fallback = (199_000, 10), after_compaction
        return bash("true")

    def after_compaction(request):
        world.model.usage = (100, 10)
        return Say("The real answer.")

    await chat.ask("big job", fill_the_context)
    messages = await world.api("GET", f"/session/{chat.session_ids()[0]}/message")
    assert any(message["info"].get("summary") is True for message in messages)
    assert chat.texts() == ["The real answer."]


async def test_models_are_checked_against_the_catalog(world):
    wrong_model, wrong_variant, wrong_agent, half, right = chats = [world.add_chat() for _ in range(5)]
    smart = {"provider_id": "scripted", "model_id": "smart"}
    policies = [smart | {"model_id": "smrt"}, smart | {"variant": "max"}, {"agent": "general"}, {"model_id": "smart"}]
    policies.append(smart | {"variant": "high", "agent": "plan"})
    world.config["agents"]["coder"]["rooms"] = {chat.id: policy for chat, policy in zip(chats, policies, strict=True)}
    await world.start()
    rows = [chat.say("hello", Say("Hi.")) for chat in chats]
    statuses = [await chat.settled(row) for chat, row in zip(chats, rows, strict=True)]
    assert statuses == ["failed"] * 3 + ["processed"] * 2
    assert "`scripted/basic`, `scripted/smart`" in wrong_model.texts("error")[0]
    assert "`low`, `high`" in wrong_variant.texts("error")[0]
    assert "`build`, `plan`" in wrong_agent.texts("error")[0]
    (default,), (chosen,) = world.requests(rows[3]), world.requests(rows[4])
    assert (default.model, chosen.model, chosen.body["reasoning_effort"]) == ("basic", "smart", "high")
    assert half.texts() == right.texts() == ["Hi."]
