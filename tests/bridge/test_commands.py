"""Room commands, as far as the bridge decides them."""

import pytest

from band_opencode.standins.model import Call, Gate, Say
from tests.support.guards import conversation
from tests.support.world import bash


@pytest.mark.parametrize("state", ["running", "parked"])
async def test_every_command_answers_its_sender_and_leaves_the_turn_alone(world, state):
    world.make_repository()
    chat = await world.start()
    gate = Gate()
    step = Call("question", {"questions": [{"question": "Which?", "header": "h", "options": []}]})
    turn = chat.say("the long job", gate if state == "running" else step, Say("Finished."))
    await (world.until(lambda: gate.reached) if state == "running" else chat.hears("Question 1"))

    answers = {
        "/help": "`/undo [safe|all]`: revert the last turn",
        "/status": "Question 1: Which?" if state == "parked" else "I am working on @olive's \"the long job",
        "/queue": "Nothing is waiting.",
        "/continue": "I am not paused.",
        "/approvals": "No `always` approval is in force here.",
        "/sessions": "There are no earlier sessions.",
        "/resume 1": "a number from `/sessions`",
        "/model": "Model: auto",
        "/models": "`scripted/smart` (variants: low, high)",
        "/variant": "There is none to choose with this model.",
        "/mode": "Choices: `build`, `plan`, `auto`",
        "/model scripted/smart": "from the next turn",
        "/diff": "This turn has changed no files so far.",
        "/undo": "A turn is running.",
        "/redo": "There is nothing to redo.",
        "/compact": "A turn is running.",
        "/usage": "This room:",
    }
    for command, words in answers.items():
        assert words in await chat.command(command)
    assert [row.mentions for row in chat.rows("text")[-len(answers) :]] == [[world.owner.id]] * len(answers)

    gate.open()
    if state == "parked":
        chat.say("this one")
    assert await chat.ended(turn) == "replied"
    await chat.hears("Finished.")
    assert {request.model for request in world.model.requests} == {"basic"}
    assert not any("/status" in conversation(request) for request in world.model.requests)


async def test_the_queue_is_listed_and_dropped_and_a_parked_turn_is_stopped(world):
    chat = await world.start()
    chat.say("touch it", bash("touch never"), Say("Never."))
    await chat.hears("Request 1")
    dropped = [chat.say("second", by=world.guest), chat.say("third")]
    assert await chat.command("/queue", by=world.guest) == "2 waiting:\n1. @gus: second\n2. @olive: third"
    assert "Only an approver (@olive)" in await chat.command("/queue clear", by=world.guest)
    assert await chat.command("/queue clear") == "Dropped 2 waiting, from @gus, @olive."
    assert [await chat.settled(row) for row in dropped] == ["processed", "processed"]

    assert await chat.command("/stop") == "Stopped."
    assert await chat.ask("again", Say("Clean.")) == "Clean."
    assert len(world.model.requests) == 2
    assert not (world.project / "never").exists()


async def test_new_starts_afresh_and_resume_goes_back(world):
    chat = await world.start()
    await chat.ask("the word is aardvark", Say("Noted."))
    gate = Gate()
    running = chat.say("hang", gate)
    await world.until(lambda: gate.reached)
    assert "I stopped the running turn." in await chat.command("/new")
    assert await chat.ended(running) == "cancelled"
    await chat.ask("the word is zebra", Say("Noted."))
    assert "aardvark" not in conversation(world.model.requests[-1])

    first, second = chat.session_ids()
    current, earlier = (await chat.command("/sessions", by=world.guest)).split("Earlier")
    assert second in current
    assert '1. "the word is aardvark' in earlier
    assert first in await chat.command("/resume 1")
    assert await chat.ask("which word?", Say("That one.")) == "That one."
    recalled = conversation(world.model.requests[-1])
    assert ("aardvark" in recalled, "zebra" in recalled) == (True, False)
    assert second in (await chat.command("/sessions")).split("Earlier")[1]


async def test_status_usage_and_compact_report_what_was_spent(world):
    other = world.add_chat()
    chat = await world.start()
    assert await chat.command("/compact") == "There is nothing to compact yet."
    world.model.usage = (50_000, 1_000)
    await chat.ask("the word is aardvark", Say("Noted."))
    await other.ask("hello", Say("Hi."))
    assert await chat.command("/status", by=world.guest) == "\n- ".join(
        [
            "I am idle.",
            f"Session: `{chat.session_ids()[0]}`",
            f"Directory: `{world.project}`",
            "Model: auto (last used: `scripted/basic`)",
            "Variant: auto",
            "Mode: auto (last used: `build`)",
            "Approvals: manual",
            "Approvers: @olive",
            "Queue: empty",
            "Context: 51,000 tokens (26%)",
            "Cost: $0.0520 in this room",
        ]
    )

    assert (await chat.command("/compact")).startswith("Compacted")
    assert await chat.command("/usage") == (
        "- This room: 100,000 tokens in, 2,000 out, $0.10\n"
        "- Today (UTC), all my rooms: 150,000 tokens in, 3,000 out, $0.16"
    )
    assert await chat.ask("go on", Say("Going on.")) == "Going on."
    assert "Scripted summary" in conversation(world.model.requests[-1])
    assert "Scripted summary" not in chat.texts()
