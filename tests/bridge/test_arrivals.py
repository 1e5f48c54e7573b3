"""Who sent a message and when, where Band leaves that unclear; and what a control or a post has to wait for."""

import pytest

from band_opencode.band.rest import BandRest
from band_opencode.standins.model import Call, Gate, Say
from band_opencode.store.journal import Journal
from band_opencode.store.outbox import OutboxTable

DAY_S = 86_400


@pytest.mark.parametrize("source", ["delegation", "peers"])
async def test_a_sender_with_no_handle_in_the_roster_is_known_by_what_band_says_elsewhere(world, source):
    sender = world.guest if source == "delegation" else world.band.add_agent("Sibling", world.owner)
    impostor = world.band.add_agent(sender.handle, world.guest)
    sender.is_handle_in_rosters = impostor.is_handle_in_rosters = False
    chat = world.add_chat(world.owner, sender, impostor)
    await world.start(allowed_senders=[sender.handle])
    assert await chat.ask("hello", Say("welcome"), by=sender) == "welcome"
    refused = chat.say("hello", Say("never"), by=impostor)
    await chat.settled(refused)
    assert world.requests(refused) == []

    world.band.faults.fail("GET", "/peers$", 500, times=None)
    await world.restart()
    assert await chat.ask("again", Say("still welcome"), by=sender) == "still welcome"


async def test_the_owners_handle_is_the_first_half_of_the_agents(world):
    world.owner.is_handle_in_rosters = False
    world.band.faults.fail("GET", "/peers$", 500, times=None)
    chat = await world.start(allowed_senders=["olive"])
    assert await chat.ask("hello", Say("welcome")) == "welcome"


@pytest.mark.parametrize("is_new", [True, False])
async def test_only_a_new_state_file_makes_a_start_the_first(world, is_new):
    world.band.clock_ahead_s = -180 * DAY_S
    row = world.chat.say("deploy now", Say("deployed"))
    world.band.clock_ahead_s = 0
    await world.prepare()
    if not is_new:
        world.daemon.state_dir.mkdir(parents=True, exist_ok=True)
        journal = Journal(world.daemon.state_dir / "coder.sqlite3")
        journal.set_fact("agent_id", world.agent.id)
        journal.close()
    await world.start_again()
    assert (await world.chat.settled(row), len(world.requests(row))) == (("failed", 0) if is_new else ("processed", 1))


async def test_a_first_start_on_a_host_that_is_days_ahead_finds_nothing_stale(world):
    world.band.clock_ahead_s = -30 * DAY_S
    row = world.chat.say("hello", Say("hi"))
    chat = await world.start()
    assert (await chat.settled(row), chat.texts()) == ("processed", ["hi"])


async def test_a_prompt_answer_counts_with_the_host_ahead_of_band(world):
    world.band.clock_ahead_s = -30
    chat = await world.start()
    options = [{"label": "red", "description": "Red"}, {"label": "blue", "description": "Blue"}]
    question = Call("question", {"questions": [{"question": "Which colour?", "header": "Colour", "options": options}]})
    row = chat.say("paint it", question, Say("Painted."))
    await chat.hears("Which colour?")
    chat.say("a dark green")
    assert await chat.ended(row) == "replied"


async def test_a_lost_receipt_is_found_with_the_host_an_hour_ahead_of_band(world):
    world.band.clock_ahead_s = -3600
    chat = await world.start()
    world.band.faults.lose_response("POST", "/messages$")
    await chat.ask("hello", Say("once"))
    assert chat.texts() == ["once"]


@pytest.mark.parametrize("stalled", ["/participants$", "/agent/"])
async def test_a_stop_after_a_reconnect_does_not_wait_for_rest(world, stalled):
    chat, gate = await world.start(), Gate(Say("never"))
    row = chat.say("go", gate)
    await world.until(lambda: gate.reached)
    hold = world.band.faults.hold("GET", stalled)
    world.band.drop_sockets()
    if stalled == "/agent/":  # then only a push can bring it
        await world.until(lambda: world.band.listening(world.agent, chat.room))
    chat.say("/stop")
    assert await chat.ended(row) == "cancelled"
    hold.release()


async def test_a_push_does_not_overtake_a_command_that_was_sent_while_the_socket_was_down(world):
    band, chat = world.band, await world.start()
    await chat.ask("hello", Say("Hello."))
    upgrade, listing = band.faults.hold("GET", "websocket"), band.faults.hold("GET", "/chats$")
    band.drop_sockets()
    await world.until(lambda: upgrade.waiting)
    chat.say("/new")
    upgrade.release()
    await world.until(lambda: band.listening(chat.agent, chat.room))
    row = chat.say("work", Say("Worked."))
    assert await chat.ended(row) == "replied"
    listing.release()
    assert len(set(chat.session_ids())) == 2


async def test_nothing_is_posted_or_settled_before_it_is_on_disk(world, monkeypatch):
    steps = []

    def record(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: steps.append(name) or original(*arguments))

    chat = await world.start()
    for owner, name in (
        (OutboxTable, "mark_attempt"),
        (OutboxTable, "sync"),
        (BandRest, "post_message"),
        (BandRest, "settle"),
    ):
        record(owner, name)
    await chat.command("/help")
    assert steps == ["mark_attempt", "sync", "post_message", "sync", "settle"]
