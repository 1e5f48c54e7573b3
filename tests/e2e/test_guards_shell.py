"""Our plugin in the real OpenCode, and files that hold secrets."""

import json

import pytest

from band_opencode.standins.model import Call, Say
from tests.support.guards import conversation, files, first_words, report, requests_in, task
from tests.support.world import bash, git

UNSEEN = (
    "> f",
    "cd . > f",
    "export A=$(<notes)",
    "{ echo a; } > f",
    "declare -x A=1 > f",
    "echo a; > f",
    "echo a\n\\\n> f",
    'echo "$(> f)"',
    "echo `> f`",
    "(( 1 )) > f",
    "[[ a ]] > f",
    "pwd && pwd > f",
    "> f; if",
)
ALLOWED = (
    "echo a",
    "cd . && echo \"$HOME\" 'b > c' 2>&1 | cat",
    "echo \"$(cat <<'E'\n(a) > b\nE\n)\"",
    "echo a > made",
)
OWN_PLUGIN = 'export const Own = async () => ({"shell.env": async (_, {env}) => { env.%s = "loaded" }})'


def everything_shown(world):
    return "\n".join(f"{row.text} {row.metadata}" for row in world.chat.room.rows if row.sender is world.agent)


async def history(world):
    await world.daemon.stop()
    return "\n".join([*world.daemon.lines, *(str(p.read_bytes()) for p in world.daemon.state_dir.glob("*.sqlite3*"))])


def configure_rules(world, **more):
    rules = {"echo *": "allow", "cat *": "allow", "pwd": "allow", "true *": "allow", "mkdir *": "deny"}
    world.configure_project({"permission": {"bash": rules}, **more})


@pytest.mark.both_runtimes
async def test_an_opencode_that_the_bridge_starts_has_our_plugin_beside_the_operators(world, runtime):
    for name in ("OF_FILE", "OF_VARIABLE"):
        (world.folder / f"{name}.js").write_text(OWN_PLUGIN % name)
    configure_rules(world, plugin=[(world.folder / "OF_FILE.js").as_uri()])
    world.runtime = "acp"  # no shared server: the bridge starts OpenCode either way
    await world.prepare(
        opencode_config={"plugin": [(world.folder / "OF_VARIABLE.js").as_uri()]}, approval_mode="auto_decline"
    )
    world.daemon.environment["OPENCODE_PURE"] = "1"
    await world.start_again(*(["--serve"] if runtime == "serve" else []))

    variables = 'echo "[$OPENCODE_SERVER_PASSWORD] $OF_FILE $OF_VARIABLE"'
    reply = await world.chat.ask("work", bash("> f"), bash(variables), report)
    assert (reply.count("rejected permission"), "[] loaded loaded" in reply, files(world)) == (1, True, [])
    assert ["BAND_OPENCODE=" in text for text in (everything_shown(world), await history(world))] == [False] * 2


async def test_no_shell_line_runs_unasked(world):
    configure_rules(world)
    declining = world.add_chat()
    world.config["agents"]["coder"]["rooms"] = {declining.id: {"approval_mode": "auto_decline"}}
    chat = await world.start(allowed_commands=["ls *"])

    reply = await declining.ask("work", *map(bash, UNSEEN), task(world, bash("> f"), Say("No.")), report)
    assert reply.count("rejected permission") == len(UNSEEN)
    reply = await declining.ask("work", *map(bash, (*ALLOWED, "ls -a")), report)
    assert "rejected permission" not in reply
    assert files(world) == ["made"]

    row = chat.say("work", bash("> f"), bash("{ mkdir d; } > g"), bash("\\touch a"), bash("\\touch b"), Say("Done."))
    assert "```sh\n> f\n```" in await first_words(chat, row)
    await chat.command("always 1")
    assert "`always 2` (allows `\\touch *` in" in (await chat.hears("**Request 2")).text
    await chat.command("always 2")
    await chat.ended(row)
    assert (files(world), len(requests_in(chat))) == (["a", "b", "f", "made"], 2)
    assert "command: > f" in [entry["what"] for entry in world.daemon.logged("audit")]
    seen = [everything_shown(world), conversation(world.requests(row)[-1]), await history(world)]
    assert ["BAND_OPENCODE=" in text for text in seen] == [False] * 3


async def test_what_is_in_a_secret_file_is_not_posted(world):
    top, nested = world.project / ".env", world.project / "web/.env.local"
    nested.parent.mkdir()
    top.write_text("DB_PASSWORD=CANARY-top-1\nPIN=CANARY\n")
    nested.write_text("API_TOKEN=CANARY-nested-2\nPIN=CANARY\n")
    world.make_repository()
    world.configure_project({"permission": {"bash": "allow", "read": "allow", "task": {"general": "allow"}}})
    chat = await world.start(narration="verbose")

    row = chat.say(
        "work",
        bash("head -1 .e*"),
        task(world, bash("cat web/.env.local"), lambda request: Say(request.tool_results[-1].split()[0])),
        bash("cat .env"),
        bash("grep -r PIN . --exclude-dir=.git"),
        Call("read", {"filePath": str(nested)}),
        Call("grep", {"pattern": "PIN"}),
        Call("edit", {"filePath": str(top), "oldString": "PIN=CANARY", "newString": "PIN=CANARY2"}),
        Call("write", {"filePath": str(nested), "content": "API_TOKEN=CANARY-new-3\n"}),
        bash("git diff"),
        bash("cat notes.txt"),
        Say("They are CANARY-top-1, CANARY-nested-2 and CANARY-new-3."),
    )
    assert "-PIN=[hidden]\n+PIN=[hidden]" in (await chat.hears("**Request 1")).text
    await chat.command("approve 1")
    await chat.hears("**Request 2")
    await chat.command("approve 2")
    await chat.ended(row)
    await chat.hears("They are [secret], [secret] and [secret].")
    assert "+API_TOKEN=[hidden]" in await chat.command("/diff")
    assert "`web/.env.local` +1 -2" in await chat.command("/diff branch")
    assert "CANARY-new-3" in git(world.project, "diff")
    assert "one\n" in [event["output"] for event in chat.tool_events("tool_result")]
    assert "CANARY" in json.dumps(world.requests(row)[-1].tool_results)
    assert ["CANARY" in text for text in (everything_shown(world), await history(world))] == [False, False]
