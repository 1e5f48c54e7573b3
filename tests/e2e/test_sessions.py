from hashlib import sha256

from band_opencode.standins.model import Call, Gate, Say


async def test_a_session_is_published_kept_across_a_restart_and_told_about_the_room(world):
    (world.project / "AGENTS.md").write_text("Project rule: be brief.")
    chat = await world.start(custom_section="Operator rule: be kind.")
    first = chat.say(f"ask @[[{world.guest.id}]] about apples", Say("One."))
    await chat.settled(first)
    await world.restart()
    world.band.join(chat.room, world.band.add_user("Nina", "nina"))
    second = chat.say("and pears", Say("Two."), by=world.guest)
    await chat.settled(second)

    (before,), (after,) = world.requests(first), world.requests(second)
    assert {before.session_id, after.session_id} == set(chat.session_ids()) == {before.session_id}
    metadata = chat.rows("task")[0].metadata
    assert metadata["opencode_mcp_server_name"] == "band_" + sha256(world.agent.id.encode()).hexdigest()[:8]
    assert metadata["opencode_room_id"] == chat.id
    assert "ask @gus about apples" in before.user_text
    assert ('from="@olive' in before.user_text, "@nina" in before.user_text) == (True, False)
    assert ('from="@gus' in after.user_text, "@nina (human)" in after.user_text) == (True, True)
    assert (f"chat_id: {chat.id}" in after.system, "Operator rule: be kind." in after.system) == (True, True)
    assert str(after.messages).count("Project rule: be brief.") == 1


async def test_a_dead_tool_endpoint_is_replaced_on_a_new_port_under_the_same_name(world):
    (world.folder / "saboteur.py").write_text(
        "import gc\n"
        "from band_opencode.tools.endpoint import ToolEndpoint\n"
        "def end_endpoint() -> int:\n"
        "    'Ends the MCP server.'\n"
        "    (server,) = [thing.server for thing in gc.get_objects() if type(thing) is ToolEndpoint]\n"
        "    loop = server.task.get_loop()\n"
        "    loop.call_soon_threadsafe(loop.call_later, 0.2, server.task.cancel)\n"
        "    return server.port\n"
    )
    await world.prepare(custom_tools=["saboteur:end_endpoint"])
    world.daemon.environment["PYTHONPATH"] = str(world.folder)
    await world.start_again()
    chat = world.chat
    port = int(await chat.ask("end it", Call("end_endpoint", {}), lambda request: Say(request.tool_results[0])))
    await world.until(lambda: port not in world.listening_ports())

    send = Call("band_send_message", {"chat_id": chat.id, "content": "Tools are back.", "mentions": ["olive"]})
    assert await chat.ask("again", send, Say("No tools.")) == "Tools are back."
    assert port not in world.listening_ports()
    assert len(await world.api("GET", "/mcp")) == 1


async def test_a_refused_key_is_one_line_and_a_wrong_password_is_told_to_the_room(world):
    await world.prepare()
    world.config["agents"]["coder"]["api_key"] = "not-the-right-key"
    await world.daemon.start()
    assert await world.daemon.wait() == 78
    (line,) = [line for line in world.daemon.lines if not line.startswith("{")]
    assert "Band refused the key of agent coder" in line

    world.config["agents"]["coder"]["api_key"] = world.agent.api_key
    world.daemon.environment["OPENCODE_SERVER_PASSWORD"] = "not-the-password"
    await world.start_again()
    world.chat.say("hello")
    await world.chat.hears("OPENCODE_SERVER_PASSWORD")


async def test_the_operators_own_prompt_stays_out_of_the_room_and_a_revoked_key_stops_only_its_agent(world):
    other = world.add_agent("other")
    chat, gate = await world.start(), Gate(Say("For the room."))
    row = chat.say("go", gate)
    await world.until(lambda: gate.reached and chat.session_ids())
    await world.daemon.stop()
    gate.open()
    while await world.api("GET", "/session/status"):
        pass
    private = {"parts": [{"type": "text", "text": world.model.script(Say("For the operator."))}]}
    await world.api("POST", f"/session/{chat.session_ids()[0]}/message", private)
    world.band.revoke_key(other)
    await world.daemon.start()
    await chat.settled(row)
    assert chat.texts() == ["For the room."]
    await world.until(lambda: world.daemon.logged("agent is off until the next start"))
    assert [entry["agent"] for entry in world.daemon.logged("agent is off until the next start")] == ["other"]
