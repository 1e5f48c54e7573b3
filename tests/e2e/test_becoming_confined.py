"""A room that becomes confined keeps its conversation, and its code goes to the same model or to none."""

import json
import re
import shutil
from pathlib import Path

import pytest

from band_opencode.standins.model import Call, Calls, Say
from tests.support.world import bash

pytestmark = pytest.mark.both_versions


def provider(name, url, *models, variable="GITHUB_TOKEN", price=1):
    """An entry in OpenCode's catalog."""
    facts = {"release_date": "2025-01-01", "tool_call": True, "limit": {"context": 200_000, "output": 8_000}}
    listed = {id: {"id": id, "name": id, "cost": {"input": price, "output": price}, **facts} for id in models}
    entry = {"id": name, "name": name, "env": [variable], "npm": "@ai-sdk/openai-compatible", "api": url}
    return {name: entry | {"models": listed}}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def test_its_sessions_worktree_and_queue_come_along(world):
    world.make_repository()
    chat = await world.start(own_opencode=True, approval_mode="auto_accept", isolation="worktree")
    await chat.ask("first", bash("echo kept > mine"), Say("Apples."))
    await chat.command("/new")
    await chat.ask("second", Say("Pears."))
    first, second = chat.session_ids()
    await world.daemon.stop()

    world.config["defaults"] |= {"confine_read": [Path(shutil.which("rg")).parent]}
    del world.config["defaults"]["confine"]
    waiting = chat.say("third", bash("cat mine; echo $XDG_DATA_HOME"), Say("Plums."))
    await world.start_again()
    assert await chat.ended(waiting) == "replied"
    request = world.requests(waiting)[-1]
    assert (request.tool_results[-1].split(), "Apples." in str(request.messages)) == (["kept"], False)
    assert any(m["role"] == "assistant" and "Pears." in str(m) for m in request.messages)

    await world.opencode.stop()  # so this one comes from our own account's data
    await chat.command("/resume 1")
    await chat.ask("fourth", Say("Figs."))
    assert any(m["role"] == "tool" for m in world.model.requests[-1].messages)
    assert (chat.session_ids(), chat.texts("error")) == ([first, second, first], [])


async def test_it_uses_the_operators_model_and_login_or_says_why_not(world):
    chat, home, url = world.chat, world.folder / "own", world.model.base_url
    await world.prepare(confine=True, approval_mode="auto_accept")
    catalog = provider("forge", url, "cheap", "dear") | provider("renewed", url, "large")
    write(
        home / "models.json", json.dumps(catalog | provider("opencode", url, "big-pickle", variable="UNSET", price=0))
    )
    login = {"type": "oauth", "access": "dummy-access", "refresh": "dummy-refresh", "expires": 1}
    write(home / "data/opencode/auth.json", json.dumps({"renewed": login}))
    write(home / "state/opencode/model.json", json.dumps({"recent": [{"providerID": "forge", "modelID": "cheap"}]}))
    write(world.folder / "home/.aws/credentials", "[work]\naws_secret_access_key = dummy-aws\n")
    world.daemon.environment |= {  # the shared server has another account's
        "GITHUB_TOKEN": "dummy-github",
        "OPENCODE_CONFIG_CONTENT": "{}",
        "OPENCODE_MODELS_PATH": str(home / "models.json"),
        "XDG_DATA_HOME": str(home / "data"),
        "XDG_STATE_HOME": str(home / "state"),
    }
    await world.start_again()
    chat.say("hello")
    await chat.hears("OpenCode has no model `scripted/basic`", "error")

    await world.daemon.stop()
    world.config["defaults"]["runtime"] = "acp"  # it would have our own account's
    world.configure_project({"enabled_providers": ["opencode"]})
    await world.start_again()
    chat.say("hello")
    await chat.hears("`opencode/big-pickle`, a free public model", "error")
    assert world.model.requests == []

    world.configure_project({"model": "forge/cheap"} if world.is_on_version_2 else {})  # 2 ignores the last choice
    look = Calls(bash("env; cat ~/.aws/*"), Call("read", {"filePath": "/.band-opencode/home/.aws/credentials"}))
    said = await chat.ask("look", look, Say("dummy-github dummy-access dummy-refresh dummy-aws"))
    request = world.model.requests[-1]
    assert (request.model, "dummy-" in str(request.tool_results), said) == ("cheap", False, " ".join(["[secret]"] * 4))
    kept = b"".join(path.read_bytes() for path in world.daemon.state_dir.glob("confined/**/*") if path.is_file())
    assert set(re.findall(rb'"refresh": ?"([^"]*)"', kept)) == {b""}

    await chat.command("/model renewed/large")
    chat.say("hello")
    await chat.hears("could sign the operator out", "error")
    assert world.model.requests[-1] is request
