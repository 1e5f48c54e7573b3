"""Records format_1.sql: the state file of the released daemon, killed with work of every kind in hand.

With `opencode` on PATH, from the repository's root:

    python -m tests.store.released.record

The dump is what the daemon wrote, with two replacements: the scratch folder becomes /srv/example, and each room's id
becomes `room-` and the name of the function below that sets the room up.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from band_opencode.sandbox.model import Call, Gate, Say, ScriptedModel
from tests.support.released import COMMIT, released_daemon
from tests.support.world import World, bash

DUMP = Path(__file__).with_name("format_1.sql")


def state_file(world):
    return closing(sqlite3.connect(world.daemon.state_dir / "coder.sqlite3"))


def waiting_posts(chat):
    with state_file(chat.world) as database:
        return [item for (item,) in database.execute("SELECT item FROM outbox WHERE room_id = ?", (chat.id,))]


async def idle(world, chat):
    """No work. A grant, a model, a variant and a mode, a session, and two more in the archive."""
    row = chat.say("Show the date", bash("date -u"), Say("That is the date."))
    await chat.hears("Request 1")
    await chat.command("always 1")
    await chat.ended(row)
    await chat.command("/new")
    await chat.ask("Second topic", Say("Second answer."))
    for command in ("/new", "/model scripted/smart", "/variant high", "/mode plan"):
        await chat.command(command)
    await chat.ask("Third topic", Say("Third answer."))


async def running(world, chat):
    """A turn that has run a command and waits on the model. Queued: a guest's message, then an agent's."""
    gate = Gate()
    chat.say("Run the build", bash("echo built"), gate)
    await world.until(lambda: gate.reached and chat.rows("tool_result"))
    chat.say("Then run the tests", by=world.guest)
    chat.say("Then write the notes", by=world.peer)
    await chat.command("/queue")


async def permission(world, chat):
    """A turn with an open permission ask, whose message is therefore settled."""
    await chat.settled(chat.say("Clean up", bash("rm -r build")))
    await chat.hears("Request 1")


async def question(world, chat):
    """A turn with an open question."""
    options = [{"label": label, "description": f"Paint it {label}"} for label in ("red", "blue")]
    ask = Call("question", {"questions": [{"question": "Which colour?", "header": "Colour", "options": options}]})
    await chat.settled(chat.say("Paint the shed", ask))
    await chat.hears("Which colour?")


async def replied(world, chat):
    """A running turn that has already replied through a tool."""
    gate = Gate()
    send = Call("band_send_message", {"chat_id": chat.id, "content": "Here it is.", "mentions": ["olive"]})
    chat.say("Send it over", send, gate)
    await world.until(lambda: gate.reached and chat.rows("tool_result"))


async def stopped(world, chat):
    """Stopped by Band during a turn, whose message is held."""
    gate = Gate()
    row = chat.say("Take your time", gate)
    await world.until(lambda: gate.reached)
    world.band.control(world.agent, "stop", chat.room)
    assert await chat.ended(row) == "held"


async def unsent(world, chat):
    """Unsent narration, reply and settlement. The first post of each lane was attempted and never reached Band."""
    gate = Gate(Say("Counted."))
    await chat.ask("Hello", Say("Hello to you."))
    await world.until(lambda: not waiting_posts(chat))
    events = world.band.faults.hold("POST", f"{chat.id}/events$")
    messages = world.band.faults.hold("POST", f"{chat.id}/messages$")
    row = chat.say("Count the files", bash("echo 3"), gate)
    await world.until(lambda: events.waiting)
    gate.open()
    await chat.ended(row)
    await world.until(lambda: messages.waiting)


async def command(world, chat):
    """`/Models smart` waits on OpenCode, and a guest's `/variant` waits behind it."""
    providers = world.proxy.faults.hold("GET", "/config/providers$")
    chat.say("/Models smart")
    await world.until(lambda: providers.waiting)
    chat.say("/variant", by=world.guest)
    await chat.command("/help")
    await world.until(lambda: not waiting_posts(chat))


ROOMS = (idle, running, permission, question, replied, stopped, unsent, command)


def dump(world, chats):
    header = [f"-- Written by the daemon of commit {COMMIT}. Made by record.py: do not edit."]
    header += [f"-- room-{room.__name__}: {room.__doc__}" for room in chats]
    with state_file(world) as database:
        for name in ("application_id", "user_version"):
            header.append(f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};")
        text = "\n".join([*header, *database.iterdump(), ""])
    for room, chat in chats.items():
        text = text.replace(chat.id, f"room-{room.__name__}")
    return text.replace(str(world.folder), "/srv/example")


async def record(folder):
    async with ScriptedModel() as model, World(folder, model, None, "serve") as world:
        chats = {room: world.add_chat() for room in ROOMS}
        unattended = {chats[room].id: {"approval_mode": "auto_accept"} for room in (running, unsent)}
        world.config["agents"]["coder"]["rooms"] = unattended
        await world.prepare(own_opencode=True, proxy=True)
        async with released_daemon(world):
            for room, chat in chats.items():
                await room(world, chat)
        return dump(world, chats)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        DUMP.write_text(asyncio.run(record(Path(scratch).resolve())), "utf-8")
