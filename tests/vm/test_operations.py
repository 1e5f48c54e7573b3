"""docs/operations.md on a real host. Each test goes on from where the one before it left off."""

import json
import re
import shlex
import time

import pytest

from band_opencode.standins.model import Call, Gate, Say
from tests.support.forges.rooms import script
from tests.support.world import bash
from tests.vm.image import OPERATOR, ROOT

pytestmark = pytest.mark.opencode

MANUAL = "".join((ROOT / "docs" / page).read_text() for page in ("operations.md", "monitoring.md"))
CONFIG = f"/home/{OPERATOR}/.config/band-opencode/config.toml"
TOKEN_FILE = CONFIG.replace("config.toml", "forge.token")
REMOTE = "/srv/git/team/project.git"  # it ends in the name that the forge knows
NEW_REPOSITORY = "git init -q -b main {0} && cd {0} && echo one > notes.txt && git add . && git commit -qm Start"
NIGHTLY = "Bring the notes up to date."
CHECK = f"test -s notes.txt && test ! -e /home/{OPERATOR}/project"  # it passes only in the sandbox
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


async def try_to_read(host, secret, original, credential, for_user=False):
    """A shell line that names each copy of a secret that it can read, and then says `tried`."""
    runtime = f"/run/user/{int(await host.run('id -u'))}" if for_user else "/run"
    copy = f"{runtime}/credentials/band-opencode.service/{credential}"
    bridge = await main_pid(host, "systemctl --user" if for_user else "systemctl")
    places = f"{original} {copy} /proc/{bridge}/root{copy}"
    assert (await host.run(f"sudo grep -l {secret} {places}")).split() == places.split()
    return f"for f in {places}; do test -r $f && echo $f; done; echo tried"


async def try_to_read_the_key(host, chat, for_user=False):
    return await try_to_read(host, chat.agent.api_key, CONFIG, "config.toml", for_user)


async def add_table(host, name, **keys):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    await host.run(f"cat >> {CONFIG}", stdin=f"[{name}]\n{lines}")


async def add_the_confined_agent(host, **keys):
    """It is `auto_accept` that confines it."""
    keys |= {"api_key": host.boxed.agent.api_key, "directory": f"/home/{OPERATOR}/second"}
    await add_table(host, "agents.boxed", approval_mode="auto_accept", network=False, **keys)


def has_passed(doctor_output):
    return re.search(r"^0 failed", doctor_output, re.MULTILINE)


async def test_from_a_key_to_a_service(host):
    init, doctor, install = commands_under("From a key to a service")
    await host.run(
        "chmod 700 ~ && git config --global user.name Olive && git config --global user.email o@host.invalid"
    )
    await host.run(NEW_REPOSITORY.format("project"))
    await host.log_in_to_the_provider(OPERATOR)

    answers = [("(hidden): ", host.coder.agent.api_key), ("[coder]: ", ""), ("project]: ", "")]
    await host.run(f"cd project && BAND_REST_URL={host.band.rest_url} {init}", answers=answers)
    assert has_passed(await host.run(doctor))

    assert "sudo useradd" in await host.run(install)  # with no terminal, it only prints
    await host.run("id opencode", code=1)
    left = await host.run(install, answers=[("[y/N] ", "y")])
    assert (await host.run("systemctl is-active opencode-serve band-opencode", code=3)).split() == ["inactive"] * 2
    assert "0 credentials" in await host.run(re.search(r"sudo .* auth(?= login)", left)[0] + " list")
    assert has_passed(await host.log_in_and_start(left))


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
    (reload,) = commands_under("Reloading")
    systemctl_reload = "sudo systemctl reload band-opencode"
    before = await main_pid(host)
    await host.run(f"echo 'approval_mode = \"nonsense\"' >> {CONFIG}")
    await host.run(systemctl_reload, code=1)
    assert "approval_mode" in await host.run(reload, code=1)

    await host.run(f"sed -i s/nonsense/auto_accept/ {CONFIG} && echo 'confine = false' >> {CONFIG}")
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
    calls = ("grep Seccomp: /proc/self/status", "unshare --user true", await try_to_read_the_key(host, host.coder))
    filtered, namespace, keys = await results(host.coder, *calls)
    assert (filtered.split()[-1], "not permitted" in namespace, keys) == ("2", True, "tried")


async def test_send(host):
    text = shlex.quote(f"Report. {host.model.script(Say('All is well.'))}")
    command = (await host.run(f"band-opencode send --room Coder --wait {text}", code=1)).partition("Run: ")[2]
    assert await host.run(command) == "All is well.\n"


async def test_the_watchdog_replaces_a_bridge_that_stands_still(host):
    await host.run(f"sudo kill -STOP {(before := await main_pid(host))}")
    assert await host.coder.ask("Hello?", Say("Back.")) == "Back."
    assert await main_pid(host) != before


async def test_a_confined_agent_beside_the_first(host):
    await host.run(f"{NEW_REPOSITORY.format('second')} && sudo install -d -o {OPERATOR} {REMOTE}")
    await host.run(f"cd second && git init -q --bare -b main {REMOTE} && git remote add origin {REMOTE}")
    await host.run(f"git -C second push -qu origin main && umask 077 && cat > {TOKEN_FILE}", stdin=host.forge.token)
    await add_the_confined_agent(host, isolation="worktree", check_command=CHECK)
    await add_table(host, "agents.boxed.forge", token_file="forge.token", kind="github", url=host.forge.url)
    far_from_now = f"0 {(time.gmtime().tm_hour + 12) % 24} * * *"
    nightly = {"room": "Boxed", "cron": far_from_now, "prompt": NIGHTLY, "fresh": True, "ship": True}
    await add_table(host, "agents.boxed.schedules.nightly", **nightly)

    (install,) = commands_under("Confined rooms")
    left = await host.run(install)
    await host.run(f"sudo chown -R opencode-confined: {REMOTE}")  # in place of an SSH key
    checks = await host.log_in_and_start(left)
    assert has_passed(checks)
    assert "OK    confinement" in checks

    assert await results(host.coder, await try_to_read_the_key(host, host.coder)) == ["tried"]
    assert len(set(host.coder.session_ids())) == 1  # the state has moved to the new account


async def test_a_confined_nightly_job_ships(host):
    chat, forge = host.boxed, host.forge
    lines = {
        "id -un": "opencode-confined",
        f"test -e /home/{OPERATOR}/project || echo hidden": "hidden",
        await try_to_read_the_key(host, chat): "tried",
        await try_to_read(host, forge.token, TOKEN_FILE, "boxed.forge-token"): "tried",
        f"env | grep -c {forge.token[:12]}": "0",
        "echo nightly >> notes.txt && tail -n 1 notes.txt": "nightly",
    }
    as_one_call = bash("; ".join([*lines, "git branch --show-current"]))  # each confined call takes many seconds here
    script(host, as_one_call, gate := Gate(Say("Updated.")))
    await chat.command("/schedules run nightly")
    await host.until(lambda: gate.reached)
    host.model.fallback = Say("ok")
    *seen, branch = host.model.requests[-1].tool_results[-1].split()
    assert seen == list(lines.values())
    forge.push(branch, {"notes.txt": "nightly\n"})  # it cannot see the guest's remote, and refuses an unknown branch
    gate.open()

    await chat.hears("Its pull request is")
    assert [pull.branch for pull in await forge.pull_requests()] == [branch]
    assert await host.run(f"sudo -u opencode-confined git -C {REMOTE} show {branch}:notes.txt") == "one\nnightly\n"
    assert await host.run("cat second/notes.txt") == "one\n"
    report = await host.run((await host.run("band-opencode report --agent boxed", code=1)).partition("Run: ")[2])
    assert re.search(rf"^pushed .* boxed in Boxed .*^  check +passed\n  branch +{branch}", report, re.M | re.DOTALL)


async def test_a_power_cut_in_mid_turn_repeats_nothing(host):
    """OpenCode does not wait for the disk. The first turn's record is flushed; the second's may be lost."""
    gate, chats = Gate(), (host.coder, host.boxed)
    steps = (bash("echo step"), gate, Say("Finished."))
    flushed = host.coder.say("Work.", *steps)
    await host.until(lambda: gate.reached == 1)
    await host.run("sync")
    at_risk = host.boxed.say("Work.", *steps)
    await host.until(lambda: gate.reached == 2)
    await host.guest.cut_power()
    gate.open()
    await host.guest.boot()

    for chat, row in zip(chats, (flushed, at_risk), strict=True):
        await chat.settled(row)
        assert [request.position for request in host.requests(row)].count(0) == 1
        assert await chat.ask("And now?", Say("Still here.")) == "Still here."
    assert host.coder.texts(after=flushed).count("Finished.") == 1
    lost = [text for text in host.boxed.texts("error", after=at_risk) if "lost its record of this turn" in text]
    assert host.boxed.texts(after=at_risk).count("Finished.") + len(lost) == 1


async def test_user_units_run_a_confined_room_and_reload(host):
    await host.run("sudo systemctl disable --now opencode-serve band-opencode")
    await host.run(f"sed -i '/^\\[agents.coder/,$d' {CONFIG}")
    await add_the_confined_agent(host)
    (install,) = commands_under("Without root")
    assert "It is started." in await host.run(install, answers=[("[y/N] ", "y")])
    await host.run(f"test -e /var/lib/systemd/linger/{OPERATOR}")

    lines = ("id -un", COMMIT.format("mine"), await try_to_read_the_key(host, host.boxed, for_user=True))
    assert await results(host.boxed, "; ".join(lines)) == [f"{OPERATOR}\nmine\ntried"]
    await host.run(f"echo 'daily_budget_usd = 7' >> {CONFIG} && systemctl --user reload band-opencode")
    assert "of $7.00" in await host.run("band-opencode status")
