import io
import os
import re
import resource
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from band_opencode.cli.init import nightly
from band_opencode.settings import load_settings
from tests.support.remote import Remote
from tests.support.world import git

CONFIG = ".config/band-opencode/config.toml"


async def test_flags_give_a_private_config_that_loads(cli, home, band, coder, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{coder.api_key}\n"))
    folder = 'my "café" \\ 项目 😀'
    flags = ["--directory", folder, "--model", "hub/lab/m", "--approval-mode", "Auto-Accept", "--agent", "v1.2"]
    done = await cli("init", "--api-key", "-", "--rest-url", f"{band.rest_url}/", *flags)

    assert (done.code, "@ana/coder" in done.out, coder.api_key in done.out) == (0, True, False)
    assert stat.S_IMODE((home / CONFIG).stat().st_mode) == 0o600
    settings = load_settings(None)
    agent = settings.agents["v1.2"]
    assert (settings.band.ws_url, agent.agent_id, settings.secret_values()) == (band.ws_url, coder.id, [coder.api_key])
    assert (agent.policy.directory, agent.policy.model_id) == (str(Path.cwd() / folder), "lab/m")
    assert agent.policy.approval_mode == "auto_accept"


async def test_every_commented_key_works_when_uncommented(cli, home):
    await cli("init", "--api-key", "a-band-key", "--no-check")
    text, count = re.subn(r"^# (\w+ = )", r"\1", (home / CONFIG).read_text(), flags=re.M)
    (home / CONFIG).write_text(text)
    assert count > 5
    assert load_settings(None).agents["coder"].daily_budget_usd == 20


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Makefile": "lint:\ntest: lint\n", "package.json": '{"scripts": {"test": "jest"}}'}, "make test"),
        ({"Makefile": "test := 1\ntest-all:\n", "go.mod": "module a\n"}, "go test ./..."),
        ({"package.json": '{"scripts": {"test": "jest"}}'}, "npm test"),
        ({"package.json": '{"scripts": {"test": "jest"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified && exit 1"}}'}, None),
        ({"package.json": "[", "Cargo.toml": "[package]\n"}, "cargo test"),
        ({"pytest.ini": ""}, "pytest"),
        ({"pyproject.toml": "[tool.pytest.ini_options]\n", "uv.lock": ""}, "uv run pytest"),
        ({"pyproject.toml": "[project]\n"}, None),
    ],
)
async def test_the_projects_test_command_is_offered_as_the_check(cli, home, files, command):
    for name, text in files.items():
        Path(name).write_text(text)
    await cli("init", "--api-key", "a-band-key", "--no-check")
    assert load_settings(None).agents["coder"].policy.check_command is None
    text = (home / CONFIG).read_text().replace('# isolation = "shared"', 'isolation = "worktree"')
    (home / CONFIG).write_text(text.replace("# check_command", "check_command"))
    assert load_settings(None).agents["coder"].policy.check_command == command


async def test_a_terminal_is_asked(cli, band, coder, monkeypatch):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"helper\n\n")
    monkeypatch.setattr("band_opencode.cli.init.inputs.getpass", lambda prompt: coder.api_key)
    with os.fdopen(terminal) as stdin, os.fdopen(keyboard):
        monkeypatch.setattr(sys, "stdin", stdin)
        assert (await cli("init", "--rest-url", band.rest_url)).code == 0
    assert load_settings(None).agents["helper"].policy.directory == str(Path.cwd())


async def test_bands_own_file_is_imported(cli, band, coder, tmp_path):
    other = band.add_agent("Other", coder.owner)
    blocks = [f"{agent.name}:\n  agent_id: {agent.id}\n  api_key: {agent.api_key}\n" for agent in (coder, other)]
    Path("agent_config.yaml").write_text("".join(blocks) + f"rest_url: {band.rest_url}\n")
    assert (await cli("init", "--rest-url", band.rest_url)).code == 0
    assert load_settings(None).secret_values() == [coder.api_key, other.api_key]

    await cli("init", "--import", "agent_config.yaml", "--agent", "Other", "--config", "one.toml", "--no-check")
    settings = load_settings(Path("one.toml"))
    assert (list(settings.agents), settings.band.rest_url) == (["Other"], band.rest_url)


async def test_a_key_file_is_referred_to_and_not_copied(cli, home, band, coder):
    Path("k").write_text(f"{coder.api_key}\n")
    await cli("init", "--api-key-file", "k", "--rest-url", band.rest_url)
    assert coder.api_key not in (home / CONFIG).read_text()
    assert load_settings(None).secret_values() == [coder.api_key]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--api-key", "a-wrong-key"], "refused the key"),
        (["--api-key", "a-wrong-key", "--approval-mode", "yolo"], "must be one of: manual"),
        (["--api-key", "a-wrong-key", "--model", "sonnet"], "both halves"),
        ([], "no terminal to ask on"),
    ],
)
async def test_a_refusal_is_one_line_and_writes_nothing(cli, home, band, flags, words):
    done = await cli("init", "--rest-url", band.rest_url, *flags)
    (line,) = done.err.splitlines()
    assert (done.code, words in line, "a-wrong-key" in line, home.exists()) == (78, True, False, False)


async def test_nothing_is_overwritten(cli):
    Path("mine.toml").write_text("precious")
    done = await cli("init", "--api-key", "a-band-key", "--no-check", "--config", "mine.toml")
    assert (done.code, "exists already" in done.err, Path("mine.toml").read_text()) == (78, True, "precious")


async def test_agent_keys_set_in_the_shell_reach_the_file(cli, home, monkeypatch):
    typed = {"APPROVAL_MODE": "Auto-Decline", "AGENT": "plan", "TURN_TIMEOUT_S": "90", "FALLBACK_SEND_AGENT_TEXT": "0"}
    for name, value in typed.items():
        monkeypatch.setenv(f"OPENCODE_{name}", value)
    await cli("init", "--api-key", "a-band-key", "--no-check")
    policy = load_settings(home / CONFIG, environ={}).agents["coder"].policy
    assert [getattr(policy, name.lower()) for name in typed] == ["auto_decline", "plan", 90, False]


async def test_auto_accept_is_confined_and_where_that_cannot_work_both_cures_are_given(cli, home, monkeypatch):
    async def init(name, *flags):
        done = await cli("init", "--api-key", "a-band-key", "--no-check", "--config", name, *flags)
        return load_settings(Path(name)).agents["coder"].policy.is_confined, done.out

    assert (await init("manual.toml"))[0] is False
    assert (await init("auto.toml", "--approval-mode", "auto_accept"))[0] is True
    is_confined, out = await init("home.toml", "--approval-mode", "auto_accept", "--directory", home)
    assert (is_confined, "holds your home folder" in out) == (True, True)
    monkeypatch.setenv("PATH", str(home))
    is_confined, out = await init("bare.toml", "--approval-mode", "auto_accept")
    assert (is_confined, "apt install bubblewrap" in out, "`confine = false`" in out) == (True, True, True)


async def test_the_closing_advice_is_a_system_install_that_sudo_can_find(cli, home, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["/home/ana b/.local/bin/band-opencode"])
    out = (await cli("init", "--api-key", "a-band-key", "--no-check")).out
    assert out.endswith(f"sudo '/home/ana b/.local/bin/band-opencode' install --config {home / CONFIG}\n")


@pytest.fixture
def project(tmp_path):
    return Remote(SimpleNamespace(folder=tmp_path, project=tmp_path / "clone")).project


async def test_a_nightly_job_is_added_once_and_only_if_all_of_it_is_right(cli, home, band, coder, project):
    config = home / ".config/band-opencode/config.toml"
    room = band.add_room(coder, title="Night shift")
    await cli("init", "--api-key", coder.api_key, "--rest-url", band.rest_url, "--directory", str(project))
    before, job = config.read_text(), ("init", "--nightly", 'Say "hi".\nTwice.', "--room", "night SHIFT")
    for arguments, words in (
        (job[:3], "no room"),
        (job, "--check"),
        (("init", "--nightly", "", *job[3:], "--check", "x"), "prompt"),
        ((*job, "--check", "x", "--directory", "other", "--model", "a/b"), "--directory, --model would have no effect"),
    ):
        assert (words in (await cli(*arguments)).err, config.read_text()) == (True, before)
    assert (await cli(*job, "--check", "./check")).code == 0
    assert "by hand" in (await cli(*job)).err
    agent = load_settings(config).agents["coder"]
    assert (agent.schedules["nightly"].prompt, agent.policy_for(room.id).check_command) == (job[2], "./check")
    assert (agent.policy.is_unattended, agent.policy_for(room.id).is_confined) == (False, True)


async def test_a_nightly_job_starts_from_the_remotes_default_branch(cli, home, band, coder, project):
    config, room = home / CONFIG, band.add_room(coder, title="Nightly")
    await cli("init", "--api-key", coder.api_key, "--rest-url", band.rest_url, "--directory", str(project))
    first, job = config.read_text(), ("init", "--nightly", "Tidy up.", "--check", "true")

    async def base_with(own_keys=""):
        config.write_text(first + own_keys)
        assert (await cli(*job)).code == 0
        return load_settings(config).agents["coder"].policy_for(room.id).worktree_base

    git(project, "checkout", "-qb", "experiment")
    git(project, "remote", "rename", "origin", "hub")
    assert await base_with() == "hub/main"
    git(project, "remote", "set-head", "hub", "--delete")
    assert await base_with() == "hub/main"
    git(project, "remote", "remove", "hub")
    config.write_text(first)
    assert ("worktree_base" in (await cli(*job)).err, config.read_text()) == (True, first)
    assert await base_with('worktree_base = "release"\n') == "release"


async def test_git_gets_no_key_when_it_is_asked_for_the_default_branch(cli, home, band, coder, project, monkeypatch):
    band.add_room(coder, title="Nightly")
    await cli("init", "--api-key", coder.api_key, "--rest-url", band.rest_url, "--directory", str(project))
    monkeypatch.setenv("BAND_API_KEY", coder.api_key)
    git(project, "remote", "set-head", "origin", "--delete")
    git(project, "config", "remote.origin.uploadpack", f"env > {home}/seen; git-upload-pack")
    assert (await cli("init", "--nightly", "Tidy up.", "--check", "true")).code == 0
    assert coder.api_key not in (home / "seen").read_text()


def test_an_append_that_fails_half_way_leaves_the_config_as_it_was(tmp_path):
    (config := tmp_path / "config.toml").write_text("a = 1\n")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, usual[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            nightly._append(config, "[a_long_heading]\n")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert config.read_text() == "a = 1\n"
