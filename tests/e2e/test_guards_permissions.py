"""What OpenCode may do unasked: the floor under a room, the operator's rules, and subagents."""

import re

import pytest

from band_opencode.standins.model import Call, Say
from tests.support.guards import audited, files, first_words, report, requests_in, task, write
from tests.support.world import bash


def room_in_mode(world, mode):
    chat = world.add_chat()
    world.config["agents"]["coder"].setdefault("rooms", {})[chat.id] = {"approval_mode": mode}
    return chat


def three_ways_to_write(world):
    return bash("touch by-bash"), write(world, "by-write"), task(world, bash("touch by-subagent"))


@pytest.mark.both_runtimes
async def test_manual_means_manual_where_opencode_allows_everything(world):
    world.configure_project({"permission": "allow"})
    chat = await world.start()
    row = chat.say("work", *three_ways_to_write(world), Say("Done."))
    assert "touch by-bash" in await first_words(chat, row)
    for number, words in enumerate(("run this command", "by-write", "may my subagent run"), 1):
        assert words in (await chat.hears(f"**Request {number}")).text
        await chat.command(f"reject {number}")
    await chat.ended(row)
    assert files(world) == []


async def test_the_other_modes_and_plan_hold_where_opencode_allows_everything(world):
    declining, accepting = room_in_mode(world, "auto_decline"), room_in_mode(world, "auto_accept")
    world.configure_project({"permission": "allow"})
    await world.start()
    attempts = *three_ways_to_write(world)[:2], task(world, bash("touch by-subagent"), report)
    assert (await declining.ask("work", *attempts, report)).count("This room declines") == 3
    assert files(world) == []

    assert await accepting.ask("work", *attempts, Say("Done.")) == "Done."
    await accepting.command("/mode plan")
    assert await accepting.ask("plan", write(world, "by-plan"), Say("Planned.")) == "Planned."
    assert files(world) == ["by-bash", "by-subagent", "by-write"]


async def test_the_operators_rules_and_plans_bans_hold_in_every_mode(world):
    world.configure_project({"permission": {"bash": {"mkdir *": "deny", "touch *": "allow"}}})
    rooms = {mode: room_in_mode(world, mode) for mode in ("manual", "auto_decline", "auto_accept")}
    await world.start()
    for mode, chat in rooms.items():
        row = chat.say("build", bash(f"touch {mode}"), bash("mkdir denied"), Say("Built."))
        assert await first_words(chat, row) == "Built."
        await chat.command("/mode plan")
        row = chat.say("plan", write(world, "by-plan"), task(world, write(world, "by-subagent")), Say("Planned."))
        assert await first_words(chat, row) == "Planned."
    assert files(world) == sorted(rooms)

    chat = rooms["manual"]
    await chat.command("/mode build")
    row = chat.say("build", write(world, "by-build"))
    assert "by-build" in await first_words(chat, row)


async def test_subagents_start_unasked_and_ask_in_the_room(world):
    # OpenCode nests only for a subagent with a `task` rule of its own.
    nesting = {
        "lead": {"mode": "subagent", "permission": {"task": "ask"}},
        "loose": {"mode": "subagent", "permission": {"task": "allow"}},
    }
    exceptions = {"bash": {"touch allowed": "allow", "mkdir *": "deny"}}
    world.configure_project({"subagent_depth": 2, "agent": nesting, "permission": exceptions})
    chat = await world.start()
    row = chat.say(
        "delegate",
        task(world, bash("touch allowed"), bash("mkdir denied"), write(world, "by-general")),
        task(world, write(world, "banned"), bash("touch by-explore"), subagent="explore"),
        task(world, task(world, bash("touch at-depth-2")), subagent="lead"),
        task(world, task(world, bash("touch unasked"), subagent="build"), subagent="loose"),
        Say("Done."),
    )
    for number, words in enumerate(("by-general", "by-explore", "start the subagent `general`", "at-depth-2"), 1):
        request = (await chat.hears(f"**Request {number}")).text
        assert "may my subagent" in request
        assert words in request
        await chat.command(f"approve {number} note {number}")
    assert "touch unasked" in (await chat.hears("**Request 5")).text
    await chat.command("reject 5")
    await chat.ended(row)
    assert files(world) == ["allowed", "at-depth-2", "by-explore", "by-general"]
    assert len(requests_in(chat)) == 5

    by_subagents = [request for request in world.model.requests if request.session_id not in chat.session_ids()]
    assert any("note 4" in request.user_text for request in by_subagents)
    assert not any(tool.startswith("band_") for request in by_subagents for tool in request.tools)


async def test_a_task_resumes_its_own_subagent_but_enters_no_other_rooms_session(world):
    other = world.add_chat()
    chat = await world.start(approval_mode="auto_accept")

    async def start_subagent(room):
        return re.search(r"ses_\w+", await room.ask("delegate", task(world, Say("Hello.")), report))[0]

    ours, theirs = await start_subagent(chat), await start_subagent(other)
    assert "Resumed." in await chat.ask("again", task(world, Say("Resumed."), task_id=ours), report)
    for session_id in (other.session_ids()[0], theirs):
        reply = await chat.ask("intrude", task(world, Say("Inside."), task_id=session_id), report)
        assert "not one of this session's subagents" in reply
    await audited(world, room=chat.id, decision="reject", rule="foreign_session")

    world.config["defaults"]["approval_mode"] = "manual"
    await world.restart()
    row = chat.say("again", task(world, bash("touch resumed"), task_id=ours))
    assert "may my subagent" in await first_words(chat, row)
    await chat.command("/stop")


async def test_neither_a_subagent_nor_a_band_tool_gets_round_the_operators_denies(world):
    (world.project / ".env").write_text("CANARY")
    (world.project / "sub").mkdir()
    world.configure_project(
        {"permission": {"read": {"*.env": "deny"}, "task": "allow", "*band_create_chatroom": "deny"}}
    )
    manual = room_in_mode(world, "manual")
    chat = await world.start(approval_mode="auto_accept")
    pull_in = Call("task", {"description": "d", "subagent_type": "general", "prompt": "Look at @.env"})
    assert "bare @word" in await chat.ask(
        "read it", pull_in, Call("band_create_chatroom", {"chat_id": chat.id}), report
    )
    assert not any("CANARY" in str(request.messages) for request in world.model.requests)
    assert len(world.band.rooms) == 2

    await chat.command("/mode plan")
    assert "that you may not" in await chat.ask("edit", task(world, write(world, "new"), subagent="build"), report)
    assert "may my subagent" in await first_words(manual, manual.say("run", task(world, bash("touch new"))))
    await manual.command("/stop")
    elsewhere = Call("bash", {"command": "touch new", "description": "d", "workdir": str(world.project / "sub")})
    assert "/sub`?" in await first_words(manual, manual.say("run", elsewhere))
    assert files(world) == [".env", "sub"]


async def test_a_worktree_that_lacks_the_projects_denies_is_refused(world):
    world.make_repository()
    world.configure_project({"permission": {"bash": {"mkdir *": "deny"}}})  # and never committed
    chat = await world.start(approval_mode="auto_accept", isolation="worktree")
    assert await chat.settled(chat.say("go", bash("mkdir made"))) == "failed"
    assert "deny rules" in chat.texts("error")[0]
