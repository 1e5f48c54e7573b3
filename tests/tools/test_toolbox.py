from structlog.testing import capture_logs

from band_opencode.tools import toolbox
from band_opencode.tools.toolbox import CHAT_TOOL_NAMES


async def test_capabilities_and_flags_decide_the_tools(bench):
    everything = bench.toolbox
    assert len(everything.names) == 30
    assert (await bench.equip(["tasks", "files", "memory", "contacts"])).fingerprint == everything.fingerprint
    bench.agent.files = bench.agent.tasks = False
    bare = await bench.equip(["files", "tasks"])
    assert set(bare.names) == CHAT_TOOL_NAMES
    assert bare.fingerprint != everything.fingerprint
    assert "no such tool" in await bench.error("band_list_memories")


async def test_a_session_that_is_not_ours_gets_nothing(bench):
    bench.turn, before = None, bench.band.faults.request_count
    with capture_logs() as logs:
        for name in bench.toolbox.names:
            assert "only in a turn" in await bench.error(name)
    assert [(log["event"], log["what"], log["rule"]) for log in logs] == [
        ("audit", name, "unknown_session") for name in bench.toolbox.names
    ]
    assert bench.band.faults.request_count == before


async def test_no_tool_reaches_another_room_and_each_names_the_right_one(bench):
    other, before = bench.band.add_room(bench.agent, bench.ada).id, bench.band.faults.request_count
    for name in bench.toolbox.names:
        for wrong in ({"chat_id": other}, {"chat_id": None, "room_id": other}, {"chat_id": [bench.room.id]}):
            with capture_logs() as logs:
                assert bench.room.id in await bench.error(name, **wrong)
            assert [(log["decision"], log["room"]) for log in logs] == [("refused", bench.room.id)]
    assert bench.band.faults.request_count == before


async def test_the_room_can_be_called_room_id_but_not_left_out(bench):
    assert (await bench.ok("band_get_participants", chat_id=None, room_id=bench.room.id))["data"]
    assert bench.room.id in await bench.error("band_get_participants", chat_id=None)
    assert not (await bench.toolbox.call("band_list_contacts", {})).is_error


async def test_invalid_arguments_are_named(bench):
    error = await bench.error("band_send_message", text="hi", mentions="ada")
    assert all(words in error for words in ("content: Field required", "mentions: Input should be", "text: Extra"))


async def test_secrets_are_masked_both_ways_but_the_caller_is_found_by_the_real_arguments(bench):
    arguments = {"chat_id": bench.room.id, "content": f"it is {bench.secret}", "mentions": ["ada"]}
    await bench.ok("band_send_message", **arguments)
    assert bench.identified == [("band_send_message", arguments)]
    assert bench.room.rows[0].text == "it is [secret]"
    bench.ada.name = bench.secret
    assert (await bench.ok("band_get_participants"))["data"][1]["name"] == "[secret]"


async def test_results_are_bounded(bench):
    bench.ada.name = "a" * 100_000
    text = (await bench.toolbox.call("band_get_participants", {"chat_id": bench.room.id})).content
    assert len(text) < toolbox.MAX_RESULT_LENGTH + 100
    assert text.endswith("Ask for less at a time.]")


async def test_a_call_that_fails_has_not_acted_and_says_what_to_do(bench, monkeypatch):
    bench.band.faults.lose_response("POST", "/tasks$")
    assert "check whether it did" in await bench.error("band_create_task", subject="a")
    bench.band.faults.fail("POST", "/tasks$", 429, retry_after=1e-6)
    assert "Nothing was done" in await bench.error("band_create_task", subject="a")
    bench.band.faults.fail("POST", "/chats$", 201, body={})
    assert "failed unexpectedly" in await bench.error("band_create_chatroom")
    monkeypatch.setattr(toolbox, "CALL_TIMEOUT_S", 0.05)
    bench.band.faults.hold("POST", "/tasks$")
    assert "did not finish" in await bench.error("band_create_task", subject="a")
    assert bench.turn.effects == []
