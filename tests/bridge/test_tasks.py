"""Tasks and their delivery, with real git and a bare remote."""

import asyncio
import re
import socket
from pathlib import Path

import pytest

from band_opencode.bridge.control_socket import ControlSocket
from band_opencode.cli import main
from band_opencode.core.turn import delivery, worktrees
from band_opencode.opencode.process import programs
from band_opencode.opencode.process.launching import guarded
from band_opencode.ops import control
from band_opencode.ops.local_socket import serve_locally
from band_opencode.standins.model import Call, Gate, Say
from tests.support.remote import COMMIT, ISOLATED, hook, run
from tests.support.world import Chat, bash, git

OPENS_A_PULL_REQUEST = 'echo "https://forge.invalid/$SHIP_BRANCH"'


def files_on(remote, branch):
    return git(remote.bare, "diff", "--name-only", "main", branch).split()


async def command_line(world, *arguments):
    async with serve_locally(world.daemon.state_dir, control.KIND, ControlSocket(world.daemon.agents).answer):
        return await asyncio.to_thread(main, [*arguments, "--config", str(world.daemon.config_path)])


async def resume(chat, title):
    number = re.search(rf'"{title}.*`/resume (\d+)`', await chat.command("/tasks"))[1]
    assert "Back in" in await chat.command(f"/resume {number}")


async def test_three_tasks_in_a_row_make_three_branches_and_leave_a_persons_work_alone(world, remote):
    chat = await world.start(**ISOLATED, ship_command=OPENS_A_PULL_REQUEST)
    mine = await run(chat, "touch mine; pwd")
    assert "Only an approver" in await chat.command("/task sneak", by=world.guest)
    gate = Gate(bash("touch one"))
    rows = [chat.say("/task one", gate, Say("Done."))]
    rows += [chat.say(f"/task {name}", bash(f"touch {name}"), Say("Done.")) for name in ("two", "three")]
    await world.until(lambda: gate.reached)
    assert re.findall(r"\*\*(\w+)\*\*", await chat.command("/tasks")) == ["queued", "queued", "running", "open"]
    gate.open()
    assert [await chat.ended(row) for row in rows] == ["replied"] * 3
    assert sorted(files_on(remote, branch) for branch in remote.branches) == [["one"], ["three"], ["two"]]

    await chat.settled(rows[-1])
    newest = (await chat.command("/tasks")).splitlines()[1]
    assert re.fullmatch(
        r'- "three.*": \*\*shipped\*\* · .* old · `(\S+)` · https://forge.invalid/\1 · `/resume 1`', newest
    )
    assert await run(chat, "pwd") == mine
    await chat.command("/ship Mine")
    assert ["mine"] in [files_on(remote, branch) for branch in remote.branches]


async def test_a_refused_push_fails_the_job_and_messages_then_go_on_with_it(world, remote, capsys):
    chat = await world.start(**ISOLATED)
    refusal = hook(remote.bare, "pre-receive", "echo No pushes today; exit 1")
    prompt = world.model.script(bash("touch work"), Say("Done."))
    assert await command_line(world, "send", "--ship", "--wait", "--room", chat.id, prompt) == 1
    assert "No pushes today" in capsys.readouterr().err
    assert (await chat.hears("No pushes today")).mentions == [world.owner.id]
    assert re.findall(r"\*\*(\w+)\*\*", await chat.command("/history")) == ["failed"]
    refusal.unlink()
    await chat.command("/ship")
    assert files_on(remote, *remote.branches) == ["work"]


async def test_bands_stop_ships_nothing_that_is_half_done(world, remote):
    chat, gate = await world.start(**ISOLATED), Gate()
    half = Call("band_send_message", {"chat_id": chat.id, "content": "Half done.", "mentions": ["olive"]})
    row = chat.say("/task work", bash("touch half"), half, gate)
    await world.until(lambda: gate.reached)
    world.band.control(world.agent, "stop", chat.room)
    assert (await chat.ended(row), remote.branches) == ("held", [])


@pytest.mark.parametrize(("step", "told"), [("pre-commit", "Nothing was pushed."), ("pre-receive", "may or may not")])
async def test_stop_ends_a_hook_that_hangs(world, remote, step, told, monkeypatch):
    chat, reached = await world.start(**ISOLATED), world.folder / "reached"
    await run(chat, "touch work")
    hang = hook(remote.bare if step == "pre-receive" else world.project / ".git", step, f"touch {reached}; sleep 60")
    with monkeypatch.context() as patch:
        patch.setattr(programs, "guarded", guarded)
        row = chat.say("/ship")
        await world.until(reached.exists)
    assert "I am shipping" in await chat.command("/status")
    assert told in await chat.command("/stop")
    assert (await chat.ended(row), await run(chat, "echo next"), remote.branches) == ("cancelled", "next", [])
    hang.unlink()
    if step == "pre-commit":  # as a stop during `git add` leaves it
        Path(await run(chat, "git rev-parse --absolute-git-dir"), "index.lock").touch()
    assert "with 1 commit" in await chat.command("/ship")


async def test_a_push_waits_for_a_remote_that_does_not_answer(world, remote, monkeypatch):
    monkeypatch.setattr(delivery, "REMOTE_WAITS_S", (0.05,) * 100)
    chat = await world.start(**ISOLATED)
    await run(chat, "touch work")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        git(world.project, "remote", "set-url", "origin", f"http://127.0.0.1:{closed.getsockname()[1]}/r")
        row = chat.say("/ship")
        await chat.hears("The remote does not answer", "thought")
        git(world.project, "remote", "set-url", "origin", remote.bare)
        assert (await chat.ended(row), files_on(remote, *remote.branches)) == ("replied", ["work"])


async def test_a_git_command_that_fails_is_not_nothing_to_ship(world, remote, monkeypatch):
    chat, real_run = await world.start(**ISOLATED), programs.run
    await run(chat, "touch work")

    async def break_counting(job, environment):
        return (
            programs.Finished(128, "fatal: bad object") if "rev-list" in job.argv else await real_run(job, environment)
        )

    monkeypatch.setattr(programs, "run", break_counting)
    row = chat.say("/ship")
    assert (await chat.settled(row), "bad object" in chat.texts(after=row)[0]) == ("failed", True)


@pytest.mark.parametrize("leaving", ["/new --fresh", "/done"])
async def test_a_shipped_task_is_resumed_with_what_others_have_pushed(world, remote, leaving):
    chat = await world.start(**ISOLATED, ship_command=OPENS_A_PULL_REQUEST, worktree_setup="ls > deps")
    place = await run(chat, "touch work; pwd")
    await chat.command("/ship")
    await chat.command(leaving)
    await run(chat, "true")
    (branch,) = remote.branches
    remote.push_onto(branch, {"theirs": ""})
    await chat.command("/resume 1")
    assert (await run(chat, "pwd; ls theirs work; touch answer")).split() == [place, "theirs", "work"]
    assert chat.session_ids()[-1] == chat.session_ids()[0]
    assert "said earlier" in await chat.command("/ship Answer")
    assert files_on(remote, branch) == ["answer", "theirs", "work"]


async def test_a_discarded_task_cannot_be_resumed(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "touch work")
    await chat.command("/done discard")
    assert "its branch are gone" in await chat.command("/resume 1")


async def test_old_folders_go_and_their_open_work_comes_back(world, remote, monkeypatch, capsys):
    monkeypatch.setattr(worktrees, "FOLDERS_KEPT", 2)
    hook(world.project / ".git", "pre-commit", "exit 1")
    chat, places = await world.start(**ISOLATED), {}
    for name, command in {
        "draft": "echo 1 > draft; echo 2 >> notes.txt",
        "idle": "true",
        "c": "true",
        "d": ":",
    }.items():
        await chat.command("/new --fresh")
        places[name] = Path(await chat.ask(name, bash(f"{command}; pwd"), lambda r: Say(r.tool_results[-1].strip())))
    assert [place.exists() for place in places.values()] == [False, False, True, True]
    kept = f"band/coder-{chat.id[:6]}/work"
    assert (git(world.project, "show", f"{kept}:draft"), git(world.project, "branch", "--list", f"{kept}-2")) == (
        "1\n",
        "",
    )
    await chat.hears(f"Its work is kept on `{kept}`", "thought")
    assert await command_line(world, "worktrees") == 0
    assert len(re.findall(r" 0:\d\d:\d\d +[\d.]+K +/", capsys.readouterr().out)) == 2  # each one's age and size

    await resume(chat, "draft")
    assert (await run(chat, "pwd; git status --short")).splitlines() == [
        str(places["draft"]),
        " M notes.txt",
        "?? draft",
    ]
    await resume(chat, "idle")
    assert (await run(chat, "pwd"), remote.worktree_count) == (str(places["idle"]), 2)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (f"git checkout -q --detach; {COMMIT} commit -qm Adrift --allow-empty", "it is not on its own branch"),
        ("git init -q inner; touch inner/file", "it has another repository in it"),
        ("touch lib/mine", "it has unpushed work in a submodule"),
    ],
)
async def test_a_folder_whose_work_no_commit_could_hold_is_kept(world, remote, monkeypatch, command, reason):
    monkeypatch.setattr(worktrees, "FOLDERS_KEPT", 1)
    remote.add_submodule()
    chat = await world.start(**ISOLATED)
    place = Path(await run(chat, f"{command}; pwd"))
    await chat.command("/new --fresh")
    await run(chat, "true")
    await chat.hears(f"because {reason}", "thought")
    assert place.exists()


async def test_status_names_the_branch_that_is_checked_out(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "git checkout -qb other")
    assert "Branch: `other`, though this task's own is `band/" in await chat.command("/status")


async def test_a_worktree_that_a_reviewer_is_using_is_not_removed(world, remote):
    agent = world.add_agent("reviewer", worktree_of="coder", approval_mode="auto_accept")
    world.config["agents"]["coder"] |= ISOLATED
    coder = world.add_chat(world.owner, agent)
    reviewer, gate = Chat(world, coder.room, agent), Gate()
    await world.start()
    await run(coder, "true")
    review = reviewer.say("review", gate)
    await world.until(lambda: gate.reached)
    assert await coder.command("/done discard") == "I kept the worktree, because reviewer is working in it."
    gate.open()
    await reviewer.ended(review)
    assert "Removed the worktree" in await coder.command("/done")


async def test_a_set_up_neither_overwrites_open_work_nor_locks_it_away(world, remote, monkeypatch):
    monkeypatch.setattr(worktrees, "FOLDERS_KEPT", 1)
    remote.add_submodule()
    chat = await world.start(**ISOLATED, worktree_setup="echo default > conf && [ ! -e breaks ]")
    await chat.ask(
        "draft", bash(f"touch breaks; git add breaks; {COMMIT} commit -qm A; echo mine > conf"), Say("Done.")
    )
    await chat.command("/new --fresh")
    await run(chat, "true")
    await resume(chat, "draft")
    assert await run(chat, "cat conf lib/lib.txt") == "mine\nlibrary"
    await chat.hears("`worktree_setup` failed", "thought")
