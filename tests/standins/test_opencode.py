import json
from contextlib import suppress

import httpx
import psutil
import pytest

from band_opencode.standins.model import Call, ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer, OpenCodeStartError, opencode_environment

UNUSED_MODEL_URL = "http://127.0.0.1:0/v1"


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def start_long_command(server, model, client, session_id, started):
    """Returns the server's process and all its descendants."""
    marker = model.script(Call("bash", {"command": f"trap '' TERM; touch {started}; sleep 60", "description": "Wait"}))
    await client.post(f"/session/{session_id}/prompt_async", json={"parts": [{"type": "text", "text": marker}]})
    await model.until((server.log_path.parent / started).exists)
    process = psutil.Process(server.pid)
    assert process.children()
    return [process, *process.children(recursive=True)]


async def test_sessions_survive_a_restart_and_no_process_does(tmp_path):
    async with ScriptedModel() as model:
        async with OpenCodeServer(tmp_path, model.base_url) as server, server.client() as client:
            assert (await client.get("/global/health", auth=("opencode", "wrong"))).status_code == 401
            session_id = (await client.post("/session", json={"title": "kept"})).json()["id"]
            killed = await start_long_command(server, model, client, session_id, "first")

            await server.kill()
            assert server.pid is None
            await model.until(lambda: not any(map(alive, killed)), timeout=5)
            with pytest.raises(httpx.TransportError):
                await client.get("/global/health")

            await server.start()
            assert (await client.get(f"/session/{session_id}")).json()["title"] == "kept"
            stopped = await start_long_command(server, model, client, session_id, "second")

        await model.until(lambda: not any(map(alive, stopped)), timeout=5)
    assert not list((tmp_path / ".config/opencode/node_modules").iterdir())


def test_the_environment_is_its_own_and_config_is_merged_in_depth(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "inherited")
    config = {"provider": {"scripted": {"models": {"basic": {"limit": {"context": 500}}}}}}
    environment = opencode_environment(tmp_path, UNUSED_MODEL_URL, config)

    assert "HTTPS_PROXY" not in environment
    assert environment["HOME"] == str(tmp_path.resolve())
    models = json.loads(environment["OPENCODE_CONFIG_CONTENT"])["provider"]["scripted"]["models"]
    assert models["basic"]["limit"] == {"context": 500, "output": 8000}
    assert list(models["smart"]["variants"]) == ["low", "high"]


async def test_a_missing_program_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OpenCodeStartError, match="`opencode` is not on PATH"):
        await OpenCodeServer(tmp_path, UNUSED_MODEL_URL).start()


async def test_a_failed_start_quotes_opencode(tmp_path):
    server = OpenCodeServer(tmp_path, UNUSED_MODEL_URL)
    (tmp_path / ".config/opencode/opencode.json").write_text("{")
    with pytest.raises(OpenCodeStartError, match=r"(?s)exited while starting.*opencode.json"):
        async with server:
            pass
