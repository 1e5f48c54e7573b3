import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from band_opencode.cli.doctor.server import version_finding
from band_opencode.standins.model import Fail, Gate, Say
from band_opencode.standins.opencode import PLUGIN, OpenCodeServer, opencode_environment
from tests.support.opencode_2 import path_with_opencode_2
from tests.support.raw_http import RawServer, response
from tests.support.remote import Remote
from tests.support.world import git

RECOMMENDED = json.loads((Path(__file__).parents[2] / "config/opencode.json").read_text())
NO_MODEL = "http://127.0.0.1:0/v1"
OWN_MODEL = {"provider": {"scripted": {"models": {"own": {}}}}}
PROJECT_TEXT = "Words of the project's own"


@pytest.fixture
def server(shared_server):
    return shared_server


@pytest.fixture
def own_opencode(home, model, monkeypatch):
    """For an OpenCode that doctor starts."""
    for name, value in opencode_environment(home, model.base_url).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def doctor(cli, band, coder, tmp_path):
    """Returns what is not well, as {check: detail}. What is well is kept in `doctor.passed`."""

    async def doctor(url, keys="", *flags, key=coder.api_key, directory="project", mode=0o600):
        config = tmp_path / "config.toml"
        config.write_text(
            f'[band]\nrest_url = "{band.rest_url}"\n[opencode]\nbase_url = "{url}"\n'
            f'[agents.coder]\napi_key = "{key}"\ndirectory = "{directory}"\n{keys}'
        )
        config.chmod(mode)
        done = await cli("doctor", "--json", "--config", config, *flags)
        assert key not in done.out + done.err
        checks = json.loads(done.out)["checks"]
        assert done.code == any(check["status"] == "fail" for check in checks)
        doctor.passed = {check["check"] for check in checks if check["status"] == "ok"}
        doctor.announced = [line for line in done.err.splitlines() if line.startswith("NOTE  model call")]
        problems = {}
        for check in checks:
            if check["status"] != "ok":
                label = f"{check['status']} {check['check']}"
                problems[label] = problems.get(label, "") + check["detail"]
        return problems

    return doctor


@pytest.fixture
def url(server, model, home, monkeypatch):
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", server.password)
    return server.url


async def test_a_sound_set_up_passes_and_is_left_as_it_was(doctor, server, url, band, model, tmp_path, monkeypatch):
    folder = tmp_path / "mon café 项目 100% a+b"
    folder.mkdir()
    (folder / "opencode.json").write_text(json.dumps(RECOMMENDED))
    (folder / "AGENTS.md").write_text(PROJECT_TEXT)
    keys = 'provider_id = "scripted"\nmodel_id = "smart"\nvariant = "high"\nagent = "plan"'
    sockets_opened = []
    monkeypatch.setattr("band_opencode.standins.band.sockets._Connection", lambda *args: sockets_opened.append(args))

    assert await doctor(url, keys, directory=folder) == {}
    assert sockets_opened == []
    assert doctor.passed == {
        *("config", "state", "opencode", "opencode version", "opencode password", "directory", "tools", "plugin"),
        *("writing", "git", "ripgrep", "coder key", "coder model", "coder variant", "coder mode", "model call"),
    }
    async with server.client() as client:
        registered = await client.get("/mcp", params={"directory": str(folder).replace("%", "%25")})
    assert registered.json() == {"band_doctor": {"status": "disabled"}}
    assert_one_bare_call(doctor, model, "smart")
    assert await sessions_of_doctor(server) == []


def assert_one_bare_call(doctor, model, name):
    [request], [announcement] = model.requests, doctor.announced
    assert (request.model, request.tools, PROJECT_TEXT in str(request.body)) == (name, [], False)
    assert f"scripted/{name}" in announcement


async def sessions_of_doctor(server):
    async with server.client() as client:
        sessions = (await client.get("/experimental/session")).json()
    return [session for session in sessions if "doctor" in session["title"]]


@pytest.mark.parametrize(
    ("answer", "check", "words"),
    [
        (Fail(401, "No such key: sk-half"), "fail model call", "opencode auth login"),
        (Fail(400, "Your credit is spent"), "fail model call", "Your credit is spent"),
        (Fail(429, "Slow down", retry_after=600), "warn model call", "again later"),
        (Gate(), "warn model call", "stopped waiting"),
    ],
)
async def test_a_providers_refusal_fails_and_its_delay_warns(
    doctor, server, url, model, monkeypatch, answer, check, words
):
    if isinstance(answer, Gate):
        monkeypatch.setattr("band_opencode.cli.doctor.model_call.TIMEOUT_S", 1)
    model.fallback = answer
    problems = await doctor(url)
    assert (set(problems), words in problems[check]) == ({"warn tools", check}, True)
    assert "sk-half" not in problems[check]
    assert await sessions_of_doctor(server) == []


async def test_a_provider_that_the_project_sets_up_is_called_as_it_is_there(doctor, server, url, model, monkeypatch):
    monkeypatch.setattr("band_opencode.standins.model.HOUSEKEEPING", {})  # so that the model records a summary too
    monkeypatch.setattr("band_opencode.standins.model.SUMMARY_REQUEST", "never asked")
    Path("AGENTS.md").write_text(PROJECT_TEXT)
    Path("opencode.json").write_text(json.dumps(RECOMMENDED | OWN_MODEL))
    assert await doctor(url, 'provider_id = "scripted"\nmodel_id = "own"') == {}
    assert_one_bare_call(doctor, model, "own")
    assert await sessions_of_doctor(server) == []


def cloned_project(folder):
    remote = Remote(SimpleNamespace(folder=folder, project=folder / "project"))
    git(remote.project, "config", "user.name", "Ana")
    git(remote.project, "config", "user.email", "ana@example.invalid")
    return remote


async def test_a_night_is_checked_from_its_room_to_its_push(doctor, url, band, coder, model, tmp_path):
    remote = cloned_project(tmp_path)
    room = band.add_room(coder.owner, coder, title="Nightly")
    keys = f"""
        schedules.night = {{ room = "ROOM", prompt = "Tidy.", cron = "0 3 * * *", ship = true }}
        [agents.coder.rooms.{room.id}]
        isolation = "worktree"
        check_command = "test -e notes.txt"
    """
    assert set(await doctor(url, keys.replace("ROOM", "nightly"))) == {"warn tools", "warn coder schedule night"}
    assert {"base", "push", "worktree", "check"} <= doctor.passed
    assert_one_bare_call(doctor, model, "basic")

    shutil.rmtree(remote.bare)
    problems = await doctor(url, keys.replace("ROOM", "Nigthly"))
    assert "Did you mean 'Nightly'?" in problems["fail coder schedule night"]
    assert "could not fetch `origin/main`" in problems["fail base"]


@pytest.mark.opencode
async def test_a_plugin_that_is_configured_but_skipped_is_reported(doctor, home, tmp_path, monkeypatch):
    pure = OpenCodeServer(tmp_path / "pure", "http://127.0.0.1:0/v1", RECOMMENDED)
    pure.environment["OPENCODE_PURE"] = "1"
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", pure.password)
    async with pure:
        problems = await doctor(pure.url)
    assert f"Copy {PLUGIN} " in problems["warn plugin"]
    assert "without --pure or OPENCODE_PURE" in problems["warn plugin"]


async def test_the_recommended_opencode_config_hides_the_tools(server, tmp_path):
    (tmp_path / "opencode.json").write_text(json.dumps(RECOMMENDED))
    async with server.client() as client:
        modes = (await client.get("/agent", params={"directory": str(tmp_path)})).json()
        config = (await client.get("/config", params={"directory": str(tmp_path)})).json()
    rules = {mode["name"]: mode["permission"] for mode in modes}

    def verdict(mode, permission):
        return [r["action"] for r in rules[mode] if r["permission"] in ("*", permission) and r["pattern"] == "*"][-1]

    assert {verdict(mode, "band_*") for mode in rules} == {"deny"}
    assert config["experimental"]["continue_loop_on_deny"] is True


async def test_every_problem_comes_with_its_fix(doctor, url):
    keys = """
        provider_id = "scripted"
        model_id = "smart"
        variant = "hihg"
        agent = "general"
        fallback_models = ["scripted/basic", "scripted/basik"]
        isolation = "worktree"
        capabilities = ["files"]
        custom_tools = ["no_such_module:f"]
        daily_budget_usd = inf
        [agents.coder.rooms.r1]
        approval_mode = "auto_accept"
        confine = false
        model_id = "smrt"
    """
    problems = await doctor(url, keys, mode=0o644)
    expected = {
        "fail coder model": "Choose from: scripted/smart, scripted/basic",
        "fail coder variant": "Choose from: high, low",
        "fail coder mode": "build",
        "fail coder fallback model": "does not offer scripted/basik",
        "fail coder rooms.r1": "in no room",
        "fail coder custom tools": "PYTHONPATH",
        "fail directory": "git init",
        "warn coder capabilities": "files switched off",
        "warn coder policy in room r1": "whatever OpenCode's account can.With daily_budget_usd = inf",
        "warn secrets": "chmod 600",
        "warn tools": '"band_*": "deny"',
    }
    assert set(problems) == set(expected)
    assert [check for check, words in expected.items() if words not in problems[check]] == []


async def test_a_webhooks_secret_is_checked_like_a_key(doctor, url, tmp_path):
    (secret := tmp_path / "ci.secret").write_text("a-secret-of-the-hook")
    secret.chmod(0o644)
    problems = await doctor(url, 'webhooks.ci = { room = "CI", prompt = "Look.", secret_file = "ci.secret" }')
    assert f"chmod 600 {secret}" in problems["warn secrets"]


async def test_a_missing_directory_passes_once_it_is_made(doctor, url, tmp_path):
    problems = await doctor(url, 'agent_id = "someone-else"', directory="later")
    assert "Create it" in problems["fail directory"]
    assert "Fix agent_id or the key" in problems["fail coder key"]
    (tmp_path / "later").mkdir()
    assert list(await doctor(url, directory="later")) == ["warn tools"]


@pytest.mark.parametrize(
    ("name", "content", "mistake"),
    [
        (".opencode/agents/finder.md", "---\ntools: hunter2, Read\n---\n", "tools: Expected object"),
        ("opencode.json", '{"key": "hunter2" oops', "InvalidSymbol at line 1"),
        ("opencode.json", '{"model": "{file:absent}"}', "bad file reference"),
    ],
)
async def test_an_invalid_project_config_is_named_and_not_quoted(doctor, url, tmp_path, name, content, mistake):
    file = tmp_path / "broken" / name
    file.parent.mkdir(parents=True)
    file.write_text(content)
    [(check, detail)] = (await doctor(url, directory="broken")).items()
    assert (check, str(file) in detail, mistake in detail) == ("fail opencode config", True, True)
    assert "hunter2" not in detail


async def test_an_unknown_major_version_is_named(doctor):
    answers = {"/global/health": response(200, b"<html>"), "/api/info": response(200, b'{"version": "3.0.1"}')}
    async with RawServer(answers) as newer:
        assert "is OpenCode 3.0.1" in (await doctor(newer.url))["fail opencode version"]


async def test_refusals(doctor, server, band, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BAND_OPENCODE_STATE_DIR", str(tmp_path / "file/state"))
    problems = await doctor(server.url, key="a-wrong-key")
    assert list(problems) == ["fail state", "fail coder key", "fail opencode password"]
    assert "wants a password" in problems["fail opencode password"]
    assert "Start `opencode serve`" in (await doctor(band.rest_url))["fail opencode"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (response(200, b"<html>"), "its answer is not OpenCode's"),
        (response(404, b"<html>"), "it answered 404"),
        (response(500), "it answered 500"),
        (response(503), "it answered 503"),
        (b"not HTTP\r\n\r\n", "no connection"),
        (b"", "no answer in 1 s"),
    ],
)
async def test_something_else_at_the_url_is_described(doctor, answer, cause, monkeypatch):
    monkeypatch.setattr("band_opencode.cli.doctor.server.HEALTH_TIMEOUT_S", 5 if answer else 1)
    async with RawServer({"/global/health": answer, "/api/info": answer}) as other:
        assert (await doctor(other.url))["fail opencode"].startswith(f"Not found at {other.url}: {cause}. Start")


async def test_a_server_with_no_password_is_a_risk(doctor, tmp_path):
    async with OpenCodeServer(tmp_path / "open", NO_MODEL, password="") as server:
        assert "any local user" in (await doctor(server.url, directory="absent"))["warn opencode password"]


async def test_acp_is_checked_on_a_private_server_that_then_ends(doctor, band, own_opencode, home, monkeypatch):
    before = set(psutil.Process().children())
    assert await doctor(band.rest_url, 'runtime = "acp"') == {}
    assert {"opencode version", "tools"} <= doctor.passed
    assert set(psutil.Process().children()) == before

    monkeypatch.setenv("PATH", str(home))
    assert "npm install" in (await doctor(band.rest_url, "", "--serve"))["fail opencode"]


async def test_each_mistake_in_the_config_is_a_line(cli):
    Path("c.toml").write_text("colour = 1\n[agents.a]\nruntime = 'x'\napi_key = 'a-band-key'\ndirectory = '.'")
    done = await cli("doctor", "--config", "c.toml")
    assert done.code == 1
    assert [line.split()[:3] for line in done.out.splitlines()[:2]] == [
        ["FAIL", "config:", "colour"],
        ["FAIL", "config:", "agents.a.runtime"],
    ]


def test_versions():
    statuses = [version_finding(version).status for version in ("1.9.20", "1.18.8", "1.19.30", "1.20.0", "")]
    assert statuses == ["fail", "ok", "ok", "warn", "fail"]


async def test_acp_fails_on_an_inline_config_that_run_refuses(doctor, band, monkeypatch):
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", "{} // a comment")
    problems = await doctor(band.rest_url, 'runtime = "acp"')
    assert "must be plain JSON" in problems["fail acp"]


def put_first_on_path(folder, name, script, monkeypatch):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


async def test_an_opencode_that_exits_is_reported_without_a_wait(doctor, band, tmp_path, monkeypatch):
    put_first_on_path(tmp_path, "opencode", "exit 1", monkeypatch)
    assert "exited as it started" in (await doctor(band.rest_url, "", "--serve"))["fail opencode"]


async def test_a_repository_that_opencode_took_for_a_plain_folder_needs_a_restart(doctor, url, tmp_path):
    assert "warn git" not in await doctor(url)
    git(tmp_path / "project", "init", "-q")
    assert "Restart it" in (await doctor(url))["warn git"]


@pytest.mark.opencode
async def test_confined_rooms_are_checked_in_their_sandboxes(doctor, band, coder, model, own_opencode, tmp_path):
    project = tmp_path / "project"
    git(project, "init", "-q")
    git(project, "commit", "-qm", "Start", "--allow-empty")
    first, second = (band.add_room(coder.owner, coder).id for _ in range(2))
    keys = f"""
        confine = true
        network = false
        approval_mode = "auto_accept"
        allowed_senders = ["@ana"]
        daily_budget_usd = 1
        check_command = "true"
        rooms.{first} = {{ isolation = "worktree", provider_id = "scripted", model_id = "smrt" }}
        rooms.{second} = {{ confine_read = ["absent"] }}
    """
    files, processes = set(project.rglob("*")), set(psutil.Process().children())
    problems = await doctor(band.rest_url, keys)
    assert list(problems) == ["fail coder model", "fail coder login", "fail confinement"]
    assert "`confine_read` does not exist" in problems["fail confinement"]
    assert {"confinement", "opencode version", "writing", "git", "ripgrep", "tools", "plugin"} <= doctor.passed
    assert {"model call", "base", "push", "check"} <= doctor.passed
    assert_one_bare_call(doctor, model, "basic")
    assert set(project.rglob("*")) - {project / ".git/opencode"} == files  # where OpenCode notes the project's id
    assert set(psutil.Process().children()) == processes


async def test_a_host_that_cannot_confine_is_given_the_cause_and_the_cure(doctor, band, tmp_path, monkeypatch):
    put_first_on_path(tmp_path, "bwrap", "echo 'bwrap: No permissions to create new namespace'; exit 1", monkeypatch)
    detail = (await doctor(band.rest_url, "confine = true"))["fail confinement"]
    assert "No permissions to create new namespace" in detail and "user namespaces" in detail
    assert "Or set `confine = false`" in detail

    shutil.rmtree(tmp_path / "project")
    assert "Create it" in (await doctor(band.rest_url, "confine = true"))["fail directory"]


async def test_no_network_without_confinement_is_a_risk(doctor, band):
    assert "no effect" in (await doctor(band.rest_url, "network = false"))["warn coder policy"]


@pytest.mark.opencode
async def test_opencode_2_is_checked_too_and_acp_is_refused_on_it(doctor, band, coder, home, model, monkeypatch):
    config = {"provider": {"scripted": {"models": {"busy": {}}}}}
    for name, value in opencode_environment(home, model.base_url, config, path_with_opencode_2()).items():
        monkeypatch.setenv(name, value)
    cloned_project(home.parent)
    Path("AGENTS.md").write_text(PROJECT_TEXT)
    Path("opencode.json").write_text(json.dumps(OWN_MODEL))
    answers = {"basic": Say("ok"), "smart": Fail(401, "No such key"), "busy": Fail(503, "Overloaded", retry_after=0)}
    model.fallback = lambda request: answers[request.model]
    keys = 'runtime = "acp"\nisolation = "worktree"\ncheck_command = "test -e notes.txt"\nprovider_id = "scripted"\n'
    keys += 'model_id = "basic"\n'
    for name in ("smart", "busy", "own"):
        keys += f'rooms.{band.add_room(coder.owner, coder).id}.model_id = "{name}"\n'
    problems = await doctor(band.rest_url, keys)
    assert set(problems) == {"fail acp", "fail model call", "warn model call"}
    assert "run --serve" in problems["fail acp"]
    assert "refuses the login for scripted/smart" in problems["fail model call"]
    assert "Overloaded" in problems["warn model call"] and "scripted/own was not called" in problems["warn model call"]
    assert {"opencode version", "directory", "tools", "plugin", "model call", "base", "push", "check"} <= doctor.passed
    assert {(len(request.messages), len(request.tools)) for request in model.requests} == {(1, 0)}

    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"permission": {"bash": "never"}}')
    assert "_CONTENT` has an" in (await doctor(band.rest_url, 'runtime = "acp"'))["fail opencode config"]
