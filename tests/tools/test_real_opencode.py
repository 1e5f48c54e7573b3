from band_opencode.standins.model import Call, Say
from band_opencode.tools.endpoint import ToolEndpoint


async def test_opencode_registers_and_calls_the_tools(bench, model, shared_server, tmp_path):
    endpoint = ToolEndpoint()
    endpoint.add("token", bench.toolbox)
    config = {"type": "remote", "url": await endpoint.ensure(), "oauth": False}
    message = {"chat_id": bench.room.id, "content": "héllo ✓", "mentions": ["ada"]}
    try:
        async with shared_server.client() as api:
            api.params = {"directory": str(tmp_path)}
            for name, token in (("stranger", "wrong"), ("ours", "token")):
                headers = {"Authorization": f"Bearer {token}"}
                servers = (await api.post("/mcp", json={"name": name, "config": config | {"headers": headers}})).json()
            assert (servers["ours"]["status"], servers["stranger"]["status"]) == ("connected", "failed")

            send = "band_send_message"
            marker = model.script(Call(send, message | {"chat_id": "wrong"}), Call(send, message), Say("done"))
            session_id = (await api.post("/session", json={"title": "tools"})).json()["id"]
            await api.post(f"/session/{session_id}/message", json={"parts": [{"type": "text", "text": marker}]})
    finally:
        await endpoint.close()

    request = model.requests[-1]
    assert {f"ours_{name}" for name in bench.toolbox.names} <= set(request.tools)
    refusal, receipt = request.tool_results
    assert (bench.room.id in refusal, receipt) == (True, "Sent.")
    assert [row.text for row in bench.room.rows] == ["héllo ✓"]
    assert bench.identified[-1] == (send, message)
