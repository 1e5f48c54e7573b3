"""How a turn starts, is held and ends."""

from band_opencode.standins.model import Call, Gate, Say
from tests.support.world import bash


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
    chat = await world.start(turn_timeout_s=1)
    assert await chat.settled(chat.say("hang", Gate())) == "failed"
    assert await chat.ask("next", Say("Next.")) == "Next."
    assert [row.metadata["failure"]["code"] for row in chat.rows("error")] == ["timeout"]


async def test_the_room_gets_the_models_real_answer(world, monkeypatch):
    monkeypatch.setattr("band_opencode.core.turn.calls.RECONCILE_EVERY_S", 0.2)  # a stall sends no event
    chat = await world.start(approval_mode="auto_accept", stall_timeout_s=1)
    on_it = Call("band_send_message", {"chat_id": chat.id, "content": "On it.", "mentions": ["olive"]})
    await chat.ask("work", on_it, bash("true"), Say("<think>Hmm.</think>The result."))
    assert chat.texts() == ["On it.", "The result."]
    assert "output limit" in await chat.ask("much", Say("Half a", finish="length"))
    assert await chat.settled(chat.say("hang", Gate())) == "failed"
    assert "stall_timeout_s" in chat.texts("error")[0]


async def test_someone_elses_prompt_is_followed_after_a_restart_and_times_out(world):
    chat = await world.start(turn_timeout_s=1)
    await chat.ask("hello", Say("Hi."))
    await world.restart()
    (session,) = world.opencode.sessions.values()
    session.prompt(world.model.script(Gate()))
    await chat.hears("The work from OpenCode has failed")
    await world.until(lambda: not session.running)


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


async def test_a_file_arrives_although_the_push_did_not_list_it(world):
    world.band.sockets.pushes_carry_attachments = False
    chat = await world.start()
    file = world.band.upload(chat.room, "main.rs", b"fn main() {}", "application/octet-stream")
    assert await chat.ask("look", Say("Seen."), attachments=[file]) == "Seen."
    assert "fn main() {}" in world.model.requests[-1].user_text
