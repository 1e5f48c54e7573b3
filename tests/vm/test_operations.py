"""docs/operations.md on a real host. Each test goes on from where the one before it left off."""

import json
import re
import shlex

import pytest

from band_opencode.standins.model import Call, Gate, Say
from tests.support.world import bash
from tests.vm.image import OPERATOR, ROOT

pytestmark = pytest.mark.opencode

MANUAL = "".join((ROOT / "docs" / page).read_text() for page in ("operations.md", "monitoring.md"))
CONFIG = f"/home/{OPERATOR}/.config/band-opencode/config.toml"
NEW_REPOSITORY = "git init -q -b main {0} && cd {0} && echo one > notes.txt && git add . && git commit -qm Start"
COMMIT = "echo {0} >> notes.txt && git commit -qam {0} && git log -1 --format=%s"


def commands_under(heading):
    """The lines of the first block of commands under a heading of the manual."""
    block = re.search(rf"^#+ {heading}\n.*?```sh\n(.*?)```", MANUAL, re.DOTALL | re.MULTILINE)[1]
    return [re.sub(r"\s+# .*", "", line) for line in block.splitlines()]


async def results(chat, *calls):
    """What the model gets back for these calls, in a turn that ends with a reply."""
    row = chat.say("Go.", *(bash(call) if isinstance(call, str) else call for call in calls), Say("Done."))
    await chat.settled(row)
    assert chat.texts(after=row)[-1:] == ["Done."]
    return [result.strip() for result in chat.world.requests(row)[-1].tool_results]


async def main_pid(host, systemctl="systemctl"):
    return int(await host.run(f"{systemctl} show --value --property MainPID band-opencode"))


async def assert_keys_are_out_of_reach(host, chat, credentials="/run/credentials", systemctl="systemctl"):
    copy = f"{credentials}/band-opencode.service/config.toml"
    places = f"{CONFIG} {copy} /proc/{await main_pid(host, systemctl)}/root{copy}"
    assert (await host.run(f"sudo grep -l {chat.agent.api_key} {places}")).split() == places.split()
    assert await results(chat, f"for f in {places}; do test -r $f && echo $f; done; echo tried") == ["tried"]


async def test_from_a_key_to_a_service(host):
    init, doctor, install = commands_under("From a key to a service")
    await host.run(
        "chmod 700 ~ && git config --global user.name Olive && git config --global user.email o@host.invalid"
    )
    await host.run(NEW_REPOSITORY.format("project"))
    await host.log_in_to_the_provider(OPERATOR)

    answers = [("(hidden): ", host.coder.agent.api_key), ("[coder]: ", ""), ("project]: ", "")]
    await host.run(f"cd project && BAND_REST_URL={host.band.rest_url} {init}", answers=answers)
    assert "0 failed, 0 to consider" in await host.run(doctor)
    assert "0 failed, 0 to consider" in await host.follow(await host.run(install))


async def test_a_reply_after_an_approval_and_then_diff_and_undo(host):
    chat = host.coder
    chat.say("Write it.", Call("write", {"filePath": "hello.txt", "content": "Hello\n"}), Say("Written."))
    await chat.hears("Request 1")
    chat.say("approve 1")
    await chat.hears("Written.")
    assert "+Hello" in await chat.command("/diff")
    await host.run("test -e project/hello.txt")
    await chat.command("/undo")
    await host.run("test ! -e project/hello.txt")


async def test_status_prints_a_command_that_works(host):
    command = (await host.run("band-opencode status", code=1)).partition("Run: ")[2]
    assert "olive/coder" in await host.run(command)
    (audit,) = commands_under("Logs")
    assert '"audit"' in await host.run(audit)


async def test_a_reload(host):
    systemctl_reload, reload = commands_under("Reloading")
    before = await main_pid(host)
    await host.run(f"echo 'approval_mode = \"nonsense\"' >> {CONFIG}")
    await host.run(systemctl_reload, code=1)
    assert "approval_mode" in await host.run(reload, code=1)

    await host.run(f"sed -i s/nonsense/auto_accept/ {CONFIG}")
    await host.run(systemctl_reload)
    assert await results(host.coder, "id -un") == ["opencode"]

    await host.run(f"echo 'daily_budget_usd = 5' >> {CONFIG}")
    assert "Updated agent coder" in await host.run(reload)
    assert await main_pid(host) == before


async def test_the_agent_and_the_operator_both_commit(host):
    in_a_new_folder = f"mkdir src && echo a > src/a && git add src && {COMMIT.format('two')}"
    committed, found = await results(host.coder, in_a_new_folder, Call("grep", {"pattern": "two"}))
    assert (committed, "notes.txt" in found) == ("two", True)
    assert await host.run(f"cd project && echo b >> src/a && touch src/b && {COMMIT.format('three')}") == "three\n"
    assert await results(host.coder, f"echo c >> src/b && {COMMIT.format('four')}") == ["four"]


async def test_the_servers_limits_are_in_force(host):
    filtered, namespace = await results(host.coder, "grep Seccomp: /proc/self/status", "unshare --user true")
    assert (filtered.split()[-1], "not permitted" in namespace) == ("2", True)
    await assert_keys_are_out_of_reach(host, host.coder)


async def test_send(host):
    text = shlex.quote(f"Report. {host.model.script(Say('All is well.'))}")
    command = (await host.run(f"band-opencode send --room Coder --wait {text}", code=1)).partition("Run: ")[2]
    assert await host.run(command) == "All is well.\n"


async def test_the_watchdog_replaces_a_bridge_that_stands_still(host):
    await host.run(f"sudo kill -STOP {(before := await main_pid(host))}")
    assert await host.coder.ask("Hello?", Say("Back.")) == "Back."
    assert await main_pid(host) != before


async def test_a_confined_agent_beside_the_first(host):
    await host.run(NEW_REPOSITORY.format("second"))
    keys = {"api_key": host.boxed.agent.api_key, "directory": f"/home/{OPERATOR}/second", "confine": True}
    keys |= {"approval_mode": "auto_accept", "isolation": "worktree", "network": False}
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    await host.run(f"cat >> {CONFIG}", stdin=f"[agents.boxed]\n{table}")
    (install,) = commands_under("Confined rooms")
    assert "OK    confinement" in await host.follow(await host.run(install))

    calls = ("id -un", COMMIT.format("boxed"), f"test -e /home/{OPERATOR}/project || echo hidden")
    assert await results(host.boxed, *calls) == ["opencode-confined", "boxed", "hidden"]
    assert await host.run("git -C second log -1 --all --format=%s") == "boxed\n"
    for chat in (host.boxed, host.coder):
        await assert_keys_are_out_of_reach(host, chat)
    assert len(set(host.coder.session_ids())) == 1  # the state has moved to the new account


async def test_a_power_cut_in_mid_turn_repeats_nothing(host):
    gate, chats = Gate(), (host.coder, host.boxed)
    rows = [chat.say("Work.", bash("echo step"), gate, Say("Finished.")) for chat in chats]
    await host.until(lambda: gate.reached == len(chats))
    await host.guest.cut_power()
    gate.open()
    await host.guest.boot()

    for chat, row in zip(chats, rows, strict=True):
        await chat.settled(row)
        assert [request.position for request in host.requests(row)].count(0) == 1
        assert chat.texts(after=row).count("Finished.") == 1
        assert await chat.ask("And now?", Say("Still here.")) == "Still here."


async def test_user_units_run_a_confined_room_and_reload(host):
    await host.run("sudo systemctl disable --now opencode-serve band-opencode")
    await host.run(f"sed -i '/^\\[agents.coder]/,/^daily_budget_usd/d; /^isolation/d' {CONFIG}")
    (install,) = commands_under("Without root")
    await host.follow(await host.run(install))

    assert await results(host.boxed, "id -un", COMMIT.format("mine")) == [OPERATOR, "mine"]
    credentials = f"/run/user/{int(await host.run('id -u'))}/credentials"
    await assert_keys_are_out_of_reach(host, host.boxed, credentials, "systemctl --user")
    await host.run(f"echo 'daily_budget_usd = 7' >> {CONFIG} && systemctl --user reload band-opencode")
    assert "of $7.00" in await host.run("band-opencode status")
