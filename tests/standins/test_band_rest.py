"""Every REST route of the stand-in, through Band's generated client, and what each refuses."""

import hashlib

import httpx
import pytest
from band_rest import AsyncRestClient
from band_rest.core.api_error import ApiError

from band_opencode.standins.band import BandStandIn
from tests.support.band_contract import check_request

THOUGHT = {"content": "Hm", "message_type": "thought"}
MEMORY = {"content": "Ada likes tea", "system": "long_term", "type": "semantic", "segment": "user", "thought": "Useful"}


class Scene:
    """Ada and her agent in one room. `scene.messages` and the like are the agent's generated API groups."""

    def __init__(self, band, http):
        self.band, self.http = band, http
        self.ada = band.add_user("Ada")
        self.agent = band.add_agent("Coder", self.ada)
        self.room = band.add_room(self.ada, self.agent)
        self.chat = self.room.id
        self.act_as(self.agent)

    def act_as(self, member):
        self.client = AsyncRestClient(api_key=member.api_key, base_url=self.band.rest_url, httpx_client=self.http)

    def __getattr__(self, group):
        return getattr(self.client, f"agent_api_{group}")

    def ask(self, text="hello"):
        return self.band.say(self.room, self.ada, text, [self.agent])

    def post(self, **message):
        message = {"content": "Hi", "mentions": [{"id": self.ada.id}]} | message
        return self.messages.create_agent_chat_message(self.chat, message=message)

    def post_event(self, **event):
        return self.events.create_agent_chat_event(self.chat, event=THOUGHT | event)

    def mark(self, row, status, **body):
        return getattr(self.messages, f"mark_agent_message_{status}")(self.chat, row.id, **body)

    async def raw(self, method, path, headers=(), **options):
        url = f"{self.band.rest_url}/api/v1/agent/chats/{self.chat}{path}"
        return await self.http.request(
            method, url, headers={"X-API-Key": self.agent.api_key, **dict(headers)}, **options
        )


@pytest.fixture
async def scene():
    async with BandStandIn() as band, httpx.AsyncClient(trust_env=False, verify=False) as http:
        yield Scene(band, http)


async def data(call):
    """The client raises if a response does not fit Band's model of it."""
    return (await call).data


async def refused(call, status, cause=""):
    with pytest.raises(ApiError) as error:
        await call
    assert error.value.status_code == status
    assert cause in str(error.value.body)


def ids(records):
    return [record.id for record in records]


async def test_identity_and_keys(scene):
    me = await data(scene.identity.get_agent_me())
    assert (me.id, me.handle, me.owner_uuid) == (scene.agent.id, "ada/coder", scene.ada.id)
    scene.band.revoke_key(scene.agent)
    await refused(scene.identity.get_agent_me(), 401)
    scene.act_as(scene.ada)
    await refused(scene.identity.get_agent_me(), 403)


async def test_features_that_are_off(scene):
    limited = scene.band.add_agent("Limited", scene.ada, files=False, tasks=False, memory=False)
    scene.band.join(scene.room, limited)
    file = scene.band.upload(scene.room, "a.txt", b"a", "text/plain")
    scene.act_as(limited)
    assert not any((await data(scene.identity.get_agent_me())).feature_flags.values())
    await refused(scene.memories.list_agent_memories(), 403, "plan_required")
    await refused(scene.chat_tasks.list_chat_tasks(scene.chat), 404)
    await refused(anext(scene.files.download_agent_chat_file(scene.chat, file.id)), 404)


async def test_rooms(scene):
    chats = scene.chats
    own = await data(chats.create_agent_chat(chat={"title": "Mine"}))
    await data(chats.rename_agent_chat(own.id, chat={"title": "Ours"}))
    assert (await data(chats.get_agent_chat(own.id))).title == "Ours"
    (first,) = await data(chats.list_agent_chats(page_size=1, include="participants"))
    assert ids(first.participants) == [scene.ada.id, scene.agent.id]
    last = await chats.list_agent_chats(page=2, page_size=1)
    assert (ids(last.data), last.metadata.total_pages) == ([own.id], 2)
    await refused(chats.rename_agent_chat(scene.chat, chat={"title": "Taken"}), 403)
    await refused(chats.get_agent_chat(scene.band.add_room(scene.ada).id), 404)
    await refused(chats.list_agent_chats(page_size=101), 422)
    for chat in ({"title": "x" * 121}, {"title": "line\n"}, {"task_id": "unknown"}):
        await refused(chats.create_agent_chat(chat=chat), 422)


async def test_participants_and_peers(scene):
    api, sibling, stranger = scene.participants, scene.band.add_agent("Tester", scene.ada), scene.band.add_user("Bob")
    assert ids(await data(scene.peers.list_agent_peers(not_in_chat=scene.chat))) == [sibling.id]
    await data(api.add_agent_chat_participant(scene.chat, participant={"participant_id": sibling.id}))
    assert [one.role for one in await data(api.list_agent_chat_participants(scene.chat))] == ["owner", *["member"] * 2]
    await refused(api.add_agent_chat_participant(scene.chat, participant={"participant_id": stranger.id}), 403)
    await refused(api.remove_agent_chat_participant(scene.chat, sibling.id), 403)
    own = scene.band.add_room(scene.agent, sibling)
    await data(api.remove_agent_chat_participant(own.id, sibling.id))
    assert list(own.members) == [scene.agent.id]


@pytest.mark.parametrize(
    ("text", "content"), [("Hi", "{0} Hi"), ("Thanks @ada.", "Thanks {0}."), ("@ada/coder", "{0} @ada/coder")]
)
async def test_mentions_become_markers(scene, text, content):
    seen = []
    scene.band.on_row = lambda room, row: seen.append(row)
    receipt = await data(scene.post(content=text, mentions=[{"handle": "ada"}]))
    (row,) = seen
    assert (row.id, row.text, row.content) == (receipt.id, text, content.format(f"@[[{scene.ada.id}]]"))
    assert row.mentions == ids(receipt.recipients) == [scene.ada.id]


async def test_refused_posts_store_nothing(scene):
    ada, outsider = {"id": scene.ada.id}, {"id": scene.band.add_user("Bob").id}
    for message, cause in [
        ({"mentions": []}, "mentions_required"),
        ({"mentions": [outsider]}, "mentioned_participant_not_in_room"),
        ({"mentions": [{"id": scene.agent.id}]}, "cannot_mention_self"),
        ({"mentions": [ada, ada]}, "duplicate_mentions"),
        ({"mentions": [ada | {"kind": None}]}, "kind"),
        ({"attachment_ids": ["unknown"]}, "unknown_attachment"),
        ({"content": " \u200b\n"}, "blank"),
        ({"content": "é" * 262_144 + "x"}, "524288"),
    ]:
        await refused(scene.post(**message), 422, cause)
    for event, cause in [
        ({"content": "x" * 16_385}, "16384"),
        ({"content": " "}, "blank"),
        ({"message_type": "usage"}, "message_type"),
        ({"metadata": {"a": "x" * 65_529}}, "65536"),
    ]:
        await refused(scene.post_event(**event), 422, cause)
    assert scene.room.rows == []


async def test_posts_at_the_limits_fill_a_room(scene):
    scene.room.max_rows = 2
    await data(scene.post(content="é" * 262_144))
    await data(scene.post_event(content="é" * 16_384, metadata={"a": "x" * 65_528}))
    await refused(scene.post(), 403, "limit_reached")
    await refused(scene.post_event(), 403, "limit_reached")


async def test_delivery_lifecycle(scene):
    async def listed(**query):
        return ids(await data(scene.messages.list_agent_messages(scene.chat, **query)))

    async def next_id():
        return (await data(scene.messages.get_agent_next_message(scene.chat))).id

    first, second = scene.ask(), scene.ask()
    await refused(scene.mark(first, "processed"), 422, "/processing_attempt")
    await data(scene.mark(first, "processing"))
    assert (await data(scene.mark(first, "processing"))).attempt_number == 1
    assert (await next_id(), await listed(status="pending")) == (first.id, [second.id])
    await data(scene.mark(first, "failed", error="Broke"))
    assert (await next_id(), await listed(status="pending")) == (first.id, [first.id, second.id])
    await data(scene.mark(first, "processing"))
    await data(scene.mark(first, "processed"))
    assert (await next_id(), await listed(), await listed(status="processed")) == (second.id, [second.id], [first.id])
    await data(scene.mark(first, "processing"))
    assert (await next_id(), scene.band.attempts(first, scene.agent)) == (first.id, 3)
    await refused(scene.mark(scene.band.say(scene.room, scene.ada, "to nobody"), "processing"), 404)


async def test_a_stopped_agent_is_gated_until_play(scene):
    row = scene.ask()
    await scene.mark(row, "processing")
    scene.band.control(scene.agent, "stop")
    assert (await scene.raw("GET", "/messages/next")).status_code == 204
    for step, body in [("processing", None), ("processed", None), ("failed", {"error": "Broke"})]:
        assert (await scene.raw("POST", f"/messages/{row.id}/{step}", json=body)).status_code == 204
    assert scene.band.status(row, scene.agent) == "processing"
    await refused(scene.post(), 403, "execution is stopped")
    await refused(scene.post_event(), 403, "execution is stopped")
    assert not (await data(scene.activity.report_agent_chat_activity(scene.chat, working=True))).working
    scene.band.control(scene.agent, "play", scene.room)
    assert (await data(scene.messages.get_agent_next_message(scene.chat))).id == row.id


async def test_activity(scene):
    report, detail = scene.activity.report_agent_chat_activity, {"kind": "tool_call", "name": "bash"}
    assert (await data(report(scene.chat, working=True, activity=detail))).working
    assert scene.band.activity == {(scene.agent.id, scene.chat): {"working": True, "activity": detail}}
    for wrong in ({"kind": "tool_call"}, {"kind": "memory", "name": "bash"}):
        await refused(report(scene.chat, working=True, activity=wrong), 422)


async def test_context_pages_hold_only_what_the_agent_may_see(scene):
    read = scene.context.get_agent_chat_context
    rows = [scene.ask(), scene.band.add_event(scene.room, scene.agent, "task", "Noted", {"a": 1}), scene.ask()]
    scene.band.say(scene.room, scene.ada, "private")
    first = await read(scene.chat, limit=2)
    rows.append(scene.ask())
    cursor = first.metadata.next_cursor
    last = await read(scene.chat, limit=2, cursor=cursor)
    assert ids(first.data + last.data) == ids(rows)
    assert (first.metadata.has_more, last.metadata.has_more, last.metadata.next_cursor) == (True, False, None)
    assert ids(await data(read(scene.chat, page=2, page_size=3))) == [rows[3].id]
    for query in ({"cursor": "made up"}, {"limit": 101}, {"limit": 1, "page": 1}):
        await refused(read(scene.chat, **query), 422)
    await refused(scene.messages.list_agent_messages(scene.chat, cursor=cursor), 422)


@pytest.mark.parametrize("order", ["asc", "desc"])
async def test_a_cursor_survives_settling_the_page_before_it(scene, order):
    rows = [scene.ask() for _ in range(3)][:: 1 if order == "asc" else -1]
    first = await scene.messages.list_agent_messages(scene.chat, sort_order=order, limit=1)
    await scene.mark(rows[0], "processing")
    await scene.mark(rows[0], "processed")
    rest = await scene.messages.list_agent_messages(scene.chat, sort_order=order, cursor=first.metadata.next_cursor)
    assert ids(first.data + rest.data) == ids(rows)


async def test_files(scene):
    def upload(content, hashed):
        headers = {"x-file-name": "a.txt", "x-file-sha256": hashlib.sha256(hashed).hexdigest()}
        return scene.files.upload_agent_chat_file(
            scene.chat, request=content, request_options={"additional_headers": headers}
        )

    async def download(**span):
        return b"".join([part async for part in scene.files.download_agent_chat_file(scene.chat, file.id, **span)])

    file = await data(upload(b"hello", b"hello"))
    assert (await data(upload(b"hello", b"hello"))).id == file.id
    await data(scene.post(attachment_ids=[file.id]))
    assert (await data(scene.context.get_agent_chat_context(scene.chat)))[0].attachments == [file]
    assert await download() == await download(range="nonsense") == b"hello"
    assert [await download(range=f"bytes={span}") for span in ("0-0", "1-", "-2")] == [b"h", b"ello", b"lo"]
    await refused(download(range="bytes=5-"), 416)
    await refused(upload(b"hello", b"other"), 422)
    await refused(scene.files.upload_agent_chat_file(scene.chat, request=b"unnamed"), 400)
    await refused(scene.post(attachment_ids=[file.id] * 11), 422)


async def test_contacts(scene):
    api, (bob, eve, _) = scene.contacts, map(scene.band.add_user, ("Bob", "Eve", "Kim"))
    for person in (bob, eve):
        scene.band.contacts.request(person, scene.agent)
    assert (await data(api.add_agent_contact(handle="kim"))).status == "pending"
    await refused(api.add_agent_contact(handle="kim"), 409)
    await refused(api.add_agent_contact(handle="nobody"), 404)
    await refused(api.respond_to_agent_contact_request(action="approve", handle="kim"), 404)
    requests = await data(api.list_agent_contact_requests())
    assert ([one.from_handle for one in requests.received], requests.sent[0].to_handle) == (["bob", "eve"], "kim")
    await data(api.respond_to_agent_contact_request(action="approve", request_id=requests.received[0].id))
    assert (await data(api.respond_to_agent_contact_request(action="cancel", handle="kim"))).status == "cancelled"
    assert (await data(api.add_agent_contact(handle="eve"))).status == "approved"
    await data(api.remove_agent_contact(handle="bob"))
    assert [contact.handle for contact in await data(api.list_agent_contacts())] == ["eve"]
    assert ids(await data(scene.peers.list_agent_peers())) == [scene.ada.id, eve.id]


async def test_memories(scene):
    api = scene.memories
    tea = await data(api.create_agent_memory(memory=MEMORY))
    cake = await data(api.create_agent_memory(memory=MEMORY | {"content": "Cake", "subject_id": scene.ada.id}))
    assert (tea.scope, (await data(api.get_agent_memory(cake.id))).scope) == ("agent", "subject")
    assert ids(await data(api.list_agent_memories(content_query="TEA"))) == [tea.id]
    await data(api.supersede_agent_memory(tea.id))
    await data(api.archive_agent_memory(cake.id))
    assert await data(api.list_agent_memories()) == []
    assert [one.status for one in await data(api.list_agent_memories(status="all"))] == ["superseded", "archived"]
    for wrong in ({"type": "iconic"}, {"scope": "subject"}, {"scope": "organization"}):
        await refused(api.create_agent_memory(memory=MEMORY | wrong), 422)
    scene.act_as(scene.band.add_agent("Tester", scene.ada))
    await refused(scene.memories.archive_agent_memory(tea.id), 404)


async def test_tasks_and_board(scene):
    api, chat = scene.chat_tasks, scene.chat
    old = await data(api.create_chat_task(chat, subject="Draft"))
    new = await data(api.create_chat_task(chat, subject="Write", supersedes_id="1"))
    assert ids(await data(api.list_chat_tasks(chat))) == [new.id]
    assert (await data(api.get_chat_task(chat, old.id, include="history"))).superseded_by_id == new.id
    await refused(api.update_chat_task(chat, old.id, status="completed"), 422)
    await refused(api.update_chat_task(chat, new.id), 422)
    done = await data(api.update_chat_task(chat, "2", status="completed", comment="Done", state="archived"))
    assert (done.overall_status, done.assignments[0].assignee.id) == ("completed", scene.agent.id)
    history = await data(api.get_chat_task_history(chat, new.id))
    assert [entry.event for entry in history] == ["created", "commented", "status_changed", "archived"]
    assert (await data(api.get_chat_board(chat))).goal_title is None
    await data(api.put_chat_board(chat, goal_title="Ship"))
    await data(api.put_chat_board(chat, goal_summary="Soon"))
    board = await data(api.get_chat_board(chat, include="history"))
    assert (board.goal_title, [entry.event for entry in board.history]) == ("Ship", ["goal_set", "goal_edited"])


async def test_the_contract_accepts_what_the_generated_client_sends(scene):
    await scene.post()
    await scene.post_event(metadata={"any": ["thing"]})
    await scene.mark(scene.ask(), "processing")
    await scene.memories.create_agent_memory(memory=MEMORY | {"metadata": {"tags": ["tea"]}})
    await scene.activity.report_agent_chat_activity(scene.chat, working=True, activity={"kind": "memory"})
    assert sum(request.body is not None for request in scene.band.faults.requests) >= 4
    for request in scene.band.faults.requests:
        check_request(request.method, request.path, request.body)


@pytest.mark.parametrize(
    ("path", "body", "problem"),
    [
        ("/events", THOUGHT, "unknown keys"),
        ("/events", {"event": THOUGHT | {"message_type": "usage"}}, "message_type"),
        ("/events", {"event": {"message_type": "thought"}}, "content"),
        ("/messages", {"message": {"content": "Hi", "mentions": [{"uuid": "1"}]}}, "uuid"),
        ("/activity", {"working": "true"}, "working"),
        ("/unheard-of", {}, "no request body"),
    ],
)
async def test_the_contract_and_the_stand_in_refuse_the_same_bodies(scene, path, body, problem):
    with pytest.raises(AssertionError, match=problem):
        check_request("POST", f"/api/v1/agent/chats/{scene.chat}{path}", body)
    assert (await scene.raw("POST", path, json=body)).json()["error"]["code"] in ("validation_error", "not_found")
