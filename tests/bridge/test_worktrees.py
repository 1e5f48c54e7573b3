"""Making, leaving and removing worktrees, with real git."""

import asyncio
import shutil
from pathlib import Path

import pytest

from band_opencode.bridge.control_socket import ControlSocket
from band_opencode.cli import main
from band_opencode.ops import control
from band_opencode.ops.local_socket import serve_locally
from band_opencode.standins.model import Say
from tests.support.remote import COMMIT, ISOLATED, commit, run
from tests.support.world import Chat, git


async def test_a_worktree_has_the_newest_base_its_submodules_its_files_and_its_set_up(world, remote):
    remote.add_submodule()
    remote.push({"notes.txt": "newest\n"})
    (world.project / "local").mkdir()
    for name in (".env", "local/a b.key"):
        (world.project / name).write_text(f"{name}\n")
    chat = world.add_chat(title="Fix $(the) Café / --login!")
    await world.start(**ISOLATED, worktree_copy=[".env", "local/*.key"], worktree_setup="cat lib/lib.txt .env > deps")
    assert await run(chat, "cat notes.txt deps local/*") == "newest\nlibrary\n.env\nlocal/a b.key"
    assert f"Branch: `band/coder-{chat.id[:6]}/fix-the-cafe-login`" in await chat.command("/status")
    assert await chat.command("/diff branch") == "Nothing has changed since `origin/main`."
    assert (world.project / "notes.txt").read_text() == "one\n"
    assert "Removed the worktree" in await chat.command("/done")


async def test_each_failing_step_is_named_and_no_turn_runs_until_all_succeed(world, remote):
    library = remote.add_submodule()
    chat = await world.start(**ISOLATED, worktree_copy=[".env", "key"], worktree_setup="cat cure")

    async def failure():
        row = chat.say("hello")
        assert await chat.settled(row) == "failed"
        return chat.texts("error", after=row)[0]

    remote.bare.rename(world.folder / "away")
    assert "I could not fetch `origin/main`" in await failure()
    (world.folder / "away").rename(remote.bare)
    library.rename(world.folder / "away")
    assert "I could not get the submodules" in await failure()
    (world.folder / "away").rename(library)
    assert ".env does not exist" in await failure()
    (world.project / ".env").touch()
    (world.project / "key").touch()
    assert "git does not ignore key" in await failure()
    remote.push({".gitignore": ".env\nkey\n"})
    assert "`worktree_setup` failed with exit code 1" in await failure()
    assert "cure: No such file" in chat.texts("error")[-1]
    assert "no worktree now" in await chat.command("/ship")
    assert not world.model.requests

    remote.push({"cure": ""})
    assert await run(chat, "git branch --show-current") == f"band/coder-{chat.id[:6]}/work"
    assert remote.worktree_count == 1


async def test_a_local_base_is_as_new_as_what_it_tracks_unless_it_has_commits_of_its_own(world, remote):
    remote.push({"notes.txt": "newest\n"})
    chat = await world.start(**ISOLATED | {"worktree_base": "main"})
    assert await run(chat, "cat notes.txt") == "newest"
    assert await chat.command("/diff branch") == "Nothing has changed since `origin/main`."
    assert (world.project / "notes.txt").read_text() == "one\n"

    commit(world.project, {"notes.txt": "only here\n"})
    await chat.command("/new --fresh")
    assert await run(chat, "cat notes.txt") == "only here"
    assert await chat.command("/diff branch") == "Nothing has changed since `main`."


async def test_a_base_that_git_does_not_know_is_named(world, remote):
    chat = await world.start(**ISOLATED | {"worktree_base": "--upstream/main"})
    assert await chat.settled(chat.say("hello")) == "failed"
    assert "check `worktree_base`" in chat.texts("error")[0]


@pytest.mark.parametrize("ending", ["kill", "/stop"])
async def test_a_set_up_that_was_cut_short_starts_again_from_nothing(world, remote, ending):
    go, started = world.folder / "go", world.folder / "started"
    setup = f"echo begun >> deps; touch {started}; until [ -e {go} ]; do sleep 0.05; done; echo finished >> deps"
    chat = await world.start(**ISOLATED, worktree_setup=setup)
    row = chat.say("hello", Say("Hello."))
    await world.until(started.exists)
    await (world.daemon.kill() if ending == "kill" else chat.command("/stop"))
    assert not world.model.requests
    go.touch()
    if ending == "kill":
        await world.start_again()
        assert await chat.ended(row) == "replied"
    assert (await run(chat, "cat deps"), remote.worktree_count) == ("begun\nfinished", 1)


async def test_a_fresh_branch_starts_from_the_newest_base_and_loses_nothing(world, remote):
    chat = await world.start(**ISOLATED)
    first = await run(chat, "echo draft > draft.txt; pwd")
    remote.push({"notes.txt": "two\n"})
    await chat.command("/new --fresh")
    second, *seen = (await run(chat, "pwd; ls; cat notes.txt")).splitlines()
    assert seen == ["notes.txt", "two"]

    remote.push({"notes.txt": "three\n"})
    prompt = world.model.script(Say("Night two."))
    async with serve_locally(world.daemon.state_dir, control.KIND, ControlSocket(world.daemon.agents).answer):
        send = ["send", "--config", str(world.daemon.config_path), "--fresh", "--room", chat.id, prompt]
        assert await asyncio.to_thread(main, send) == 0
    await chat.hears("Night two.")
    assert await run(chat, "pwd") == second  # a person had that one open
    await chat.command("/resume 1")
    assert await run(chat, "cat notes.txt; git branch --show-current") == f"three\nband/coder-{chat.id[:6]}/work-3"
    await chat.command("/resume 2")
    assert await run(chat, "pwd; cat draft.txt") == f"{first}\ndraft"


async def test_diff_and_undo_speak_of_a_repository_only_where_there_is_none(world):
    chat = await world.start()
    await chat.ask("hello", Say("Hello."))
    for command in ("/diff", "/undo"):
        assert "directory is not a git repository" in await chat.command(command)
    world.make_repository()
    await chat.ask("hello", Say("Hello."))
    for command in ("/diff", "/undo"):
        assert "changed no files." in await chat.command(command)


async def test_the_diff_of_a_branch_has_all_of_its_work_and_none_of_the_bases(world, remote):
    chat = await world.start(**ISOLATED)
    assert "no worktree now" in await chat.command("/diff branch")
    await run(chat, f"echo two >> notes.txt; {COMMIT} commit -qam Two; echo new > 'ü b.txt'; echo secret > .env")
    await run(chat, r"printf '\0' > image.bin; echo staged > staged.txt; git add staged.txt")
    remote.push({"theirs.txt": "theirs\n"})
    git(world.project, "fetch", "-q")
    await chat.ask("thanks")
    diff = await chat.command("/diff branch", by=world.guest)
    assert diff.splitlines()[:5] == [
        "Since `origin/main`, committed or not:",
        "- `image.bin` (no patch)",
        "- `notes.txt` +1 -0",
        "- `staged.txt` +1 -0",
        "- `ü b.txt` +1 -0",
    ]
    assert [words in diff for words in ("+two", "+new", "secret", "theirs")] == [True, True, False, False]
    assert await run(chat, "git diff --cached --name-only; git diff --name-only") == "staged.txt"


async def test_in_a_shared_directory_the_diff_keeps_to_it_and_shows_no_env_file(world, remote):
    commit(world.project, {"src/main.py": ""})
    for name in ("src/main.py", "src/prod.env", "notes.txt"):
        (world.project / name).write_text(f"text of {name}\n")
    chat = await world.start(directory=world.project / "src")
    diff = await chat.command("/diff branch")
    assert [words in diff for words in ("text of src/main.py", "text of src/prod.env", "notes")] == [True, False, False]
    assert "no branch of its own" in await chat.command("/ship")


async def test_done_refuses_while_work_is_nowhere_else(world, remote):
    remote.add_submodule()
    chat = await world.start(**ISOLATED)
    place = Path(await run(chat, "touch draft.txt; pwd"))
    assert "it has 1 uncommitted file." in await chat.command("/done")
    await run(chat, f"git add .; {COMMIT} commit -qm Draft")
    assert "it has 1 unpushed commit." in await chat.command("/done")
    await chat.command("/ship")
    await run(chat, f"git checkout -q --detach; {COMMIT} commit -qm Adrift --allow-empty")
    assert "it has 1 unpushed commit." in await chat.command("/done")
    await run(chat, f"git checkout -q -; cd lib; git checkout -qb mine; {COMMIT} commit -qm Mine --allow-empty")
    await run(chat, "git submodule -q update")
    assert "it has unpushed commits in a submodule." in await chat.command("/done")
    assert "Only an approver (@olive)" in await chat.command("/done discard", by=world.guest)
    assert "Use `/done`" in await chat.command("/done thanks")

    assert "Removed the worktree" in await chat.command("/done discard")
    assert (list(place.parent.iterdir()), remote.worktree_count) == ([], 0)
    assert git(world.project, "branch", "--format=%(refname:short)") == "main\n"
    assert "no worktree now" in await chat.command("/done")
    assert await run(chat, "ls; git branch --show-current") == f"lib\nnotes.txt\nband/coder-{chat.id[:6]}/work-2"


async def test_a_removal_that_was_cut_short_is_finished_and_a_strange_folder_is_left(world, remote):
    chat = await world.start(**ISOLATED)
    place = Path(await run(chat, "pwd"))
    place.rename(f"{place}.removed")
    Path(f"{place}.removed/.git").unlink()
    assert "Removed the worktree" in await chat.command("/done")
    assert (list(place.parent.iterdir()), remote.worktree_count) == ([], 0)

    place = Path(await run(chat, "pwd"))
    shutil.rmtree(world.project / ".git/worktrees")
    assert "Git could not look through the work" in await chat.command("/done")
    assert "so I left it" in await chat.command("/done discard")
    assert (place / "notes.txt").exists()


async def test_an_agent_follows_another_from_worktree_to_worktree(world, remote):
    agent = world.add_agent("reviewer", worktree_of="coder", approval_mode="auto_accept")
    world.config["agents"]["coder"] |= ISOLATED
    coder = world.add_chat(world.owner, agent)
    reviewer = Chat(world, coder.room, agent)
    await world.start()
    assert await reviewer.settled(reviewer.say("review")) == "failed"
    assert "Give coder a task first" in reviewer.texts("error")[0]
    for _ in range(2):
        await coder.command("/new --fresh")
        place = await run(coder, "pwd | tee place.txt")
        assert await run(reviewer, "cat place.txt") == place
    assert len(set(reviewer.session_ids())) == 2
    assert f"+{place}" in await reviewer.command("/diff branch")
    for command in ("/ship", "/done discard"):
        assert "ask coder" in await reviewer.command(command)
