"""The real daemon with no OpenCode: the stand-in's address serves as one that is down."""

import asyncio
import os
import pty
import shutil
import signal
import socket
import sys

import pytest

from band_opencode.net.ports import ReservedPort
from band_opencode.store.locks import lock_state
from tests.support.forked import ForkedDaemon


@pytest.fixture
async def daemon(band, coder, home, tmp_path):
    config = {
        "band": {"rest_url": band.rest_url, "ws_url": band.ws_url},
        "opencode": {"base_url": band.rest_url},
        "defaults": {"directory": tmp_path},
        "agents": {"coder": {"api_key": coder.api_key}},
    }
    daemon = ForkedDaemon(tmp_path / "bridge", config, {"HOME": str(home)})
    yield daemon
    await daemon.stop()
    print(*daemon.lines, sep="\n")


@pytest.fixture
def reload(cli, daemon):
    async def reload():
        daemon.write_config()
        return await cli("reload", "--config", daemon.config_path)

    return reload


async def test_a_bad_config_changes_nothing_and_sighup_applies_a_good_one(band, coder, daemon, reload, cli):
    await daemon.start()
    await band.until(lambda: daemon.logged("started"), 30)
    agents, tester = daemon.config["agents"], band.add_agent("Tester", coder.owner)
    agents["tester"] = {"api_key": tester.api_key}
    for mistake, words in (
        ({"approval_mode": "maybe"}, "approval_mode"),
        ({"custom_tools": ["absent:tool"]}, "importing it failed"),
        ({"api_key": band.add_agent("Other", coder.owner).api_key}, "another Band agent"),
    ):
        agents["coder"] = {"api_key": coder.api_key} | mistake
        done = await reload()
        assert (done.code, "Nothing was changed" in done.err, words in done.err) == (1, True, True)
    daemon.config_path.write_text("state_dir = ")
    done = await cli("reload", "--config", daemon.config_path)
    assert (done.code, "Nothing was changed" in done.err, "not valid TOML" in done.err) == (1, True, True)
    agents["coder"] = {"api_key": coder.api_key, "daily_budget_usd": 2}
    daemon.config["acp"] = {"max_processes": 1}
    daemon.write_config()
    os.kill(daemon.pid, signal.SIGHUP)
    await band.until(lambda: len(daemon.logged("listening")) == 2, 30)
    assert [line["changes"] for line in daemon.logged("reloaded")] == [["Updated agent coder.", "Added agent tester."]]
    assert (await reload()).out == "Reloaded.\nThe change to [acp] needs a restart.\n"
    assert (await daemon.stop(), (await reload()).code) == (0, 3)


async def test_a_service_is_handed_the_originals_or_reads_them(band, coder, daemon, reload, tmp_path, monkeypatch):
    daemon.write_config()
    (copies := tmp_path / "credentials").mkdir()
    shutil.copy(daemon.config_path, copies / "config.toml")
    daemon.environment["CREDENTIALS_DIRECTORY"] = str(copies)
    await daemon.start()
    await band.until(lambda: daemon.logged("started"), 30)
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(copies))
    (key_file := tmp_path / "a.key").write_text(band.add_agent("Tester", coder.owner).api_key)
    daemon.config["agents"]["tester"] = {"api_key_file": key_file}
    assert "Added agent tester.\nThe service was started without tester.key" in (await reload()).out
    daemon.config["agents"]["tester"]["runtime"] = "acp"
    daemon.write_config()
    os.kill(daemon.pid, signal.SIGHUP)
    await band.until(lambda: any("for acp rooms" in line for line in daemon.lines), 30)
    assert daemon.logged("reloaded")[1]["changes"] == ["Updated agent tester."]
    key_file.write_text("")
    assert "api_key_file (credential tester.key) is empty" in (await reload()).err
    key_file.unlink()
    os.kill(daemon.pid, signal.SIGHUP)
    await band.until(lambda: len(daemon.logged("reload refused")) == 2, 30)
    assert "systemctl reload" in daemon.logged("reload refused")[1]["cause"]


async def test_the_listener_moves_on_its_own_port_and_loose_ends_are_named(band, daemon, reload, tmp_path):
    await daemon.start()
    await band.until(lambda: daemon.logged("listening") and daemon.logged("started"), 30)
    (secret_file := tmp_path / "ci.secret").write_text("a-secret-of-the-hook")
    daemon.config["agents"]["coder"] |= {
        "webhooks": {"ci": {"room": "CI", "prompt": "Look.", "secret_file": secret_file}},
        "schedules": {"nightly": {"room": "Nowhere", "cron": "0 2 * * *", "prompt": "Go."}},
    }
    said = (await reload()).out
    assert ("nothing can reach them" in said, "Schedule nightly cannot run" in said) == (True, True)
    reserved = ReservedPort()
    with socket.create_server(("127.0.0.2", port := reserved.number)):
        for host, code in (("127.0.0.1", 0), ("localhost", 0), ("127.0.0.2", 1)):
            daemon.config["webhooks"] = {"listen": f"{host}:{port}"}
            assert (await reload()).code == code
            socket.create_connection(("127.0.0.1", port)).close()


async def test_closing_its_terminal_stops_the_daemon_in_order(daemon):
    daemon.write_config()
    ours, theirs = pty.openpty()
    command = (sys.executable, "-m", "band_opencode", "run", "--config", daemon.config_path)
    process = await asyncio.create_subprocess_exec(*command, env=daemon.environment, stderr=theirs)
    os.close(theirs)
    with os.fdopen(ours, "rb") as terminal:
        await asyncio.to_thread(next, (line for line in terminal if b"started" in line))
    process.send_signal(signal.SIGHUP)
    assert await asyncio.wait_for(process.wait(), 30) == 0


async def test_an_agent_that_is_off_gets_another_try_and_a_locked_one_refuses_the_reload(band, coder, daemon, reload):
    agents = daemon.config["agents"]
    agents["tester"] = {"api_key": band.add_agent("Tester", coder.owner).api_key, "agent_id": "someone-else"}
    await daemon.start()
    await band.until(lambda: daemon.logged("agent is off until the next start") and daemon.logged("started"), 30)
    del agents["tester"]["agent_id"]
    agents["third"] = {"api_key": band.add_agent("Third", coder.owner).api_key}
    with lock_state(daemon.state_dir, "third"):
        assert "already running" in (await reload()).err
    del agents["third"]
    assert (await reload()).out == "Reloaded.\nRestarted agent tester.\n"
    await band.until(lambda: len(daemon.logged("listening")) == 2, 30)
    daemon.config["log_level"] = "error"
    assert "The log level is error." in (await reload()).out
    await daemon.stop()
    assert daemon.logged("stopping") == []


async def test_a_sighup_during_start_up_waits_for_the_daemon(band, daemon, tmp_path):
    """The daemon is held up as it reads its key from a pipe."""
    coder = daemon.config["agents"]["coder"]
    os.mkfifo(pipe := tmp_path / "key")
    key, coder["api_key_file"] = coder.pop("api_key"), pipe
    await daemon.start()
    with await asyncio.to_thread(pipe.open, "w") as writer:
        os.kill(daemon.pid, signal.SIGHUP)
        pipe.unlink()
        pipe.write_text(key)
        writer.write(key)
    await band.until(lambda: daemon.logged("got SIGHUP; reloading") and daemon.logged("reloaded"), 30)
