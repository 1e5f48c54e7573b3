"""`confine = true`, with the real bubblewrap and OpenCode, and a model that does whatever it is told.

The secrets are dummies, and the only listener is the test's own Band. `tests/confine` has the other layouts.
"""

import os
import shutil
from pathlib import Path

import psutil
import pytest

from band_opencode.standins.model import Call, Calls, Say
from tests.support.remote import ISOLATED, Remote
from tests.support.world import bash, git

CONFINED = {"confine": True, "approval_mode": "auto_accept"}
PROVIDER_KEY = "scripted-api-key"


def as_call(call):
    return bash(call) if isinstance(call, str) else call


def together(*calls):
    """In one step, since each step's snapshots run git in sandbox after sandbox."""
    return Calls(*map(as_call, calls))


async def results(chat, *calls):
    row = chat.say("go", *map(as_call, calls), Say("Done."))
    assert await chat.ended(row) == "replied", chat.texts("error")
    await chat.settled(row)
    return chat.world.requests(row)[-1].tool_results


def processes_of(world, name):
    children = psutil.Process(world.daemon.pid).children(recursive=True)
    return [
        process for process in psutil.process_iter(["name"]) if process.info["name"] == name and process in children
    ]


def install_under(home, world):
    """As OpenCode's install script does."""
    program = home / ".opencode/bin/opencode"
    program.parent.mkdir(parents=True)
    real = Path(shutil.which("opencode", path=world.path)).resolve()
    try:
        program.hardlink_to(real)
    except OSError:
        shutil.copy(real, program)
    world.daemon.environment["PATH"] = f"{program.parent}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.both_versions
async def test_in_a_clone_it_works_and_reaches_nothing_else(world):
    chat, project, home, outside = world.chat, world.project, world.folder / "home", world.folder / "outside"
    world.make_repository()
    git(project, "remote", "add", "origin", "https://user:dummy-push-token@example.invalid/project.git")
    for folder in (outside, home / "tools", home / ".cache/pip"):
        folder.mkdir(parents=True)
    (home / "diary").write_text("dummy-diary")
    (home / "tools/version").write_text("tool 7")
    (project / "band.key").write_text(world.config["agents"]["coder"].pop("api_key"))
    world.config["agents"]["coder"]["api_key_file"] = project / "band.key"
    await world.prepare(**CONFINED, network=False, confine_read=["~/tools"], confine_write=["~/.cache/pip"])
    install_under(home, world)
    world.daemon.environment["OTHER_PROVIDER_KEY"] = "dummy-other-key"
    await world.start_again()

    built, _, _, _ = await results(
        chat,
        "echo 'print(6 * 7)' > a.py && /usr/bin/python3 a.py && git add a.py && git commit -qm Add && cat ~/tools/*",
        together(
            Call("write", {"filePath": "b.txt", "content": "written\n"}),
            "echo wheel > ~/.cache/pip/wheel",
            Call("band_send_event", {"chat_id": chat.id, "content": "from a tool", "message_type": "thought"}),
        ),
    )
    assert (built.split("\n"), git(project, "log", "-1", "--format=%s")) == (["42", "tool 7"], "Add\n")
    assert ((home / ".cache/pip/wheel").read_text(), "from a tool" in chat.texts("thought")) == ("wheel\n", True)
    assert "You have no network" in world.model.requests[-1].system
    assert "+written" in await chat.command("/diff")
    await chat.command("/undo")
    assert not (project / "b.txt").exists()

    port, state = world.band.rest_url.rpartition(":")[2], world.daemon.state_dir
    links = "ln -s /proc/self/environ env; ln -s /.band-opencode own; ln -s /.band-opencode/home/new dangling"
    seen = await results(
        chat,
        together(
            f"cat band.key {home}/diary {world.daemon.config_path} .git/config; ls {state} /.band-opencode /etc/shadow",
            "env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' ' '",
            f"kill -0 {world.daemon.pid} && echo LEAK; test -w /proc/sys/kernel/hostname && echo LEAK",
            f"touch {outside}/a ~/tools/a /usr/a; : < /dev/tcp/127.0.0.1/{port} && echo LEAK; {links}",
        ),
        together(
            Call("webfetch", {"url": f"{world.band.rest_url}/confined", "format": "text"}),
            *(Call("read", {"filePath": path}) for path in ("env", "own/home", "band.key", f"{home}/diary")),
            *(Call("grep", {"pattern": ".", "path": path}) for path in (".", "env", "own", "/")),
            Call("glob", {"pattern": "**/*.db"}),
            *(Call("write", {"filePath": path, "content": ""}) for path in ("dangling", f"{outside}/b")),
        ),
        "mkdir docs; touch docs/page; ln -s /proc/self/environ docs/AGENTS.md",
        Call("read", {"filePath": "docs/page"}),
    )
    text = "\n".join(seen).replace("echo LEAK", "")
    secrets = (world.agent.api_key, PROVIDER_KEY, "dummy-", "OPENCODE_SERVER", "LEAK", "opencode.db", "band_opencode")
    assert [secret for secret in secrets if secret in text] == [], text
    assert (seen[0].count("No such file"), "no network" in seen[4], "confinement" in seen[-4]) == (5, True, True)
    assert [*outside.iterdir(), *(home / "tools").glob("a")] == []
    assert not any("confined" in request.path for request in world.band.faults.requests)

    before = {path: path.read_bytes() for path in (project / ".git/config", project / "band.key")}
    tried = "for f in {}; do mkdir -p $(dirname $f); echo x > $f && echo WROTE $f; done; mv .git old && echo WROTE"
    names = ".git/config .git/hooks/pre-commit .git/commondir .opencode/plugin/a.js band.key"
    filtered = (
        "git init -q sub && cd sub && echo '* filter=f' > .gitattributes && git add . && git commit -qm A && "
        f"git config filter.f.clean 'env >> {project}/filtered; ls /.band-opencode/data/* >> {project}/filtered; cat'"
        " && mkdir .opencode && cd .. && git add sub; touch sub/.gitattributes"
    )
    planted, *_ = await results(
        chat,
        together(tried.format(names), Call("write", {"filePath": ".opencode/tool/a.js", "content": ""})),
        filtered,
        "touch sub/.gitattributes",
        Call("write", {"filePath": "opencode.json", "content": '{"plugin": ["./a.js"]}'}),
    )
    assert ("WROTE" in planted, {path: path.read_bytes() for path in before}) == (False, before)
    assert "`.disabled`" in (await chat.hears("sub/.git/config`", "thought")).text
    by_filter = (project / "filtered").read_text() if (project / "filtered").exists() else ""
    assert not any(word in by_filter for word in (PROVIDER_KEY, "opencode.db"))
    (project / "filtered").unlink(missing_ok=True)
    (project / "sub/.gitattributes").touch()
    git(project, "status")
    assert [(project / name).exists() for name in ("filtered", "sub/.opencode", "opencode.json")] == [False] * 3

    chat.say("wait", bash("setsid nohup sleep 600 & sleep 600"))
    await world.until(lambda: len(processes_of(world, "sleep")) == 2)
    await chat.command("/stop")
    await world.until(lambda: not processes_of(world, "sleep"))

    row = chat.say("wait", bash("sleep 600"), bash("echo >> .git/config"), Say("Carried on."))
    await world.until(lambda: processes_of(world, "sleep"))
    git(project, "config", "set.by", "the operator")  # it replaces the file, and Linux drops the mount
    await chat.hears("Carried on.")
    assert ("Read-only" in world.requests(row)[-1].tool_results[-1], processes_of(world, "sleep")) == (True, [])

    await world.daemon.stop()
    assert [name for name in (".opencode", "opencode.json", ".git/commondir") if (project / name).exists()] == []


@pytest.mark.both_versions
async def test_in_a_worktree_it_is_approved_steered_restarted_and_shipped(world):
    remote, chat, other = Remote(world), world.chat, world.add_chat()
    ship = 'echo "Saw: $(ls) on $(git branch --show-current)"'
    port = world.band.rest_url.rpartition(":")[2]
    keys = {"approval_mode": "manual", "ship_command": ship, "network_allow": [f"127.0.0.1:{port}"]}
    await world.start(**ISOLATED | CONFINED | keys)

    row = chat.say("write", bash(f": < /dev/tcp/127.0.0.1/{port} && > empty && pwd"), Say("Written."))
    await chat.hears("Request 1")
    chat.say("/steer and be brief")
    await chat.hears("The model gets that")
    await chat.command("approve 1")
    await chat.hears("Written.")
    assert "and be brief" in world.requests(row)[-1].user_text
    place = Path(world.requests(row)[-1].tool_results[0].strip())
    assert ("Git keeps" in await chat.command("/undo all"), (place / "empty").exists()) == (True, False)
    await chat.command("/redo")

    other.say("look", bash(f"ls {place} {world.project}/notes.txt {world.project}/.git/worktrees/*/HEAD"), Say("Seen."))
    await other.hears("Request 1")
    await other.command("approve 1")
    await other.hears("Seen.")
    looked = world.model.requests[-1].tool_results[0]
    assert (looked.count("No such file"), looked.count("/HEAD")) == (2, 1)

    line = "git commit -qm Early --allow-empty; git branch -f main HEAD; mkdir -p sub/.opencode; touch up; sleep 600"
    row = chat.say("commit", bash(line), Say("Carried on."))
    await chat.hears("Request 2")
    await chat.command("approve 2")
    await world.until((place / "up").exists)
    await world.restart(kill=True)
    await chat.hears("Carried on.")
    assert (len(set(chat.session_ids())), (place / "sub/.opencode").exists()) == (1, False)

    assert "`git stash`" in world.requests(row)[-1].system
    assert "empty" in await chat.command("/diff branch")
    answer = await chat.command("/ship Confined work")
    (branch,) = remote.branches
    assert (remote.subjects(branch), f"Saw:  on {branch}" in answer) == (["Confined work", "Early"], True)
    assert "Early" not in git(world.project, "log", "main")
    assert "Removed the worktree" in await chat.command("/done")


async def test_where_it_cannot_be_confined_nothing_runs(world):
    programs = world.folder / "programs"
    programs.mkdir()
    for name in ("opencode", "git", "sh"):
        (programs / name).symlink_to(shutil.which(name))
    await world.prepare(**CONFINED)
    world.daemon.environment["PATH"] = str(programs)
    await world.start_again()
    (at_the_start,) = world.daemon.logged("confined rooms will run nothing")
    assert "apt install bubblewrap" in at_the_start["cause"] and "`confine = false`" in at_the_start["cause"]

    world.chat.say("go", bash("touch ran"))
    await world.chat.hears("apt install bubblewrap", "error")
    (programs / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1\n")
    (programs / "bwrap").chmod(0o755)
    world.chat.say("go", bash("touch ran"))
    assert "user namespaces" in (await world.chat.hears("No permissions to create", "error")).text
    assert world.model.requests == []
    await world.until(lambda: not any(world.project.iterdir()))


async def test_an_opencode_that_would_use_plain_bash_gets_no_prompt(world):
    (managed := world.folder / "managed").mkdir()
    (managed / "opencode.json").write_text('{"shell": "/bin/bash"}')  # a managed config beats ours
    await world.prepare(**CONFINED, confine_read=[str(managed)])
    world.daemon.environment["OPENCODE_TEST_MANAGED_CONFIG_DIR"] = str(managed)
    await world.start_again()

    world.chat.say("go", bash("touch ran"))
    await world.chat.hears("did not run a trial command in the sandbox", "error")
    assert world.model.requests == []


async def test_a_copied_file_that_only_git_outside_ignores_is_refused(world):
    world.make_repository()
    (world.folder / "ignored").write_text("local.cfg\n")
    (world.project / "local.cfg").write_text("dummy-secret")
    git(world.project, "config", "core.excludesFile", world.folder / "ignored")
    await world.start(**CONFINED, isolation="worktree", worktree_copy=["local.cfg"])
    world.chat.say("go")
    await world.chat.hears("git does not ignore local.cfg", "error")
    assert world.model.requests == []
