"""The real daemon with no OpenCode: the stand-in's address serves as one that is down."""

import asyncio
import os
import shutil
import signal

import pytest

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


async def test_a_bad_config_changes_nothing_and_sighup_applies_a_good_one(band, coder, daemon, reload):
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
    agents["coder"] = {"api_key": coder.api_key, "daily_budget_usd": 2}
    daemon.config["acp"] = {"max_processes": 1}
    daemon.write_config()
    os.kill(daemon.pid, signal.SIGHUP)
    await band.until(lambda: len(daemon.logged("listening")) == 2, 30)
    assert [line["changes"] for line in daemon.logged("reloaded")] == [["Updated agent coder.", "Added agent tester."]]
    assert (await reload()).out == "Reloaded.\nThe change to [acp] needs a restart.\n"
    assert (await daemon.stop(), (await reload()).code) == (0, 3)


async def test_a_service_is_handed_the_originals_and_refuses_sighup(band, coder, daemon, reload, tmp_path, monkeypatch):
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
    os.kill(daemon.pid, signal.SIGHUP)
    await band.until(lambda: daemon.logged("reload refused"), 30)
    assert "systemctl reload" in daemon.logged("reload refused")[0]["cause"]
    assert "Added" not in (await reload()).out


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
