"""Records format_N.sql: the state file of a released daemon, killed with work of every kind in hand.

With `opencode` on PATH, from the repository's root:

    python -m tests.store.released.record N    # a name in FILES

The dump is what the daemon wrote, with two replacements: the scratch folder becomes /srv/example, and each room's id
becomes `room-` and the name of the function below that sets the room up.
"""

import asyncio
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from band_opencode.standins.model import Call, Gate, Say, ScriptedModel
from tests.support.released import COMMITS, released_daemon
from tests.support.remote import ISOLATED, Remote, hook
from tests.support.world import World, bash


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
    await chat.command("/status")
    await world.until(lambda: not waiting_posts(chat))


async def scheduled(world, chat):
    """Two schedules: a daily one, and one that runs once."""
    await chat.command("/schedule daily 02:00 Update the dependencies")
    await chat.command("/schedule in 300d Renew the certificate")


async def reserved(world, chat):
    """A turn whose prompt has its id reserved, while Band has not answered the claim."""
    world.band.faults.hold("POST", f"{chat.id}/messages/.*/processing$")
    chat.say("Deploy it", Say("Deployed."))

    def has_a_reservation():
        with state_file(world) as database:
            query = "SELECT json_extract(state, '$.turn.prompts[0].reservation') FROM rooms WHERE id = ?"
            return any(found for (found,) in database.execute(query, (chat.id,)))

    await world.until(has_a_reservation)


async def shipping(world, chat):
    """A worktree with open work was left for a job's. That job has its outcome, and its push waits on the remote."""
    await chat.ask("Write a draft", bash("touch draft"), Say("Written."))
    reached = world.folder / "reached"
    hook(world.folder / "remote.git", "pre-receive", f"touch {reached}; sleep 30; exit 1")
    steps = iter([bash("touch update"), Say("Updated.")])
    world.model.fallback = lambda request: next(steps)
    chat.say("/schedules run nightly")
    await world.until(reached.exists)


IN_EVERY_FORMAT = (idle, running, permission, question, replied, stopped, unsent)
FILES = {
    "1": (*IN_EVERY_FORMAT, command),
    "2": (*IN_EVERY_FORMAT, scheduled, reserved, command),
    "2_shipping": (shipping,),  # apart, because it changes the project and the model
}


def dump(world, chats, stored_format):
    header = [f"-- Written by the daemon of commit {COMMITS[stored_format]}. Made by record.py: do not edit."]
    header += [f"-- room-{room.__name__}: {room.__doc__}" for room in chats]
    with state_file(world) as database:
        for name in ("application_id", "user_version"):
            header.append(f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};")
        text = "\n".join([*header, *database.iterdump(), ""])
    for room, chat in chats.items():
        text = text.replace(chat.id, f"room-{room.__name__}")
    return text.replace(str(world.folder), "/srv/example")


async def record(folder, name):
    stored_format = int(name[0])
    async with ScriptedModel() as model, World(folder, model, None, "serve") as world:
        chats = {room: world.add_chat() for room in FILES[name]}
        unattended = {chats[room].id: {"approval_mode": "auto_accept"} for room in (running, unsent) if room in chats}
        world.config["agents"]["coder"]["rooms"] = unattended
        if shipping in chats:
            Remote(world)
            unattended[chats[shipping].id] = ISOLATED
            nightly = {"cron": "0 2 1 1 *", "prompt": "Update it.", "fresh": True, "ship": True}
            world.config["agents"]["coder"]["schedules"] = {"nightly": nightly | {"room": chats[shipping].id}}
        await world.prepare(own_opencode=True, proxy=command in chats)
        async with released_daemon(world, stored_format):
            for room, chat in chats.items():
                await room(world, chat)
        return dump(world, chats, stored_format)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        text = asyncio.run(record(Path(scratch).resolve(), sys.argv[1]))
    Path(__file__).with_name(f"format_{sys.argv[1]}.sql").write_text(text, "utf-8")
