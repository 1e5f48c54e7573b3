import asyncio
import json
import os
import shlex
import socket
import subprocess
import sys

import pytest

from band_opencode.core.errors import StorageError

SHOW_LIBRARIES = """
import contextlib, io, sys
before = set(sys.modules)
from band_opencode.cli import main
for command in ("--version", "--help", "run", "demo", "init", "doctor", "status", "install"):
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main([command, "--help"])
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""


def test_help_loads_no_library():
    assert subprocess.check_output([sys.executable, "-c", SHOW_LIBRARIES], text=True) == "band_opencode\n"


async def test_no_config_is_one_line_and_no_restart(cli):
    done = await cli("run")
    assert (done.code, done.err.count("\n"), "band-opencode init" in done.err) == (78, 1, True)


@pytest.mark.parametrize(("kind", "code"), [(StorageError, 74), (RuntimeError, 1)])
async def test_the_daemons_last_words_hold_no_key(cli, monkeypatch, kind, code):
    async def crash(*_, **__):
        raise kind("lost " + "a-band-key")

    monkeypatch.setenv("BAND_API_KEY", "a-band-key")
    monkeypatch.setattr("band_opencode.daemon.run", crash)
    done = await cli("run")
    assert (done.code, "lost [secret]" in done.err, "a-band-key" in done.err) == (code, True, False)


async def test_from_init_to_a_supervised_daemon_and_back(cli, band, coder, monkeypatch):
    """The stand-in's address serves as an OpenCode that is down, which must not hold up readiness."""
    room = band.add_room(coder.owner, coder)
    await cli("init", "--api-key", coder.api_key, "--rest-url", band.rest_url, "--opencode-url", band.rest_url)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        systemd.setblocking(False)
        command = (sys.executable, "-X", "importtime", "-m", "band_opencode", "run")
        daemon = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
        log = asyncio.create_task(daemon.stderr.read())
        try:
            heard = await asyncio.wait_for(asyncio.get_running_loop().sock_recv(systemd, 4096), 30)
            assert heard.startswith(b"READY=1\n")
            await band.until(lambda: band.listening(coder, room))
            (status,) = json.loads((await cli("status", "--json")).out)["daemons"]
            assert (status["pid"], status["agents"][0]["handle"]) == (daemon.pid, "ana/coder")
        finally:
            daemon.terminate()
            assert await daemon.wait() == 0
    loaded = {line.split("|")[-1].strip() for line in (await log).decode().splitlines()}
    assert {"httpx", "mcp", "rich.text", "uvicorn", "yaml"} & loaded == {"httpx"}


@pytest.mark.parametrize(
    ("mistake", "words", "folder"),
    [("log_levle = 1", "log_levle", "kept"), ("[agents", "not valid TOML", "home/.local/state/band-opencode")],
)
async def test_status_goes_on_past_a_mistake_in_the_config(cli, tmp_path, monkeypatch, mistake, words, folder):
    monkeypatch.setattr("band_opencode.settings.files.SYSTEM_STATE", tmp_path / "system")
    (tmp_path / "config.toml").write_text(f'state_dir = "kept"\n{mistake}')
    done = await cli("status", "--config", tmp_path / "config.toml")
    assert (done.code, words in done.err, f"running on {tmp_path / folder}." in done.out) == (3, True, True)


@pytest.mark.parametrize("words", [["status"], ["reload"], ["send", "--room", "CI", "--", "it's broken"]])
async def test_another_users_daemon_gives_the_command_to_run_with_sudo(cli, home, monkeypatch, words):
    await cli("init", "--api-key", "a-band-key", "--no-check")
    state_dir, access = home / ".local/state/band-opencode", os.access
    state_dir.mkdir(parents=True)
    monkeypatch.setattr(os, "access", lambda path, mode: path != state_dir and access(path, mode))  # root can open any
    monkeypatch.setattr("sys.argv", ["/opt/bin/band-opencode"])
    done = await cli(*words)
    config = str(home / ".config/band-opencode/config.toml")
    expected = ["sudo", "/opt/bin/band-opencode", words[0], "--config", config, *words[1:]]
    assert (done.code, shlex.split(done.err.partition("Run: ")[2])) == (1, expected)
