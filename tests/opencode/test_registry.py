"""Runtimes open when they are needed, and their tasks outlast any error."""

import os
from contextlib import aclosing
from unittest.mock import Mock

import psutil
import pytest
from structlog.testing import capture_logs

from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.daemon.runtimes import Runtimes
from band_opencode.opencode import serving, stream
from band_opencode.opencode.process import private_server
from band_opencode.opencode.v1 import health, recovery
from band_opencode.opencode.v1.api import Instance
from band_opencode.settings.resolved import OpenCodeSettings
from band_opencode.standins.model import Gate, ScriptedModel
from band_opencode.standins.opencode import opencode_environment
from tests.support.raw_http import RawServer, response, until

STREAM = {
    "/global/health": response(200),
    "/global/event": b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n",
}
RESTARTED = "a background task failed; starting it again"


def open_runtimes(folder, url="http://127.0.0.1:0", environment=None, private=False):
    opencode = OpenCodeSettings(url, "opencode", None, 600)
    settings = Mock(opencode=opencode, state_dir=folder, child_environment=lambda: environment or {})
    return aclosing(Runtimes(settings, Secrets(), Mock(), private_server=private))


def room_on(runtime):
    return Mock(policy=Policy(directory="/project", runtime=runtime))


async def test_the_shared_server_is_off_until_a_room_needs_it_and_is_then_opened_once(tmp_path):
    async with RawServer(STREAM) as server, open_runtimes(tmp_path, server.url, {"PATH": str(tmp_path)}) as runtimes:
        runtimes.for_room(room_on("acp"))
        assert runtimes.shared_server_state == "off"
        for _ in range(2):
            runtimes.for_room(room_on("serve"))
        await until(lambda: runtimes.shared_server_state == "up")
        assert server.paths == ["/global/health", "/global/event"]


@pytest.mark.parametrize(("name", "words"), [("serve", "not on PATH"), ("acp", "must be a JSON object")])
async def test_a_faulty_set_up_stops_a_start_and_later_fails_only_the_room(name, words, tmp_path):
    environment = {"PATH": str(tmp_path), "OPENCODE_CONFIG_CONTENT": "[]"}
    async with open_runtimes(tmp_path, environment=environment, private=True) as runtimes:
        with pytest.raises(SetupError, match=words):
            runtimes.open([name])
        with pytest.raises(Problem, match=words):
            runtimes.for_room(room_on(name))


async def test_a_stream_that_raises_is_logged_as_down_and_started_again(tmp_path, monkeypatch):
    sources = iter([Mock(side_effect=RuntimeError("a bug")), stream.EventSource])
    monkeypatch.setattr(stream, "EventSource", lambda response: next(sources)(response))
    async with RawServer(STREAM) as server, open_runtimes(tmp_path, server.url) as runtimes:
        with capture_logs() as logs:
            runtimes.open(["serve"])
            await until(lambda: server.paths.count("/global/event") == 2 and runtimes.shared_server_state == "up")
    up, down = "opencode's event stream is up", "opencode's event stream is down"
    assert [line["event"] for line in logs] == ["found opencode", up, down, RESTARTED, up]


async def test_an_os_error_while_restarting_the_private_server_is_logged_and_outlasted(tmp_path, monkeypatch):
    guarded = private_server.guarded
    starts = iter(
        [
            lambda *_, **options: guarded(["false"], os.environ, **options),
            Mock(side_effect=OSError(24, "Too many open files")),
            guarded,
        ]
    )
    monkeypatch.setattr(private_server, "guarded", lambda *args, **options: next(starts)(*args, **options))
    environment = opencode_environment(tmp_path / "home", "http://127.0.0.1:0/v1")
    async with open_runtimes(tmp_path, environment=environment, private=True) as runtimes:
        with capture_logs() as logs:
            runtimes.open(["serve"])
            await runtimes.wait_for_private_server()
        assert runtimes.shared_server_state == "up"
    errors = [(line["event"], line.get("task")) for line in logs if line["log_level"] == "error"]
    assert errors == [("opencode serve exited; starting it again", None), (RESTARTED, "opencode serve")]


def private_process(url):
    [server] = [
        process
        for process in psutil.Process().children(recursive=True)
        if process.name().startswith("opencode") and url.rpartition(":")[2] in process.cmdline()
    ]
    return server


@pytest.mark.opencode
async def test_a_private_server_is_replaced_when_stuck_but_not_under_a_turn_and_when_frozen(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "CHECK_EVERY_S", 0.05)
    monkeypatch.setattr(health, "WORK_SHOWS_WITHIN_S", 0)
    async with ScriptedModel() as model:
        environment = opencode_environment(tmp_path / "home", model.base_url)
        async with open_runtimes(tmp_path, environment=environment, private=True) as runtimes:
            runtimes.open(["serve"])
            await runtimes.wait_for_private_server()
            server = runtimes._shared_server.server
            first, working, gate = private_process(server.api.base_url), Instance(server.api, str(tmp_path)), Gate()
            session = await working.post("/session", {"title": "busy"})
            parts = [{"type": "text", "text": model.script(gate)}]
            await working.post(f"/session/{session['id']}/prompt_async", {"parts": parts})
            await until(lambda: gate.reached)

            # A real 503 takes a rare race, so its record is written here.
            checks = Mock(wraps=recovery._is_idle)
            monkeypatch.setattr(recovery, "_is_idle", checks)
            stuck = Instance(server.api, str(tmp_path / "stuck"))
            stuck.health.failing = health.Failing("GET", "/mcp", {}, 0, float("inf"))
            await until(lambda: checks.call_count > 3)
            assert (first.is_running(), runtimes.stuck_directories) == (True, (stuck.directory,))
            gate.open()
            await until(lambda: not first.is_running())
            await until(lambda: server.stream.state == "down")
            monkeypatch.setattr(stream, "MAX_SILENCE_S", 0.5)
            await until(lambda: server.stream.state == "up")
            assert runtimes.stuck_directories == ()

            second = private_process(server.api.base_url)
            second.suspend()
            with monkeypatch.context() as impatient:
                impatient.setattr(serving, "FROZEN_AFTER_S", 1)
                await until(lambda: not second.is_running())
            await until(lambda: server.stream.state == "up")
