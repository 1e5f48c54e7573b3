import pytest

from band_opencode.tools import file_index
from band_opencode.tools.tool import Image


@pytest.mark.parametrize("mention", ["ada", "@Ada", " ada lovelace ", "{id}", "@[[{id}]]"])
async def test_a_mention_can_be_written_in_many_ways(bench, mention):
    await bench.ok("band_send_message", content="hi", mentions=[mention.format(id=bench.ada.id), "ada/coder"])
    assert [(row.text, row.mentions) for row in bench.room.rows] == [("hi", [bench.ada.id])]


@pytest.mark.parametrize("mentions", [[], ["nobody"], ["ada/coder"], [""]])
async def test_a_useless_mention_lists_the_room(bench, mentions):
    assert "In the room" in (error := await bench.error("band_send_message", content="hi", mentions=mentions))
    assert "@ada" in error
    assert not bench.room.rows


async def test_a_display_name_cannot_capture_a_handle_or_be_guessed_at(bench):
    bench.band.join(bench.room, bench.band.add_user("ada", "mallory"))
    bench.band.join(bench.room, bench.band.add_user("Ada Lovelace", "other"))
    await bench.ok("band_send_message", content="hi", mentions=["ada"])
    assert bench.room.rows[0].mentions == [bench.ada.id]
    assert "could be any of" in await bench.error("band_send_message", content="hi", mentions=["Ada Lovelace"])


async def test_events_and_silence(bench):
    await bench.ok("band_send_event", content="hm", message_type="thought", metadata={"step": 1})
    event = {"content": "x", "message_type": "task"}
    assert "reserved" in await bench.error("band_send_event", **event, metadata={"opencode_session_id": "ses_1"})
    assert "16384" in await bench.error("band_send_event", **event | {"content": "x" * 16_385})
    assert "blank" in await bench.error("band_send_event", **event | {"content": " \u200b"})
    await bench.ok("band_no_reply")
    assert [(row.type, row.metadata) for row in bench.room.rows] == [("thought", {"step": 1})]
    assert bench.turn.effects == ["declined"]


async def test_delegating_to_a_peer_in_a_new_room(bench):
    peer = [bench.band.add_agent(f"Peer {number}", bench.ada) for number in range(120)][-1]
    new = (await bench.ok("band_create_chatroom", title="Review\nthis"))["chat_id"]
    assert (await bench.ok("band_lookup_peers", chat_id=new, page_size=1))["data"][0]["handle"] == "ada"
    assert "Added" in await bench.ok("band_add_participant", chat_id=new, identifier="Peer 119")
    assert "already" in await bench.ok("band_add_participant", chat_id=new, identifier=peer.handle)
    assert "band_lookup_peers" in await bench.error("band_add_participant", chat_id=new, identifier="stranger")
    assert (await bench.ok("band_get_participants", chat_id=new))["data"][1]["id"] == peer.id
    await bench.ok("band_send_message", chat_id=new, content="go", mentions=[peer.handle])
    await bench.ok("band_remove_participant", chat_id=new, identifier=peer.id)
    room = bench.band.rooms[new]
    assert (room.title, list(room.members), room.rows[0].mentions) == ("Review this", [bench.agent.id], [peer.id])
    assert (bench.turn.created, bench.turn.effects) == ([new], ["acted"] * 3)


async def test_contacts(bench):
    bob, _ = bench.band.add_user("Bob"), bench.band.add_user("Eve")
    bench.band.contacts.request(bob, bench.agent)
    await bench.ok("band_add_contact", handle="@eve", message="hello")
    requests = (await bench.ok("band_list_contact_requests"))["data"]
    await bench.ok("band_respond_contact_request", action="approve", handle="bob")
    await bench.ok("band_respond_contact_request", action="cancel", request_id=requests["sent"][0]["id"])
    assert [contact["handle"] for contact in (await bench.ok("band_list_contacts"))["data"]] == ["bob"]
    assert "handle or contact_id" in await bench.error("band_remove_contact")
    await bench.ok("band_remove_contact", handle="bob")
    assert not bench.band.contacts.connects(bench.agent, bob)


async def test_memories(bench):
    memory = {"system": "long_term", "type": "semantic", "segment": "user", "thought": "useful", "scope": "agent"}
    tea = (await bench.ok("band_store_memory", content="tea", metadata={"tags": ["drink"]}, **memory))["data"]["id"]
    cake = (await bench.ok("band_store_memory", content="cake", **memory))["data"]["id"]
    assert [each["id"] for each in (await bench.ok("band_list_memories", content_query="tea"))["data"]] == [tea]
    await bench.ok("band_supersede_memory", memory_id=tea)
    await bench.ok("band_archive_memory", memory_id=cake)
    statuses = [(await bench.ok("band_get_memory", memory_id=id))["data"]["status"] for id in (tea, cake)]
    assert statuses == ["superseded", "archived"]
    assert "subject_id" in await bench.error("band_store_memory", content="x", **memory | {"scope": "subject"})
    assert "sensory" in await bench.error("band_store_memory", content="x", **memory | {"type": "iconic"})
    bench.agent.memory = False
    assert "plan_required" in await bench.error("band_list_memories")


async def test_tasks(bench):
    task = (await bench.ok("band_create_task", subject="Ship", detail="soon"))["data"]
    await bench.ok("band_update_task", id=1, status="in_progress", active_form="Shipping", comment=None)
    assert (await bench.ok("band_get_task", id="#1", include="history"))["data"]["overall_status"] == "in_progress"
    assert (await bench.ok("band_get_task_history", id=task["id"]))["data"][0]["event"] == "created"
    assert [each["subject"] for each in (await bench.ok("band_list_tasks"))["data"]] == ["Ship"]
    await bench.ok("band_set_board", goal_title="Release")
    assert (await bench.ok("band_get_board"))["data"]["goal_title"] == "Release"
    assert "at least one" in await bench.error("band_update_task", id="1")
    assert "goal_title" in await bench.error("band_set_board")
    assert "not a Band id" in await bench.error("band_get_task", id="../../other/tasks/1")


def share(bench, name, data, content_type="text/plain"):
    file = bench.band.upload(bench.room, name, data, content_type)
    bench.band.say(bench.room, bench.ada, "look", [bench.agent], [file])
    return file.id


async def test_files(bench):
    await bench.ok("band_send_room_file", content="héllo", filename="a.txt", mentions=["ada"])
    image, long = share(bench, "b.png", b"\x89PNG", "image/png"), share(bench, "c.txt", b"x" * 20_000)
    files = (await bench.ok("band_list_room_files"))["files"]
    assert [file["name"] for file in files] == ["c.txt", "b.png", "a.txt"]
    assert await bench.ok("band_read_room_file", file_id=files[2]["id"]) == "héllo"
    assert await bench.ok("band_read_room_file", file_id=image) == Image(b"\x89PNG", "image/png")
    assert "Not shown" in (await bench.ok("band_read_room_file", file_id=long))["note"]
    assert "band_list_room_files" in await bench.error("band_read_room_file", file_id="unknown")
    assert "limit" in await bench.error("band_send_room_file", content="é" * 500_001, filename="d", mentions=["ada"])


async def test_a_long_room_is_read_once_and_only_its_newest_files_are_kept(bench, monkeypatch):
    monkeypatch.setattr(file_index, "MAX_FILES_PER_ROOM", 60)
    ids = [share(bench, f"{number}.txt", b"%d" % number) for number in range(450)]
    await bench.ok("band_list_room_files")
    ids.append(share(bench, "new.txt", b"new"))
    before = bench.band.faults.request_count
    first = await bench.ok("band_list_room_files")
    second = await bench.ok("band_list_room_files", cursor=first["next_cursor"])
    assert [file["id"] for file in first["files"] + second["files"]] == ids[::-1][:60]
    assert bench.band.faults.request_count == before + 2
