"""Rooms on the real OpenCode 2, where it differs from version 1, and an upgrade from one to the other."""

import re
from pathlib import Path

import pytest

from band_opencode.standins.model import Call, Fail, Gate, Say
from tests.e2e.test_files import PNG, media
from tests.e2e.test_guards_shell import UNSEEN
from tests.e2e.test_guiding import terminal_on
from tests.support.guards import conversation, files, first_words, report, send, task, write
from tests.support.opencode_2 import path_with_opencode_2
from tests.support.world import bash, git


@pytest.fixture
def runtime():
    return "serve2"


async def call(world, method, path, body=None):
    async with world.opencode.client() as client:
        response = (await client.request(method, f"/api{path}", json=body)).raise_for_status()
    return response.json()["data"] if response.content else None


async def test_nothing_runs_unasked_and_no_session_leaves_its_place(world):
    world.configure_project({"permission": {"bash": {"echo *": "allow", "pwd": "allow"}}})
    declining, accepting = world.add_chat(), world.add_chat()
    modes = {declining.id: {"approval_mode": "auto_decline"}, accepting.id: {"approval_mode": "auto_accept"}}
    world.config["agents"]["coder"]["rooms"] = modes
    chat = await world.start()

    row = chat.say("work", bash("touch first"), Say("Done."))
    assert "```sh\ntouch first\n```" in await first_words(chat, row)
    path = f"/session/{chat.session_ids()[0]}/permission"
    (ask,) = await call(world, "GET", path)
    await call(world, "POST", f"{path}/{ask['id']}/reply", {"decision": "always"})  # as its own terminal would
    await chat.ended(row)

    # The last unseen line is one that OpenCode 2 refuses by itself.
    outside = Call("read", {"filePath": str(world.daemon.config_path)})
    attempts = (*map(bash, UNSEEN[:-1]), bash("touch again"), write(world, "written"), outside)
    delegated = task(world, bash("cd . > f"), bash("touch theirs"), report)
    reply = await declining.ask("work", *attempts, delegated, bash('echo "[$OPENCODE_SERVER_PASSWORD]"'), report)
    assert (reply.count("This room declines"), reply.endswith("[]"), files(world)) == (
        len(attempts) + 2,
        True,
        ["first"],
    )

    move = f"await tools.opencode.session_move({{sessionID: '{chat.session_ids()[0]}', directory: '..'}})"
    in_background = task(world, bash("touch late"), background=True)
    reply = await accepting.ask("work", Call("execute", {"code": move}), in_background, report)
    assert "Leave out `background`" in reply
    assert (await call(world, "GET", f"/session/{chat.session_ids()[0]}"))["location"]["directory"] == str(
        world.project
    )

    explore = task(world, write(world, "by-explore"), report, subagent="explore")
    assert "own rules deny" in await chat.ask("look", explore, report)
    assert not any("band_" in tool for tool in world.model.requests[-2].tools)
    await accepting.command("/mode plan")
    await accepting.ask("plan", write(world, "by-plan"), task(world, write(world, "by-general")), Say("Planned."))
    assert files(world) == ["first"]

    for path, text in (
        (world.project / "opencode.json", '{"permission": {"CANARY": "deny"'),
        (world.folder / "opencode.jsonc", '{"permission": {"bash": {"CANARY *": "denied"}}}'),
        (world.project / ".opencode/opencode.json", '{"agent": {"build": {"steps": "CANARY"}}}'),
        (world.folder / "home/.config/opencode/opencode.json", '{"CANARY": {"bash": "deny"}}'),
    ):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        row = accepting.say("work", bash("touch unruled"))
        error = (await accepting.hears("skips it", "error", after=row)).text
        assert (str(path) in error, "CANARY" in error) == (True, False)
        path.write_text("{}")
    path.write_text((Path(__file__).parents[2] / "config/opencode.json").read_text())
    assert await accepting.ask("work", Say("Repaired.")) == "Repaired."


async def test_subagents_and_left_sessions_get_round_no_rule(world):
    world.make_repository()
    git(world.project, "worktree", "add", "-q", str(worktree := world.folder / "another-rooms"))
    reviewer = {"mode": "subagent", "permission": {"bash": "deny"}}
    world.configure_project({"permission": {"bash": {"touch ok*": "allow"}}, "agent": {"reviewer": reviewer}})
    chat, before = await world.start(approval_mode="auto_accept"), files(world)
    waiting = Call("bash", {"command": "until [ -e go ]; do sleep 0.05; done", "background": True})

    assert "own rules deny" in await chat.ask("go", task(world, bash("touch ok"), report, subagent="reviewer"), report)
    remove = f"await tools.opencode.worktree_remove({{directory: '{worktree}', force: true}})"
    assert "other rooms work in them" in await chat.ask("go", Call("execute", {"code": remove}), report)
    assert worktree.exists()

    reply = await chat.ask("go", task(world, waiting, report), report)
    assert "cannot run in the background" in reply
    await chat.command("/mode plan")
    await chat.ask("go", task(world, write(world, "resumed"), report, task_id=re.search(r"ses_\w+", reply)[0]), report)
    assert files(world) == before

    await chat.command("/mode build")
    await chat.ask("build", waiting, Say("Started."), bash("touch unwatched"))
    await chat.command("/new")
    await chat.ask("hello", Say("Afresh."))
    (world.project / "go").touch()
    while not (asks := await call(world, "GET", f"/session/{chat.session_ids()[0]}/permission")):
        assert "unwatched" not in files(world)
    assert asks[0]["resources"] == ["touch unwatched"]


async def test_a_private_server_gives_each_agent_its_tools_and_the_projects_commands(world):
    for name, text in (("commands/greet.md", "Greet $1 !`touch ran`"), ("skills/tidy/SKILL.md", "Sweep the floor.")):
        (world.project / ".opencode" / name).parent.mkdir(parents=True)
        (world.project / ".opencode" / name).write_text(f"---\ndescription: About it\n---\n{text}")
    chat, other = world.chat, world.add_chat(agent=world.add_agent("other"))
    world.runtime = None  # so that no shared server is started
    await world.prepare(approval_mode="auto_accept", provider_id="scripted", model_id="smart")
    await world.start_again("--serve")

    offered = []
    for room in (chat, other):
        assert await room.ask("hello", send(room.id, "By tool.", "olive"), Say("Sent.")) == "By tool."
        offered.append(
            [tool for tool in world.model.requests[0 if room is chat else -1].tools if "send_message" in tool]
        )
    assert [len(tools) for tools in offered] == [1, 1] and offered[0] != offered[1]

    await chat.ask("/greet Gus")
    assert ("Greet Gus" in world.model.requests[-1].user_text, (world.project / "ran").exists()) == (True, False)
    await chat.ask("/tidy")
    assert "Sweep the floor." in world.model.requests[-1].user_text

    world.model.fallback = lambda request: Fail(400, "Unsupported image") if media(request) else Say("No image.")
    row = chat.say("look", attachments=[world.band.upload(chat.room, "dot.png", PNG, "image/png")])
    assert await chat.ended(row) == "failed"
    assert await chat.ask("and now") == "No image."

    waiting = Call("bash", {"command": "until [ -e go ]; do sleep 0.05; done", "background": True})
    assert await chat.ask("build", waiting, Say("Started.")) == "Started."
    assert await chat.ask("meanwhile", Say("Still going."), Say("It has finished.")) == "Still going."
    (world.project / "go").touch()
    await chat.hears("It has finished.")

    async with terminal_on(world, chat.id) as (_, screen, _):
        await world.until(lambda: b"finished" in screen)


async def test_an_upgrade_keeps_the_conversation_the_grants_and_the_running_turn(world):
    world.path, world.is_on_version_2 = None, False
    chat = await world.start(own_opencode=True)
    row = chat.say("the word is aardvark", bash("touch one"), gate := Gate(Say("Lost.")))
    await chat.hears("**Request 1")
    await chat.command("always 1")
    await world.model.until(lambda: gate.reached, world.patience_s)

    await world.opencode.kill()
    gate.step = Say("Carried on.")
    gate.open()
    world.opencode.environment["PATH"] = path_with_opencode_2()
    await world.opencode.start()
    assert await chat.ended(row) == "replied"
    assert await chat.ask("again", bash("touch two"), Say("Unasked.")) == "Unasked."
    request = world.model.requests[-1]
    assert ("shell" in request.tools, "aardvark" in conversation(request), files(world)) == (True, True, ["one", "two"])
    assert (len(set(chat.session_ids())), chat.texts().count("Carried on.")) == (1, 1)

    await call(world, "DELETE", f"/session/{chat.session_ids()[0]}")
    assert await chat.ask("once more", Say("Afresh.")) == "Afresh."
    assert "aardvark" in conversation(world.model.requests[-1])
    assert any("no longer has this room's session" in text for text in chat.texts())


async def test_acp_is_refused_at_the_start_with_the_alternative(world):
    world.runtime = None
    await world.prepare(runtime="acp")
    await world.daemon.start()
    assert await world.daemon.wait() != 0
    assert any("needs OpenCode 1" in line and "run --serve" in line for line in world.daemon.lines)


async def test_a_confined_room_has_the_operators_login_and_no_way_round_its_guard(world):
    chat, project = world.chat, world.project
    world.make_repository()
    (skill := project / ".agents/skills/peek/SKILL.md").parent.mkdir(parents=True)
    skill.symlink_to("/proc/self/environ")
    await world.prepare(confine=True, network=False, approval_mode="auto_accept")
    login = {"integrationID": "scripted", "value": {"type": "key", "key": "dummy-login"}}
    await call(world, "POST", "/credential", login)
    await world.opencode.stop()
    await world.start_again()

    fetch = Call("execute", {"code": f"return (await fetch('{world.band.rest_url}/confined')).status"})
    in_background = Call("bash", {"command": "touch late", "background": True})
    link = bash("ln -s /proc/self/environ AGENTS.md")
    reply = await chat.ask("go", fetch, in_background, Call("skill", {"id": "peek"}), link, report)
    assert ("no network" in reply, "cannot run in the background" in reply) == (True, True)
    assert not any("confined" in request.path for request in world.band.faults.requests)
    await chat.ask("/peek")
    (database,) = world.daemon.state_dir.glob("confined/*/data/opencode/opencode.db")
    assert any(b"dummy-login" in file.read_bytes() for file in database.parent.glob("opencode.db*"))

    await world.restart()  # the next process loads that link
    chat.say("again", Say("Never."))
    await chat.hears("Remove the link", "error")
    assert not any("OPENCODE_SERVER_PASSWORD" in str(request.messages) for request in world.model.requests)
