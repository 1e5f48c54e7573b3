import asyncio
import io
import json
import os
import pwd
import re
import shlex
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import pytest

from band_opencode.cli.doctor.service import settings_of
from band_opencode.cli.install import units
from band_opencode.opencode.process.plugin import PLUGIN_FILE
from band_opencode.settings import load_settings

ROOT = Path(__file__).parents[2]
AWKWARD = 'my 100%z $HOME "café"; 项目'


def analyze(*args, **environ):
    done = subprocess.run(["systemd-analyze", *args], capture_output=True, text=True, env=os.environ | environ)
    return done.returncode, done.stdout + done.stderr


def exposure(unit):
    return float(re.search(r"exposure level for .*: ([\d.]+)", analyze("security", "--offline=true", unit)[1])[1])


def setting(unit, name):
    lines = re.findall(rf"^{name}=(.*)", unit.read_text().replace("\\\n", " "), re.M)
    return [line.replace("%%", "%") for line in lines]


@pytest.fixture
def system(tmp_path, monkeypatch):
    monkeypatch.setattr("band_opencode.cli.install.SYSTEM_UNITS", tmp_path / "units")
    monkeypatch.setattr(units, "OPENCODE_CONFIG", tmp_path / "etc/opencode.json")
    return tmp_path / "units"


@pytest.fixture
def config(tmp_path):
    path = tmp_path / AWKWARD / "config.toml"
    path.parent.mkdir()
    path.with_name("coder.key").write_text("the-key-in-a-file\n")
    path.write_text(
        '[opencode]\nbase_url = "http://127.0.0.1:5055"\n[defaults]\ndirectory = "/srv/project"\n'
        '[agents.helper]\napi_key = "the-inline-key"\n[agents.coder]\napi_key_file = "coder.key"\n'
    )
    return path


def test_the_files_in_the_repository_are_the_installed_ones():
    assert {path.name: path.read_text() for path in ROOT.glob("systemd/*")} == units.example_files()
    assert (ROOT / "config/opencode.json").read_text() == units.template("opencode.json")


def test_systemd_accepts_the_example_units():
    assert analyze("verify", *ROOT.glob("systemd/*.service")) == (0, "")
    assert exposure(ROOT / "systemd/band-opencode.service") <= 2.0
    assert exposure(ROOT / "systemd/opencode-serve.service") <= 2.5


async def test_a_system_install_can_start_from_its_credentials_alone(cli, config, system, tmp_path):
    done = await cli("install", "--config", config)
    assert "sudo systemctl enable --now opencode-serve band-opencode\n" in done.out
    assert analyze("verify", *system.glob("*.service"), system / "band-opencode@coder.service") == (0, "")
    assert exposure(system / "band-opencode.service") <= 2.0
    password_file = config.with_name("opencode-password")
    password = password_file.read_text().strip()
    assert (stat.S_IMODE(password_file.stat().st_mode), len(password) > 30) == (0o600, True)
    assert load_settings(config).opencode.password.get_secret_value() == password
    written = "".join(path.read_text() for path in system.rglob("*.*") if path.is_file()) + done.out
    assert not any(secret in written for secret in (password, "the-inline-key", "the-key-in-a-file"))

    # Play systemd: copy the credentials, then put the originals out of reach.
    unit, credentials = system / "band-opencode@.service", tmp_path / "credentials"
    credentials.mkdir()
    for source in (unit, system / "band-opencode@coder.service.d/keys.conf"):
        for line in setting(source, "LoadCredential"):
            shutil.copy(line.partition(":")[2], credentials / line.partition(":")[0])
    shutil.rmtree(config.parent)
    assert shlex.split(setting(unit, "ExecStart")[0])[-5:] == ["run", "--config", str(config), "--agent", "%i"]
    settings = load_settings(config, agents=["coder"], environ={"CREDENTIALS_DIRECTORY": str(credentials)})
    assert settings.secret_values() == ["the-key-in-a-file", "the-inline-key", password]


async def test_the_server_starts_with_its_password_or_not_at_all(cli, config, system):
    program = config.with_name("opencode")
    program.write_text('#!/bin/sh\necho "$OPENCODE_SERVER_PASSWORD $*"')
    program.chmod(0o755)
    password_file = config.with_name("opencode-password")
    password_file.write_text("kept $as `is`\n")
    await cli("install", "--config", config, "--opencode", program)

    def start():
        command = shlex.split(setting(system / "opencode-serve.service", "ExecStart")[0].removeprefix(":"))
        environ = {"CREDENTIALS_DIRECTORY": str(config.parent)}
        return subprocess.run(command, env=environ, capture_output=True, text=True).stdout

    assert start() == "kept $as `is` serve --hostname 127.0.0.1 --port 5055\n"
    password_file.write_text("")
    assert start() == ""


@pytest.mark.parametrize("flags", [(), ("--user",)])
async def test_the_server_is_given_a_copy_of_the_plugin_that_anyone_can_read(cli, config, system, home, flags):
    await cli("install", "--config", config, *flags)
    unit = (home / ".config/systemd/user" if flags else system) / "opencode-serve.service"
    variables = dict(shlex.split(line)[0].split("=", 1) for line in setting(unit, "Environment"))
    (url,) = json.loads(variables["OPENCODE_CONFIG_CONTENT"])["plugin"]
    copy = Path(unquote(url.removeprefix("file://")), "index.js")
    assert (copy.read_text(), stat.S_IMODE(copy.stat().st_mode)) == (PLUGIN_FILE.read_text(), 0o644)


async def test_user_units(cli, config, home, tmp_path):
    assert "systemctl --user enable --now" in (await cli("install", "--user", "--config", config)).out
    written = sorted(home.glob(".config/systemd/user/*.service"))
    assert len(written) == 3
    assert analyze("--user", "verify", *written, XDG_RUNTIME_DIR=str(tmp_path)) == (0, "")
    assert not any(setting(unit, "User") for unit in written)


async def test_the_acp_drop_in_follows_the_config(cli, config, system):
    serve_only = config.read_text()
    await cli("install", "--config", config)
    assert setting(system / "band-opencode.service.d/dynamic.conf", "Environment") == ["HOME=/"]

    config.write_text(serve_only + 'runtime = "acp"')
    await cli("install", "--config", config, "--opencode-user", "builder")
    assert setting(system / "band-opencode.service.d/acp.conf", "User") == ["builder"]
    assert list(system.rglob("dynamic.conf")) == []  # it would hide that account's home
    assert analyze("verify", *system.glob("*.service")) == (0, "")

    config.write_text(serve_only)
    await cli("install", "--config", config)
    assert list(system.rglob("acp.conf")) == []


async def test_a_dry_run_writes_nothing(cli, config, system, tmp_path):
    before = set(tmp_path.rglob("*"))
    done = await cli("install", "--dry-run", "--config", config)
    assert (done.code, "Type=notify" in done.out, set(tmp_path.rglob("*"))) == (0, True, before)


@pytest.mark.parametrize(
    ("edit", "flags", "words"),
    [
        (("api_key_file", "api_key_env"), [], "Use api_key_file instead"),
        (("/srv/project", "~/project"), [], "without `~`"),
        (("coder.key", "gone.key"), [], "No such file"),
        (("", ""), ["--opencode", "no-such-program"], "npm install -g opencode-ai"),
        (("", ""), ["--opencode-user", "a\nExecStart=b"], "name of an account"),
    ],
)
async def test_a_service_that_could_not_start_is_not_installed(cli, config, system, edit, flags, words):
    config.write_text(config.read_text().replace(*edit))
    done = await cli("install", "--config", config, *flags)
    assert (done.code, words in done.err, system.exists()) == (78, True, False)


async def test_someone_elses_unit_is_kept(cli, config, system):
    system.mkdir()
    (system / "opencode-serve.service").write_text("mine")
    assert "Move it away" in (await cli("install", "--config", config)).err
    assert [path.read_text() for path in system.iterdir()] == ["mine"]


async def test_acp_names_the_programs_that_its_account_cannot_reach(cli, config, system, tmp_path, monkeypatch):
    program = config.with_name("opencode")
    program.touch(0o755)
    tmp_path.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    flags = ["--config", config, "--opencode", program, "--opencode-user"]
    assert "The bridge will not start" not in (await cli("install", *flags, "stranger")).out

    config.write_text(config.read_text().replace("[defaults]", '[defaults]\nruntime = "acp"'))
    out = (await cli("install", *flags, "stranger")).out
    assert re.findall(r"Note: (.*) will not start", out) == ["OpenCode", "The bridge"]
    assert f"{shlex.quote(str(program))} auth login" in out
    assert setting(system / "band-opencode.service.d/acp.conf", "RestartPreventExitStatus") == ["203"]
    assert "will not start" not in (await cli("install", *flags, pwd.getpwuid(os.getuid()).pw_name)).out


@pytest.mark.parametrize("sudo", [False, True])
async def test_state_that_would_be_left_behind_is_named(cli, config, system, home, monkeypatch, sudo):
    if sudo:
        ana = pwd.struct_passwd(("ana", "x", 1234, 1234, "", str(home), ""))
        monkeypatch.setattr("band_opencode.cli.install.host.account", {"ana": ana}.get)
        monkeypatch.setenv("SUDO_USER", "ana")
        monkeypatch.setenv("HOME", str(home.with_name("root")))
    state = home / ".local/state/band-opencode"
    state.mkdir(parents=True)
    assert str(state) not in (await cli("install", "--dry-run", "--config", config)).out
    (state / "coder.sqlite3").touch()
    out = (await cli("install", "--dry-run", "--config", config)).out
    assert f"To keep those in {state}, stop `run`, use `band-opencode backup FILE`" in out


@pytest.mark.parametrize("flags", [[], ["--user"]])
async def test_variables_that_the_service_will_not_see_are_named(cli, config, system, monkeypatch, flags):
    for name, value in {"OPENCODE_AGENT": "plan", "BAND_API_KEY": "a-band-key", "OPENCODE_VARIANT": ""}.items():
        monkeypatch.setenv(name, value)
    out = (await cli("install", "--dry-run", "--config", config, *flags)).out
    assert "variables of your shell: BAND_API_KEY, OPENCODE_AGENT." in out
    assert "a-band-key" not in out


async def test_notes_follow_a_change_to_acp_with_a_health_address(cli, config, system):
    notes = ["disable --now opencode-serve", "can read the Band keys", "its own BAND_OPENCODE_HEALTH_LISTEN"]
    before = (await cli("install", "--config", config)).out
    config.write_text(config.read_text().replace("[defaults]", '[health]\nlisten = 9464\n[defaults]\nruntime = "acp"'))
    after = (await cli("install", "--config", config)).out
    assert [note for note in notes if note in after and note not in before] == notes


async def test_each_unit_can_reload_and_is_given_its_secrets(cli, config, system):
    (secret_file := config.with_name("ci.secret")).write_text("a-secret-of-the-hook")
    hook = '[agents.helper.webhooks.ci]\nroom = "CI"\nprompt = "Look."\nsecret_file = "ci.secret"\n'
    (token_file := config.with_name("forge.token")).write_text("a-token-of-the-forge")
    hook += '[agents.helper.forge]\ntoken_file = "forge.token"\n'
    config.write_text(config.read_text() + hook)
    await cli("install", "--config", config)
    for unit in ("band-opencode", "band-opencode@helper"):
        credentials = setting(system / f"{unit}.service.d/keys.conf", "LoadCredential")
        assert {f"helper.ci.secret:{secret_file}", f"helper.forge-token:{token_file}"} <= set(credentials)
    (line,) = setting(system / "band-opencode@.service", "ExecReload")
    assert (line[0], shlex.split(line)[-5:]) == ("+", ["reload", "--config", str(config), "--agent", "%i"])


def commands_in(out, heading="tart it:"):
    return [shlex.split(line) for line in re.findall(r"^  (.*)", out.partition(heading)[2], re.M)]


async def test_confined_rooms_get_an_account_apart_from_the_servers(cli, config, system):
    unconfined = config.read_text()
    config.write_text(unconfined + "confine = true")
    out = (await cli("install", "--config", config, "--opencode-user", "builder")).out
    assert setting(system / "band-opencode@.service.d/confined.conf", "User") == ["builder-confined"]
    assert setting(system / "opencode-serve.service", "User") == ["builder"]
    assert [words[-1] for words in commands_in(out) if "useradd" in words] == ["builder", "builder-confined"]
    assert "Confined and unconfined rooms share /srv/project" in out
    assert analyze("verify", *system.glob("*.service")) == (0, "")

    config.write_text(unconfined.replace("[defaults]", '[defaults]\nconfine = true\nruntime = "acp"'))
    out = (await cli("install", "--config", config)).out
    assert ["sudo", "systemctl", "try-restart", "band-opencode", "band-opencode@*"] in commands_in(out)
    assert ("Band keys" in out, list(system.rglob("acp.conf"))) == (False, [])


async def test_the_commands_open_the_project_and_no_more(cli, config, system, tmp_path, monkeypatch):
    repository, account_home = tmp_path / "it's mine", tmp_path / "account"
    for folder in (repository / ".git", repository / "app", account_home):
        folder.mkdir(parents=True)
    tmp_path.chmod(0o700)
    account = pwd.struct_passwd(("opencode", "x", 54321, 54321, "", str(account_home), ""))
    monkeypatch.setattr("band_opencode.cli.install.host.account", {"opencode": account}.get)
    config.write_text(config.read_text().replace("/srv/project", f"{repository}/app") + 'directory = "."')

    out = (await cli("install", "--config", config)).out
    commands = commands_in(out)
    assert ["sudo", "setfacl", "-m", "u:opencode:x", str(tmp_path)] in commands
    assert [words[-1] for words in commands if "-R" in words] == [f"{repository}/app", f"{repository}/.git"]
    assert f"{config.parent} holds a home folder or a key" in out

    for words in (words for words in commands if "git" in words):
        await asyncio.to_thread(subprocess.check_call, words[words.index("git") :], env={"HOME": account_home})
    assert f"directory = {repository}" in (account_home / ".gitconfig").read_text()
    (account_home / ".local/share/opencode").mkdir(parents=True)
    (account_home / ".local/share/opencode/auth.json").touch()
    again = commands_in((await cli("install", "--config", config)).out)
    assert not [words for words in again if "git" in words or "login" in words]


async def test_a_login_to_opencode_2_is_not_asked_for_again(cli, config, system, tmp_path, monkeypatch):
    (database := tmp_path / "account/.local/share/opencode/opencode.db").parent.mkdir(parents=True)
    account = pwd.struct_passwd(("opencode", "x", os.getuid(), os.getgid(), "", str(tmp_path / "account"), ""))
    monkeypatch.setattr("band_opencode.cli.install.host.account", {"opencode": account}.get)
    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        db.execute("CREATE TABLE credential (id, integration_id, value, active, time_created)")
        assert "auth login" in (await cli("install", "--dry-run", "--config", config)).out
        db.execute("INSERT INTO credential VALUES ('1', 'anthropic', '{}', 1, 1)")
        assert "auth login" not in (await cli("install", "--dry-run", "--config", config)).out


class Fakes:
    """The only programs on the PATH. They record their arguments, and do nothing."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "log").touch()
        (folder / "git").symlink_to(shutil.which("git"))  # `install` reads an account's settings with it
        for name in ("sudo", "systemctl", "loginctl", "opencode"):
            self.write(name)

    def write(self, name, then=""):
        (self.folder / name).write_text(f"#!/bin/sh\nprintf '%s\\t' {name} \"$@\" >> $LOG; echo >> $LOG\n{then}")
        (self.folder / name).chmod(0o755)

    @property
    def ran(self):
        return [line.split("\t")[:-1] for line in (self.folder / "log").read_text().splitlines()]


@pytest.fixture
def fakes(tmp_path, monkeypatch, system):
    fakes = Fakes(tmp_path / "fakes")
    monkeypatch.setenv("PATH", str(fakes.folder))
    monkeypatch.setenv("LOG", str(fakes.folder / "log"))
    monkeypatch.setattr("band_opencode.cli.install.host.account", {}.get)
    return fakes


@pytest.fixture
def logged_in(tmp_path, monkeypatch, fakes):
    (login := tmp_path / "account/.local/share/opencode/auth.json").parent.mkdir(parents=True)
    login.touch()
    account = pwd.struct_passwd(("opencode", "x", 54321, 54321, "", str(tmp_path / "account"), ""))
    monkeypatch.setattr("band_opencode.cli.install.host.account", {"opencode": account}.get)


def type_ahead(monkeypatch, text, terminals=("stdin", "stdout")):
    monkeypatch.setattr("sys.stdin", io.StringIO(text))
    for name in terminals:
        monkeypatch.setattr(f"sys.{name}.isatty", lambda: True)


async def test_the_steps_that_were_shown_are_run_and_the_start_waits_for_the_login(cli, config, fakes, monkeypatch):
    (project := config.with_name("it's $(a) project")).mkdir()
    config.write_text(config.read_text().replace('"/srv/project"', json.dumps(str(project))))
    every_step = commands_in((await cli("install", "--dry-run", "--config", config)).out)
    type_ahead(monkeypatch, "Y\n")
    done = await cli("install", "--config", config)

    shown = commands_in(done.out.partition("[y/N]")[0], "need no secret:")
    assert (done.code, fakes.ran) == (0, shown)
    assert str(project) in [words[-1] for words in shown]
    login, start, check = left = commands_in(done.out)
    assert (login[-2:], "enable" in start, "doctor" in check) == (["auth", "login"], True, True)
    assert shown + left == every_step


@pytest.mark.parametrize(
    ("typed", "terminals", "flags"),
    [
        ("n\n", ("stdin", "stdout"), []),
        ("\n", ("stdin", "stdout"), []),
        ("", ("stdin", "stdout"), []),
        ("y\n", ("stdin",), []),
        ("y\n", ("stdout",), []),
        ("y\n", ("stdin", "stdout"), ["--dry-run", "--yes"]),
    ],
)
async def test_without_consent_the_steps_are_only_printed(cli, config, fakes, monkeypatch, typed, terminals, flags):
    type_ahead(monkeypatch, typed, terminals)
    done = await cli("install", "--config", config, *flags)
    first, *_, last = commands_in(done.out)
    assert (done.code, fakes.ran, "useradd" in first, "doctor" in last) == (0, [], True, True)


@pytest.mark.parametrize("flags", [[], ["--user"]])
async def test_with_no_login_to_wait_for_yes_starts_it(cli, config, fakes, logged_in, flags):
    done = await cli("install", "--yes", "--config", config, *flags)
    assert (done.code, done.out.splitlines()[-1]) == (0, "It is started.")
    assert fakes.ran[-2][-4:] == ["enable", "--now", "opencode-serve", "band-opencode"]
    assert ("enable-linger" if flags else "doctor") in fakes.ran[-1]


async def test_it_stops_at_the_first_step_that_fails(cli, config, fakes):
    every_step = commands_in((await cli("install", "--dry-run", "--config", config)).out)
    fakes.write("sudo", then='case "$*" in *user.name*) exit 7; esac')
    done = await cli("install", "--yes", "--config", config)
    assert (done.code, fakes.ran, commands_in(done.out, "are left:")) == (1, every_step[:2], every_step[1:])
    assert f"Stopped at `{shlex.join(every_step[1])}`, which exited 7." in done.err


async def test_a_host_with_a_unit_for_each_agent_keeps_to_those(cli, config, system, fakes, logged_in):
    (wanted := system / "multi-user.target.wants").mkdir(parents=True)
    for name in ("coder", "removed"):
        (wanted / f"band-opencode@{name}.service").symlink_to(system / "band-opencode@.service")
    await cli("install", "--yes", "--config", config)
    assert fakes.ran[-2] == ["sudo", "systemctl", "enable", "--now", "opencode-serve", "band-opencode@coder"]


async def test_doctor_takes_all_of_the_units_settings_but_its_lifecycle(cli, config, system):
    await cli("install", "--config", config)
    paths = (system / "band-opencode.service", system / "band-opencode.service.d/keys.conf")
    settings = settings_of("".join(path.read_text() for path in paths))
    assert {"DynamicUser=yes", f"LoadCredential=coder.key:{config.with_name('coder.key')}"} <= set(settings)
    assert not {"ExecStart", "Restart", "Type", "WatchdogSec", "WantedBy"} & {line.split("=")[0] for line in settings}


def test_doctor_leaves_out_what_a_drop_in_takes_back():
    unit = "[Service]\nBindReadOnlyPaths=/a\nSystemCallFilter=@a\nCapabilityBoundingSet=\n"
    drop_in = "[Service]\nBindReadOnlyPaths=\nSystemCallFilter=\nSystemCallFilter=@b\n"
    assert settings_of(unit + drop_in) == ["CapabilityBoundingSet=", "SystemCallFilter=@b"]
