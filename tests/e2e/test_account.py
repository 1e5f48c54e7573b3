import asyncio
import json

from band_opencode.cli import main
from band_opencode.standins.model import Say
from tests.support.guards import audited, task, write
from tests.support.world import bash


async def test_what_a_quiet_room_did_unasked_is_in_the_report_and_the_log(world, capsys):
    world.make_repository()
    world.configure_project({"permission": {"bash": {"rm *": "deny"}}})
    chat, key = world.add_chat(title="Night shift"), world.agent.api_key
    await world.start(approval_mode="auto_accept", narration="quiet")
    delegate = task(world, bash("touch theirs.txt"), Say("Back."))
    steps = (bash(f"echo {key} >> notes.txt"), bash("rm notes.txt"), write(world, "new.txt"), delegate)
    assert await chat.ended(chat.say("tidy up", *steps, Say("Done."))) == "replied"

    await audited(world, what="command: touch theirs.txt", decision="ran", room_title="Night shift")
    flags = ["--config", str(world.daemon.config_path), "--room", "night SHIFT"]
    assert await asyncio.to_thread(main, ["report", "--json", *flags]) == 0
    out = capsys.readouterr().out
    (entry,) = json.loads(out)["entries"]
    assert (entry["agent"], entry["room_title"], entry["who"]) == ("coder", "Night shift", "olive")
    echo, theirs = entry["commands"]  # the denied one never ran
    assert (echo.endswith(">> notes.txt"), theirs) == (True, "touch theirs.txt")
    assert sorted(entry["files"]) == ["new.txt", "notes.txt", "theirs.txt"]
    ran = [line["what"] for line in world.daemon.logged("audit") if line["decision"] == "ran"]
    assert ran == [f"command: {echo}", f"command: {theirs}"]
    assert key not in out + "".join(world.daemon.lines)

    await world.daemon.stop()
    assert await asyncio.to_thread(main, ["report", *flags]) == 0
    assert "ran     touch theirs.txt" in capsys.readouterr().out
    assert (await world.api("GET", f"/session/{chat.session_ids()[0]}"))["title"].endswith("/ Night shift")
