import re
from contextlib import aclosing

from band_opencode.opencode.connections import Connections
from band_opencode.opencode.v1 import api, messages
from band_opencode.standins.model import Call, Calls, Fail, Gate, Say
from tests.support.world import bash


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


async def test_each_way_of_ending_has_one_outcome(world):
    chat = await world.start(approval_mode="auto_accept")
    send = Call("band_send_message", {"chat_id": chat.id, "content": "By tool.", "mentions": ["olive"]})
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


async def test_a_turn_that_writes_large_files_is_answered_and_read_without_them(world):
    world.make_repository()
    chat = await world.start(approval_mode="auto_accept")
    await chat.ask("write", bash("yes a-line-of-text | head -c 1000000 > big.txt"), Say("Written."))
    session_id = chat.session_ids()[0]
    while len(str(await world.api("GET", f"/session/{session_id}/message"))) < 1_000_000:
        pass  # the diff is worked out in the background
    async with aclosing(Connections()) as connections:
        server = api.Api(connections, world.opencode.url, "opencode", world.opencode.password)
        stored = await messages.back_to(api.Instance(server, str(world.project)), session_id, "")
    assert [(diff["file"], diff["patch"]) for diff in stored[0]["info"]["summary"]["diffs"]] == [("big.txt", "")]
    assert chat.texts() == ["Written."]


async def test_a_slow_stream_is_no_stall_and_a_subagents_silent_one_is(world):
    chat = await world.start(approval_mode="auto_accept", stall_timeout_s=4)
    assert await chat.ask("slowly", Say("word " * 25, pause_s=0.2)) == ("word " * 25).strip()
    silent = world.model.script(Say("Never.", pause_s=600))
    row = chat.say("delegate", Call("task", {"description": "d", "subagent_type": "general", "prompt": silent}))
    assert await chat.settled(row) == "failed"
    assert "stall_timeout_s" in chat.texts("error")[0]


async def test_sixty_quick_tool_calls_write_at_most_fifty_rows(world):
    chat = await world.start()
    looks = [Call("glob", {"pattern": f"*.{number}"}) for number in range(60)]
    await chat.ask("look around", *(Calls(*looks[start : start + 10]) for start in range(0, 60, 10)), Say("Done."))
    await chat.hears("Token usage", "task")
    assert len(chat.room.rows) <= 50
    assert (len(chat.rows("tool_call")), len(chat.rows("tool_result"))) == (20, 20)
    assert sum(int(re.search(r"(\d+) tool call", summary)[1]) for summary in chat.texts("thought")) == 40
