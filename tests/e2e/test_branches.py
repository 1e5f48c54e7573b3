"""From a request to a pushed branch, on the real OpenCode. `tests/bridge` has the rest of the cases."""

import shutil
import tomllib
from pathlib import Path

import pytest

from band_opencode.core.model.worktrees import Worktree
from band_opencode.standins.model import Call, Say
from tests.support.released import REPOSITORY, released_daemon
from tests.support.remote import ISOLATED, Remote, hook, run
from tests.support.world import Chat, bash, git


@pytest.mark.both_versions
async def test_a_set_up_that_dies_with_opencode_is_run_again(world):
    Remote(world)
    started, go = world.folder / "started", world.folder / "go"
    setup = f"touch {started}; [ -e {go} ] || sleep 30"
    chat = await world.start(**ISOLATED, worktree_setup=setup)
    row = chat.say("hello", Say("Hello."))
    await world.until(started.exists)
    await world.opencode.kill()
    go.touch()
    await world.opencode.start()
    assert (await chat.ended(row), chat.texts("error")) == ("replied", [])


@pytest.mark.both_runtimes
async def test_work_is_reviewed_shipped_through_a_kill_and_cleared(world):
    remote, pulls, go = Remote(world), world.folder / "pulls", world.folder / "go"
    remote.add_submodule()
    (world.project / ".env").write_text("copied\n")
    example = tomllib.loads((REPOSITORY / "config/several-agents.toml").read_text())["agents"]["reviewer"]
    agent = world.add_agent("reviewer", **{key: value for key, value in example.items() if key != "api_key_file"})
    world.config["agents"]["coder"] |= ISOLATED | {
        "approval_mode": "manual",
        "worktree_copy": [".env"],
        "worktree_setup": "cat .env lib/lib.txt > deps",
        "ship_command": f'echo "$SHIP_TITLE" >> {pulls}; until [ -e {go} ]; do sleep 0.1; done; echo Opened.',
    }
    coder = world.add_chat(world.owner, agent)
    reviewer = Chat(world, coder.room, agent)
    await world.start()

    row = coder.say("write", Call("write", {"filePath": "notes.txt", "content": "one\ntwo\n"}), Say("Written."))
    assert "change `notes.txt`?\n```diff\n--- notes.txt\n+++ notes.txt\n" in (await coder.hears("Request 1")).text
    await coder.command("approve 1")
    await coder.hears("Written.")
    place = Path(git(world.project, "worktree", "list").splitlines()[1].split()[0])
    assert (place / "deps").read_text() == "copied\nlibrary\n"
    assert "+two" in await coder.command("/diff branch")

    declined = ("git diff --output=made", "git diff > made", "git diff; touch made", "git diff $(touch made)")
    write = Call("write", {"filePath": "made", "content": ""})
    row = reviewer.say("review", *map(bash, ("git status --short && git diff", *declined)), write, Say("Reviewed."))
    await reviewer.hears("Reviewed.")
    diff, *refusals, _ = world.requests(row)[-1].tool_results
    assert ("+two" in diff, (place / "made").exists()) == (True, False)
    assert ["runs only these commands" in refusal for refusal in refusals] == [True] * len(declined)

    title = "Add $(touch made) 'two' {env:HOME} é"
    row = coder.say(f"/ship {title}")
    await world.until(pulls.exists)
    await world.restart(kill=True)
    go.touch()
    await coder.settled(row)
    (answer,), (branch,) = coder.texts(after=row), remote.branches
    assert (remote.subjects(branch), pulls.read_text()) == ([title], f"{title}\n")
    assert ("Opened." if world.runtime == "serve" else "was interrupted") in answer  # a server outlives the bridge
    assert "Removed the worktree" in await coder.command("/done")
    assert (place.exists(), remote.worktree_count) == (False, 0)
    assert await coder.ask("hello", Say("Hello.")) == await reviewer.ask("hello", Say("Hello.")) == "Hello."


async def test_a_worktree_of_the_released_daemon_can_be_shipped_and_removed(world):
    remote, chat = Remote(world), world.chat
    await world.prepare(isolation="worktree", approval_mode="auto_accept")
    async with released_daemon(world):
        place = await run(chat, "echo draft > draft.txt; pwd")
    await world.start_again()
    assert await run(chat, "pwd; cat draft.txt") == f"{place}\ndraft"
    assert "Pushed `opencode/" in await chat.command("/ship")
    assert "+draft" in await chat.command("/diff branch")
    assert "Removed the worktree" in await chat.command("/done")
    assert (Path(place).exists(), remote.worktree_count, len(remote.branches)) == (False, 0, 1)


@pytest.mark.both_versions
@pytest.mark.parametrize("confine", [False, True], ids=["shared", "confined"])
async def test_a_removed_folder_takes_its_snapshots_along_and_comes_back_with_its_session(world, confine):
    remote = Remote(world)
    chat = await world.start(**ISOLATED, confine=confine, own_opencode=True)
    place = await run(chat, "echo draft > draft.txt; pwd")
    snapshots = f"opencode/snapshot/*/{Worktree(place, '', '').snapshots_name}"
    assert len(list(world.folder.rglob(snapshots))) == 1
    await chat.command("/ship")
    await chat.command("/done")
    assert list(world.folder.rglob(snapshots)) == []

    remote.push_onto(*remote.branches, {"theirs.txt": "theirs\n"})
    await chat.command("/resume 1")
    assert await run(chat, "cat draft.txt theirs.txt; touch answer.txt") == "draft\ntheirs"
    assert "echo draft" in str(world.model.requests[-1].messages)
    assert "answer.txt" in await chat.command("/diff")
    assert "with 3 commits" in await chat.command("/ship Answer")


async def test_the_tasks_and_the_pending_ship_of_format_2_go_on(world):
    remote, chat, pulls = Remote(world), world.chat, world.folder / "pulls"
    confined, reached, go = world.add_chat(), world.folder / "reached", world.folder / "go"
    world.config["agents"]["coder"]["rooms"] = {
        confined.id: {"confine": True, "confine_read": [Path(shutil.which("rg")).parent]}
    }
    await world.prepare(**ISOLATED, ship_command=f'echo "$SHIP_TITLE" >> {pulls}; echo https://forge.invalid/1')
    async with released_daemon(world, 2):
        await run(confined, "echo inside > inside.txt")
        await run(chat, "touch first")
        await chat.command("/ship First")
        await run(chat, "touch draft")
        await chat.command("/new --fresh")
        await run(chat, "touch second")
        hook(remote.bare, "pre-receive", f"touch {reached}; until [ -e {go} ]; do sleep 0.1; done")
        pending = chat.say("/ship Second")
        await world.until(reached.exists)
    go.touch()
    await world.start_again()
    assert await chat.ended(pending) == "replied"
    assert [remote.subjects(branch) for branch in remote.branches] == [["First"], ["Second"]]
    assert pulls.read_text() == "First\nSecond\n"
    await chat.settled(pending)
    assert (await chat.command("/tasks")).count("https://forge.invalid/1") == 2
    await chat.command("/resume 1")
    assert await run(chat, "git status --short") == "?? draft"
    assert await run(confined, "cat inside.txt") == "inside"
    assert len(set(confined.session_ids())) == 1
