import asyncio
import json
import socket
import stat
import uuid
from dataclasses import replace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from band_opencode.cli import main
from band_opencode.cli.status import describe
from band_opencode.core.errors import FatalError, SetupError
from band_opencode.core.status import AgentStatus, DaemonStatus, RoomStatus
from band_opencode.ops import status_socket
from band_opencode.ops.metrics import Metrics
from band_opencode.ops.monitor import monitor
from band_opencode.ops.status_socket import read_statuses
from benchmarks.addresses import free_address

ROOM = RoomStatus("room-1", "waiting", "ses_1", 940.0, "ana\x1b[2J", asks=1, queued=2)
CODER = AgentStatus("coder", "ana/coder", "up", None, 5, (ROOM,), 3, 1.5, 20.0)
HEALTHY = DaemonStatus(42, "1.2.3", 400.0, "up", (CODER,))
CUT_OFF = replace(HEALTHY, opencode="down", agents=(replace(CODER, band="connecting", problem="No route"),))


def watch(state_dir, status=lambda: HEALTHY, listen=None, metrics=None):
    return monitor(state_dir=state_dir, listen=listen, status=status, metrics=metrics or Metrics())


@pytest.mark.parametrize("folder", ["state", "deep" * 40], ids=["short", "too long for an address"])
async def test_daemons_share_a_folder_and_clear_away_dead_sockets(tmp_path, monkeypatch, folder):
    state_dir = tmp_path / folder
    state_dir.mkdir()
    monkeypatch.chdir(state_dir)
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind("daemon-dead.sock")
    assert read_statuses(state_dir) == []

    crowded = replace(HEALTHY, agents=(replace(CODER, busy_rooms=(ROOM,) * 5000),))
    async with watch(state_dir), watch(state_dir, lambda: crowded):
        assert set(await asyncio.to_thread(read_statuses, state_dir)) == {HEALTHY, crowded}
        assert [stat.S_IMODE(path.stat().st_mode) for path in state_dir.iterdir()] == [0o600, 0o600]
    assert list(state_dir.iterdir()) == []


async def test_a_stuck_daemon_is_not_taken_for_a_stopped_one(tmp_path, monkeypatch):
    monkeypatch.setattr(status_socket, "TIMEOUT_S", 0.05)
    async with watch(tmp_path):
        with pytest.raises(FatalError, match="did not answer"):
            read_statuses(tmp_path)  # blocks the daemon's loop


@pytest.mark.parametrize("abstract", [False, True])
async def test_systemd_hears_of_progress_whatever_the_links_do(tmp_path, monkeypatch, abstract):
    name = f"@{uuid.uuid4()}" if abstract else "notify"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", name)
    monkeypatch.setenv("WATCHDOG_USEC", "30000")
    monkeypatch.delenv("WATCHDOG_PID", raising=False)
    reports = iter([HEALTHY, None])

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        systemd.setblocking(False)

        async def hear():
            return (await asyncio.get_running_loop().sock_recv(systemd, 4096)).decode().splitlines()

        counts = "agents 1, rooms 5, running 1, asks 1, queued 2, outbox 3"
        async with watch(tmp_path, lambda: next(reports, CUT_OFF)):
            assert await hear() == ["READY=1", f"STATUS={counts}"]
            # The report that could not be read sent nothing.
            assert await hear() == [f"STATUS=coder: Band is connecting; OpenCode is down; {counts}", "WATCHDOG=1"]
        while "WATCHDOG=1" in (last := await hear()):
            pass
        assert last == ["STOPPING=1"]


async def test_health_and_metrics(tmp_path):
    listen, metrics, status = free_address(), Metrics(), HEALTHY
    for seconds in (0.5, 5, 9000):
        metrics.turn_ended("coder", "replied", seconds)
    metrics.ask_resolved("coder", "permission", "once")
    metrics.reconnected(None, "opencode")
    metrics.spent("coder", cost_usd=0.25, input_tokens=100, output_tokens=10)

    async with watch(tmp_path, lambda: status, listen, metrics), httpx.AsyncClient(trust_env=False) as http:

        async def get(path):
            response = await http.get(f"http://{listen}{path}")
            return response.status_code, response.text

        assert await get("/readyz") == (200, "ok\n")
        status = CUT_OFF
        assert await get("/readyz") == (503, "coder: Band is connecting\nOpenCode is down\n")
        assert await get("/healthz") == (200, "ok\n")
        _, text = await get("/metrics")

    samples = {
        (sample.name.removeprefix("band_opencode_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    expected = {
        ("turns_total", "coder", "replied"): 3,
        ("turn_duration_seconds_bucket", "coder", "2.5"): 1,
        ("turn_duration_seconds_bucket", "coder", "5.0"): 2,
        ("turn_duration_seconds_count", "coder"): 3,
        ("turn_duration_seconds_sum", "coder"): 9005.5,
        ("asks_total", "coder", "once", "permission"): 1,
        ("reconnects_total", "", "opencode"): 1,
        ("tokens_total", "coder", "input"): 100,
        ("cost_usd_total", "coder"): 0.25,
        ("queued_messages", "coder"): 2,
        ("open_asks", "coder"): 1,
        ("outbox_depth", "coder"): 3,
        ("link_up", "coder", "band"): 0,
    }
    assert {key: samples.get(key) for key in expected} == expected
    assert ROOM.id not in text and "_created" not in text


async def test_a_taken_health_port_is_a_setup_error(tmp_path):
    listen = free_address()
    async with watch(tmp_path, listen=listen):
        with pytest.raises(SetupError, match=f"Cannot listen on {listen}"):
            async with watch(tmp_path, listen=listen):
                pass
        assert len(list(tmp_path.iterdir())) == 1


async def test_the_status_command_needs_no_keys(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("band_opencode.settings.files.SYSTEM_STATE", tmp_path / "system")
    config = tmp_path / "config.toml"
    config.write_text('state_dir = "state"\n[defaults]\ndirectory = "."\n[agents.coder]\n[agents.idle]')

    async def status(*flags):
        return await asyncio.to_thread(main, ["status", "--config", str(config), *flags]), capsys.readouterr().out

    code, text = await status()
    assert (code, text.startswith("No daemon is running")) == (3, True)
    for folder in ("state", "system"):
        async with watch(tmp_path / folder):
            assert (await status())[1].endswith("Not running: idle\n")
            code, text = await status("--json")
        report = json.loads(text)
        assert (code, report["running"], report["daemons"][0]["agents"][0]["outbox"]) == (0, True, 3)


def test_the_status_table():
    assert describe(CUT_OFF, now=1000).splitlines() == [
        "band-opencode 1.2.3, pid 42, up 0:10:00, OpenCode down",
        "",
        "AGENT  HANDLE     BAND        ROOMS  RUNNING  ASKS  QUEUED  OUTBOX  TODAY",
        "coder  ana/coder  connecting  5      1        1     2       3       $1.50 of $20.00",
        "",
        "AGENT  ROOM    STATE    FOR      ASKED BY  ASKS  QUEUED  SESSION",
        "coder  room-1  waiting  0:01:00  ana [2J   1     2       ses_1",
        "",
        "coder: No route",
    ]
