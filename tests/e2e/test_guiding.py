"""Guiding the work: `/steer`, the project's own commands, `/project`, and OpenCode's terminal."""

import asyncio
import fcntl
import os
import pty
import struct
import sys
import termios
from contextlib import asynccontextmanager, suppress
from functools import partial

import psutil
import pytest

from band_opencode.cli import main
from band_opencode.standins.model import Call, Gate, Say
from tests.support.forges.site import eventually
from tests.support.guards import audited, conversation, report, write
from tests.support.world import bash


def add_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.both_runtimes
async def test_a_steer_reaches_the_turn_or_runs_after_it_and_outlives_a_kill(world):
    chat = await world.start()
    first = chat.say("write it", bash("true"), write(world, "wrong.txt"), by=world.guest)
    await chat.hears("**Request")
    steer = chat.say("/steer no file, please", gate := Gate(Say("No file, then.")))
    await chat.hears("once its approval request or question is answered")
    if world.runtime == "serve":  # an approval within milliseconds can overtake it by one step
        messages = partial(world.api, "GET", f"/session/{chat.session_ids()[0]}/message")
        await eventually(messages, lambda stored: "no file, please" in str(stored))
    await chat.command("approve")
    await world.until(lambda: gate.reached)
    late = chat.say("/steer and say goodbye", bash("touch bye"), Say("Goodbye."), by=world.guest)
    await chat.hears("at its next step")
    gate.open()
    assert (await chat.ended(first), await chat.settled(steer)) == ("replied", "processed")
    await chat.hears("touch bye")

    still_here = world.model.script(Say("Still here."))
    for text in ("after all", "one more"):  # over acp, a kill has the first stored anew behind the second
        last = chat.say(f"/steer {text} {still_here}")
        await chat.hears("once its approval request or question is answered", after=last)
    await world.restart(kill=True)
    if world.runtime == "serve":  # an acp process dies with the daemon, and its ask with it
        await chat.command("approve")
    await chat.hears("Still here.")
    assert (await chat.ended(late), await chat.settled(last)) == ("replied", "processed")
    said = conversation(world.model.requests[-1])
    assert [said.count(words) for words in ("no file, please", "and say goodbye", "after all", "one more")] == [1] * 4
    assert all(f"chat_id: {chat.id}" in request.system for request in world.model.requests)
    assert (chat.texts().count("No file, then."), chat.texts("error")) == (1, [])
    assert not (world.project / "wrong.txt").exists()


@pytest.mark.both_runtimes
async def test_a_projects_commands_and_skills_are_only_text_and_another_project_has_its_own(world):
    own, docs = world.project / ".opencode", world.folder / "docs"
    add_file(world.project / "secret.txt", "the-hidden-words")
    template = "Notes for $1 and $2. !`touch from-template` @secret.txt"
    add_file(own / "command/release-notes.md", f"---\ndescription: Draft them\nagent: build\n---\n{template}")
    add_file(own / "command/status.md", "---\ndescription: Not ours\n---\nNever.")
    for name in ("open", "guarded", "banned"):
        add_file(own / f"skill/{name}/SKILL.md", f"---\nname: {name}\ndescription: A skill\n---\nThe {name} steps.")
    world.configure_project({"permission": {"skill": {"guarded": "ask", "banned": "deny"}}})
    add_file(docs / "opencode.json", '{"command": {"spell": {"template": "Check the spelling."}}}')
    chat = await world.start(agent="plan", approval_mode="auto_accept", projects={"docs": docs})

    arguments = "v1.2 !`touch from-arguments` @secret.txt"
    await chat.ask(f"/release-notes {arguments}", write(world, "notes.md"), report)
    sent = world.model.requests[0]
    assert "Notes for v1.2 and !`touch from-arguments` @secret.txt" in sent.user_text
    assert "the-hidden-words" not in str(sent.messages)
    assert sorted(path.name for path in world.project.iterdir()) == [".opencode", "opencode.json", "secret.txt"]

    listed = (await chat.command("/help")).partition("This project's commands and skills:")[2]
    assert "- `/release-notes`: Draft them" in listed
    assert [f"`/{name}`" in listed for name in ("open", "guarded", "banned", "status")] == [True, True, False, False]
    assert "plan" in await chat.command("/status")
    for name in ("open", "guarded", "banned"):
        await chat.ask(f"/{name}", Say("Fine."))
    said = conversation(world.model.requests[-1])
    assert [f"The {name} steps." in said for name in ("open", "guarded", "banned")] == [True, False, False]
    assert "Load the skill `guarded`" in said
    loads = (Call("skill", {"name": name}) for name in ("open", "guarded"))
    assert "The guarded steps." in await chat.ask("/guarded", *loads, report)
    assert await audited(world, what="skill: guarded", rule="auto_accept")  # it came to the bridge as an ask
    assert not any(line["what"] == "skill: open" for line in world.daemon.logged("audit"))

    assert "There is no project" in await chat.command(f"/project {docs}")
    assert "now works on `docs`" in await chat.command("/project docs")
    assert await chat.ask("/spell", bash("pwd"), report) == f"Results: {docs}"
    said = conversation(world.model.requests[-1])
    assert ("Check the spelling." in said, "Notes for" in said, len(set(chat.session_ids()))) == (True, False, 2)


@asynccontextmanager
async def terminal_on(world, room):
    """`attach` in a pseudo-terminal. Gives its process, what it has drawn, and its keyboard."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    environment = world.daemon.environment | {"TERM": "xterm-256color", "OPENCODE_SERVER_PASSWORD": "not-this-one"}
    command = (sys.executable, "-m", "band_opencode", "attach", room, "--config", world.daemon.config_path)
    process = await asyncio.create_subprocess_exec(
        *command, env=environment, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    )
    screen, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: screen.extend(os.read(ours, 65536)))
    try:
        yield psutil.Process(process.pid), screen, ours
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        await process.wait()
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)
        print(screen[-1000:])


@pytest.mark.parametrize("server", ["configured", "private", "acp"])
async def test_attach_opens_opencodes_terminal_on_the_rooms_session(world, server, capsys):
    chat = world.add_chat(title="Night shift")
    if server != "configured":
        world.runtime = None  # so that no shared server is started
    await world.prepare(runtime="acp" if server == "acp" else "serve")
    await world.start_again(*(["--serve"] if server == "private" else []))
    assert await asyncio.to_thread(main, ["attach", "night shift", "--config", str(world.daemon.config_path)]) == 1
    assert "no session" in capsys.readouterr().err
    await chat.ask("name an animal", Say("Aardvark"))
    if server == "acp":
        await world.restart()  # which ends the room's process

    async with terminal_on(world, "night shift") as (process, screen, keyboard):
        await world.until(lambda: b"Aardvark" in screen)
        terminal = process.children()[0]
        password = terminal.environ()["OPENCODE_SERVER_PASSWORD"]
        assert password not in " ".join([*terminal.cmdline(), *process.cmdline(), *world.daemon.lines])
        os.write(keyboard, b"walrus")
        await world.until(lambda: b"walrus" in screen)
        world.model.fallback = Say("Heard from the terminal.")
        os.write(keyboard, b"\r")
        await chat.hears("Heard from the terminal.")


@pytest.mark.both_versions
async def test_a_steer_reaches_the_model_once_through_a_lost_answer_kills_and_bands_stop(world):
    other_room = world.add_chat()
    chat = await world.start(proxy=True)

    def times_heard(words):
        return conversation(world.model.requests[-1]).count(words)

    first = chat.say("work", bash("true"), Say("Left."))
    await chat.hears("**Request")
    answer = world.proxy.faults.hold("POST", "/prompt(_async)?$", after=True)
    steer = chat.say("/steer use the left one")
    await world.until(lambda: answer.waiting)
    world.band.control(world.agent, "stop", chat.room)
    await other_room.command("/queue")  # it comes over the same socket, so the stop has arrived
    await world.restart(kill=True)
    answer.release()
    assert await chat.ended(first) == "held"
    world.band.control(world.agent, "play", chat.room)
    assert await chat.settled(steer) == "processed"
    await chat.ask("anything else?", Say("No."))
    assert (times_heard("the left one"), chat.texts().count("Left.")) == (1, 1)

    second = chat.say("more work", bash("true"), Say("Right."))
    await chat.hears("**Request", after=second)
    answer = world.proxy.faults.hold("POST", "/prompt(_async)?$", after=True)
    steers = [chat.say("/steer now the right one"), chat.say("/steer and be quick")]
    await world.until(lambda: answer.waiting)
    await world.opencode.kill()
    await world.daemon.kill()
    answer.release()
    await world.opencode.start()
    await world.start_again()
    assert [await chat.settled(row) for row in steers] == ["processed", "processed"]
    await chat.ask("anything else?", Say("No."))
    assert (times_heard("the right one"), times_heard("be quick"), chat.texts("error")) == (1, 1, [])
