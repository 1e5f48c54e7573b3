"""From a request to a pushed branch, on the real OpenCode. `tests/bridge` has the rest of the cases."""

import tomllib
from pathlib import Path

import pytest

from band_opencode.sandbox.model import Call, Say
from tests.support.released import REPOSITORY, released_daemon
from tests.support.remote import ISOLATED, Remote, run
from tests.support.world import Chat, bash, git


@pytest.mark.both_versions
async def test_a_set_up_that_dies_with_opencode_is_run_again(world):
    Remote(world)
    started, go = world.folder / "started", world.folder / "go"
    setup = f"touch {started}; [ -e {go} ] || sleep 30"
    chat = await world.start(own_opencode=True, **ISOLATED, worktree_setup=setup)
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


async def test_a_worktree_of_the_released_daemon_is_found_with_or_without_its_state(world):
    remote, chat = Remote(world), world.chat
    await world.prepare(isolation="worktree", approval_mode="auto_accept")
    async with released_daemon(world):
        place = await run(chat, "echo draft > draft.txt; pwd")
    await world.start_again()
    assert await run(chat, "pwd; cat draft.txt") == f"{place}\ndraft"
    assert "Pushed `opencode/" in await chat.command("/ship")

    await world.daemon.stop()
    for file in world.daemon.state_dir.glob("coder.sqlite3*"):
        file.unlink()
    await world.start_again()
    assert await run(chat, "pwd") == place
    assert "+draft" in await chat.command("/diff branch")
    assert "Removed the worktree" in await chat.command("/done")
    assert (Path(place).exists(), remote.worktree_count, len(remote.branches)) == (False, 0, 1)
