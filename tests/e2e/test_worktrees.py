import shutil
from pathlib import Path

import pytest

from band_opencode.standins.model import Call, Gate, Say
from tests.support.remote import COMMIT
from tests.support.world import bash, git

ISOLATED = {"isolation": "worktree", "approval_mode": "auto_accept"}


async def run(chat, command):
    return await chat.ask("run it", bash(command), lambda request: Say(request.tool_results[-1].strip()))


async def test_each_room_keeps_its_own_worktree_and_its_uncommitted_work(world):
    world.make_repository()
    other = world.add_chat()
    chat = await world.start(**ISOLATED)
    mine = Path(await run(chat, "echo mine >> notes.txt; pwd"))
    theirs = Path(await run(other, "echo theirs >> notes.txt; pwd"))
    places = (world.project, mine, theirs)
    assert [(place / "notes.txt").read_text() for place in places] == ["one\n", "one\nmine\n", "one\ntheirs\n"]
    assert len({git(place, "branch", "--show-current") for place in places}) == 3
    assert "+mine" in await chat.command("/diff")

    await chat.command("/new")
    await world.restart(kill=True)
    assert await run(chat, "pwd; tail -1 notes.txt") == f"{mine}\nmine"
    assert str(mine) in await chat.command("/status")
    assert len(git(world.project, "worktree", "list").splitlines()) == 3


async def test_an_idle_worktree_is_released_while_a_busy_one_is_left_alone(world):
    world.make_repository()
    world.config["opencode"] = {"worktree_idle_s": 0.5}
    busy, gate = world.add_chat(), Gate()
    chat = await world.start(**ISOLATED)
    await run(busy, "pwd")
    reply = Call("band_send_message", {"chat_id": busy.id, "content": "Undisturbed.", "mentions": ["olive"]})
    held = busy.say("take your time", gate, reply)
    await world.until(lambda: gate.reached)

    idle = await run(chat, "echo draft > draft.txt; pwd")
    while await world.api("GET", "/mcp", directory=idle):  # a released instance forgets our tools
        pass
    gate.open()
    assert (await busy.settled(held), busy.texts(after=held), gate.reached) == ("processed", ["Undisturbed."], 1)
    assert await run(chat, "cat draft.txt") == "draft"
    assert any(tool.endswith("band_send_message") for tool in world.model.requests[-1].tools)


async def test_a_worktree_that_its_room_has_left_is_released(world):
    world.make_repository()
    world.config["opencode"] = {"worktree_idle_s": 2}
    chat = await world.start(**ISOLATED)
    left = await run(chat, "pwd")
    await chat.command("/new --fresh")
    assert await run(chat, "pwd") != left
    while await world.api("GET", "/mcp", directory=left):
        pass


@pytest.mark.parametrize("is_confined", [False, True])
async def test_a_worktrees_snapshots_start_from_its_own_index(world, is_confined):
    world.make_repository()
    git(world.project, "config", "core.splitIndex", "true")
    git(world.project, "update-index", "--assume-unchanged", "notes.txt")  # snapshots from this index would miss it
    (world.project / ".git/info/exclude").write_text("excluded.txt\n")
    chat = await world.start(**ISOLATED, confine=is_confined)
    place = Path(await run(chat, "echo more >> notes.txt; echo kept > excluded.txt; pwd"))
    diff = await chat.command("/diff")
    assert "+more" in diff
    assert "excluded.txt" not in diff
    await chat.command("/undo")
    assert [(place / name).read_text() for name in ("notes.txt", "excluded.txt")] == ["one\n", "kept\n"]


async def test_a_directory_must_be_a_repository_with_a_commit_and_may_lie_inside_one(world):
    plain, unborn, inside = world.folder / "plain", world.folder / "unborn", world.project / "src"
    for folder in (plain, unborn, inside):
        folder.mkdir()
    (inside / "main.py").write_text("pass\n")
    world.make_repository()
    git(unborn, "init", "-q")
    in_plain, in_unborn = world.add_chat(), world.add_chat()
    world.config["agents"]["coder"]["rooms"] = {in_plain.id: {"directory": plain}, in_unborn.id: {"directory": unborn}}
    chat = await world.start(directory=inside, **ISOLATED)

    assert await in_plain.settled(in_plain.say("hello")) == "failed"
    assert f"`{plain}` is not a git repository" in in_plain.texts("error")[0]
    assert await in_unborn.settled(in_unborn.say("hello")) == "failed"
    assert "needs a commit" in in_unborn.texts("error")[0]
    assert not world.model.requests

    place = Path(await run(chat, "echo more >> main.py; pwd"))
    assert (place.name, (place / "main.py").read_text()) == ("src", "pass\nmore\n")
    assert (inside / "main.py").read_text() == "pass\n"
    assert "`src/main.py` +1 -0" in await chat.command("/undo")
    assert (place / "main.py").read_text() == "pass\n"

    git(plain, "init", "-q")
    git(plain, "commit", "-qm", "Start", "--allow-empty")
    git(unborn, "commit", "-qm", "Start", "--allow-empty")
    assert [await each.ask("and now?", Say("Works.")) for each in (in_plain, in_unborn)] == ["Works.", "Works."]


async def test_a_missing_directory_is_named_and_works_once_it_is_made(world):
    chat = await world.start(directory=world.folder / "later", approval_mode="auto_accept")
    assert await chat.settled(chat.say("hello")) == "failed"
    assert f"OpenCode cannot open `{world.folder}/later`" in chat.texts("error")[0]
    (world.folder / "later").mkdir()
    assert await run(chat, "pwd") == f"{world.folder}/later"


async def test_a_worktree_that_has_gone_is_made_again_from_its_branch_and_a_person_is_told(world):
    world.make_repository()
    chat = await world.start(**ISOLATED)
    place = await run(chat, f"echo two >> notes.txt; {COMMIT} commit -qam Two; pwd")
    shutil.rmtree(place)
    assert (await run(chat, "pwd; cat notes.txt")).splitlines() == [place, "one", "two"]
    assert (await chat.hears("is gone, with whatever was not committed")).mentions == [world.owner.id]
    assert len(set(chat.session_ids())) == 1


async def test_read_only_is_refused_with_the_reason_and_the_alternative(world):
    await world.prepare(isolation="read_only")
    await world.daemon.start()
    assert await world.daemon.wait() == 78
    (line,) = [line for line in world.daemon.lines if "read_only" in line]
    assert "OpenCode cannot enforce it" in line
    assert '"worktree"' in line
    assert await world.api("GET", "/session") == []


async def test_a_directory_that_goes_between_prompts_is_not_made_again_by_a_write(world):
    world.make_repository()
    chat = await world.start(approval_mode="auto_accept")
    place, moved = Path(await run(chat, "pwd")), world.folder / "moved"
    place.rename(moved)
    row = chat.say("write", Call("write", {"filePath": str(place / "new.txt"), "content": "x"}), Say("Written."))
    assert (await chat.settled(row), place.exists()) == ("failed", False)
    assert f"OpenCode cannot open `{place}`" in chat.texts("error")[0]
    moved.rename(place)
    assert await run(chat, "cat notes.txt") == "one"
