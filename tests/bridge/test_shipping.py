"""`/ship`, with real git and a bare remote."""

import asyncio
from pathlib import Path

import httpx
import pytest

from band_opencode.bridge.webhooks.server import Webhooks
from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.process import programs
from band_opencode.opencode.process.launching import guarded
from band_opencode.standins.model import Call, Gate, Say
from tests.support.remote import COMMIT, ISOLATED, hook, run
from tests.support.world import bash, git

ADDRESS = "https://forge.invalid/pull/1"


@pytest.fixture
def pulls(world):
    """The file in which `ship_command` notes each pull request."""
    path = world.folder / "pulls"
    world.config["defaults"]["ship_command"] = f'printf "%s\\n" "$SHIP_TITLE" >> {path}; echo {ADDRESS}'
    return path


async def test_shipping_commits_pushes_and_opens_one_pull_request(world, remote, pulls):
    chat = await world.start(**ISOLATED)
    base = git(remote.bare, "rev-parse", "main")
    place = Path(await run(chat, "pwd"))
    assert "nothing to ship" in await chat.command("/ship")
    await run(chat, "echo two >> notes.txt; echo secret > .env")
    assert "Only an approver (@olive)" in await chat.command("/ship", by=world.guest)
    assert remote.branches == []

    title = """--amend $(touch made) `touch made`; 'a' "b" \\n %s # é"""
    answer = await chat.command(f"/pr {title}\n\nRequested-by: @gus")
    (branch,) = remote.branches
    assert answer == f"Pushed `{branch}` to `origin`, with 1 commit since `origin/main`. It is not checked.\n{ADDRESS}"
    assert remote.subjects(branch) == [f"{title} Requested-by: gus"] == pulls.read_text().splitlines()
    assert git(remote.bare, "log", "-1", "--format=%(trailers)", branch).strip() == "Requested-by: olive (in Band)"
    assert git(remote.bare, "diff", "--name-only", "main", branch) == "notes.txt\n"
    assert not list(world.folder.rglob("made"))

    assert "is up to date" in await chat.command("/ship")
    await run(chat, "echo three >> notes.txt")
    earlier = f"`ship_command` runs once for a branch, and said earlier:\n{ADDRESS}"
    assert (await chat.command("/ship More")).endswith(
        f"with 2 commits since `origin/main`. It is not checked. {earlier}"
    )
    assert (len(pulls.read_text().splitlines()), git(remote.bare, "rev-parse", "main")) == (1, base)
    assert "Removed the worktree" in await chat.command("/done")
    assert (list(place.parent.iterdir()), remote.subjects(branch)[0]) == ([], "More")


async def test_without_a_title_the_first_reply_to_a_change_names_the_commit(world, remote):
    chat = await world.start(**ISOLATED)
    await chat.ask("hello", Say("Hello."))
    for names in ("ab", "c"):
        for name in names:
            write = Call("write", {"filePath": name, "content": "x"})
            await chat.ask("hey, could you have a look", write, Say(f"Added {name} for @gus. It was missing."))
        await chat.command("/ship")
    assert remote.subjects(*remote.branches) == ["Added c for gus", "Added a for gus"]


async def failed_ship(chat):
    """What its sender is told."""
    chat.world.model.fallback = lambda request: Say("I cannot mend that.")
    row = chat.say("/ship")
    assert await chat.settled(row) == "failed"
    told = chat.rows("text", after=row)[-1]
    assert told.mentions == [chat.world.owner.id]
    return told.text


async def test_a_push_that_fails_is_explained_and_never_forced(world, remote):
    chat = await world.start(**ISOLATED)
    await run(chat, "echo two >> notes.txt")
    refusal = hook(remote.bare, "pre-receive", "echo No pushes today; exit 1")
    assert "committed, but not pushed. `origin` refused the push.\n```\nremote: No pushes" in await failed_ship(chat)
    refusal.unlink()

    async def ask_for_a_login(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b'HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm="git"\r\nContent-Length: 0\r\n\r\n')
        writer.close()

    async with await asyncio.start_server(ask_for_a_login, "127.0.0.1", 0) as server:
        git(world.project, "remote", "set-url", "origin", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/r")
        assert "I have no credentials that `origin` accepts" in await failed_ship(chat)
    git(world.project, "remote", "set-url", "origin", remote.bare)

    await chat.command("/ship")
    (branch,) = remote.branches
    await run(chat, "echo three >> notes.txt")
    remote.push_onto(branch, {"notes.txt": "theirs\n"})
    resolution = iter([bash("echo both > notes.txt"), Say("Resolved.")])
    world.model.fallback = lambda request: next(resolution)
    await chat.settled(chat.say("/ship Merge"))
    assert (git(remote.bare, "show", f"{branch}:notes.txt"), "A colleague's change" in remote.subjects(branch)) == (
        "both\n",
        True,
    )

    git(world.project, "remote", "remove", "origin")
    assert "has no remote" in await failed_ship(chat)


async def test_what_cannot_be_shipped_is_named(world, remote):
    remote.add_submodule()
    chat = await world.start(**ISOLATED, ship_command="cat address")
    turn = chat.say("wait", gate := Gate())
    await world.until(lambda: gate.reached)
    assert "A turn is running" in await chat.command("/ship")
    assert "A turn is running" in await chat.command("/done discard")
    gate.open()
    await chat.ended(turn)

    await run(chat, "echo two >> notes.txt; git checkout -q --ignore-other-worktrees main")
    assert "The worktree is on `main`" in await failed_ship(chat)
    await run(chat, "git checkout -q -; echo mine >> lib/lib.txt")
    assert "unpushed work in submodule `lib`" in await failed_ship(chat)
    await run(chat, f"{COMMIT} -C lib commit -qam Mine")
    assert "unpushed work in submodule `lib`" in await failed_ship(chat)
    await run(chat, "git submodule -q update")
    lint = hook(world.project / ".git", "pre-commit", "echo Lint failed; exit 1")
    assert "Git would not commit the work.\n```\nLint failed" in await failed_ship(chat)
    assert remote.branches == []
    lint.unlink()

    assert "It is not checked. `ship_command` failed with exit code 1" in await failed_ship(chat)
    await run(chat, f"echo {ADDRESS} > address")
    assert (await chat.command("/ship")).endswith(ADDRESS)


@pytest.mark.parametrize("step", ["pre-commit", "post-commit", "pre-push", "post-receive", "ship_command"])
async def test_a_kill_at_any_step_makes_no_second_commit_or_pull_request(world, remote, pulls, step, monkeypatch):
    reached = world.folder / "reached"
    stall = f"[ -e {reached} ] || {{ touch {reached}; sleep 60; }}"
    if step == "ship_command":
        world.config["defaults"]["ship_command"] += f"; {stall}"
    else:
        hook(remote.bare if step == "post-receive" else world.project / ".git", step, stall)
    chat = await world.start(**ISOLATED)
    git_folder = Path(await run(chat, "echo two >> notes.txt; git rev-parse --absolute-git-dir"))
    with monkeypatch.context() as patch:  # only what the kill cuts needs the reaper, which is slow to start
        patch.setattr(programs, "guarded", guarded)
        row = chat.say("/ship Fix")
        await world.until(reached.exists)
    assert "a new branch" in await chat.command("/new --fresh")  # the shipping goes on in its own task
    if step == "pre-commit":
        (git_folder / "index.lock").touch()  # as a kill during `git add` leaves it
    await world.restart(kill=True)
    assert await chat.settled(row) == ("failed" if step == "ship_command" else "processed")
    (_, answer), (branch,) = chat.texts(after=row), remote.branches
    assert (remote.subjects(branch), pulls.read_text()) == (["Fix"], "Fix\n")
    assert ADDRESS in answer
    assert ("I have not run it again" in answer) == (step == "ship_command")


async def test_a_pull_request_that_the_bridge_never_heard_of_is_not_opened_again(world, remote, pulls, monkeypatch):
    real_run = programs.run

    async def lose_the_result(job, environment):
        finished = await real_run(job, environment)
        if "SHIP_TITLE" in job.environment:
            raise Problem("I lost touch with OpenCode.")
        return finished

    monkeypatch.setattr(programs, "run", lose_the_result)
    chat = await world.start(**ISOLATED)
    await run(chat, "echo two >> notes.txt")
    assert "lost touch" in await failed_ship(chat)
    assert ((await chat.command("/ship Again")).endswith(ADDRESS), len(pulls.read_text().splitlines())) == (True, 1)


async def test_a_webhook_ships_a_fresh_branch_and_its_payload_is_no_part_of_the_title(world, remote, pulls):
    chat, secret = world.add_chat(title="CI"), "a-secret-of-the-hook"
    (secret_file := world.folder / "ci.secret").write_text(secret)
    table = {"room": "CI", "prompt": "Fix it.", "secret_file": secret_file, "fresh": True, "ship": True}
    world.config["agents"]["coder"]["webhooks"] = {"ci": table}
    await world.start(**ISOLATED)
    await run(chat, "touch draft")
    steps = iter([bash("touch fix"), Say("Fixed.")])
    world.model.fallback = lambda request: next(steps)
    transport = httpx.ASGITransport(Webhooks(world.daemon.agents, Secrets([secret])).app)
    async with httpx.AsyncClient(transport=transport, headers={"Authorization": f"Bearer {secret}"}) as client:
        (await client.post("http://hooks.invalid/hooks/coder/ci", json={"title": "Theirs"})).raise_for_status()
    await chat.hears(ADDRESS)
    (branch,) = remote.branches
    assert (git(remote.bare, "diff", "--name-only", "main", branch), pulls.read_text()) == ("fix\n", "Fixed\n")


async def test_once_the_model_has_worked_only_ship_command_is_trusted_among_its_files(
    world, remote, pulls, monkeypatch
):
    jobs: list[RunProgram] = []
    real_run = programs.run
    monkeypatch.setattr(programs, "run", lambda job, environment: jobs.append(job) or real_run(job, environment))
    chat = await world.start(**ISOLATED, worktree_setup="true")
    place = await run(chat, "echo two >> notes.txt; pwd")
    for command in ("/diff branch", "/ship", "/done"):
        await chat.command(command)
    assert [job.argv[-1] for job in jobs if job.is_trusted and job.directory == place] == [
        world.config["defaults"]["ship_command"]
    ]
    assert {job.is_trusted for job in jobs if "fetch" in job.argv or "git push" in str(job.argv)} == {True}
    assert [job.is_trusted for job in jobs if job.argv[-1] == "true"] == [False]
