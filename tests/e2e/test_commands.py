import re

import psutil
import pytest

from band_opencode.standins.model import Call, Gate, Say
from tests.support.guards import conversation, files, task, write
from tests.support.world import bash, git


def is_alive(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.both_runtimes
async def test_stop_ends_the_turn_and_its_subagent_and_the_next_prompt_runs(world):
    chat = await world.start(approval_mode="auto_accept")
    job = world.model.script(bash("echo $$ > starting; mv starting pid; exec sleep 600"), Say("Never."))
    subagent = Call("task", {"description": "d", "subagent_type": "general", "prompt": job})
    running = chat.say("delegate", subagent, Say("Never."), by=world.guest)
    await world.until((world.project / "pid").exists)
    waiting = chat.say("next", Say("Next."))

    assert "whoever started the turn" in await chat.command("/stop", by=world.peer)
    assert is_alive(world.project / "pid")
    assert await chat.command("/cancel", by=world.guest) == "Stopped. On to the queue: 1 waiting."
    assert (await chat.settled(running), await chat.settled(waiting)) == ("processed", "processed")
    assert (await chat.ended(running), chat.texts()[-1], chat.texts("error")) == ("cancelled", "Next.", [])
    await world.until(lambda: not is_alive(world.project / "pid"))
    assert await chat.command("/abort") == "Nothing is running."


@pytest.mark.parametrize("runtime", ["acp"])  # where another session takes another process
async def test_new_starts_afresh_and_resume_goes_back(world):
    chat = await world.start()
    await chat.ask("the word is aardvark", Say("Noted."))
    gate = Gate()
    running = chat.say("hang", gate)
    await world.until(lambda: gate.reached)
    assert "I stopped the running turn." in await chat.command("/new")
    assert await chat.ended(running) == "cancelled"
    await chat.ask("the word is zebra", Say("Noted."))
    assert "aardvark" not in conversation(world.model.requests[-1])

    first, second = chat.session_ids()
    current, earlier = (await chat.command("/sessions", by=world.guest)).split("Earlier")
    assert second in current
    assert '1. "the word is aardvark' in earlier
    assert first in await chat.command("/resume 1")
    assert await chat.ask("which word?", Say("That one.")) == "That one."
    recalled = conversation(world.model.requests[-1])
    assert ("aardvark" in recalled, "zebra" in recalled) == (True, False)
    assert second in (await chat.command("/sessions")).split("Earlier")[1]


@pytest.mark.both_runtimes
@pytest.mark.both_versions
async def test_diff_undo_and_redo(world):
    notes, added, long = (world.project / f"{name}.txt" for name in ("notes", "added", "long"))
    long.write_text("".join(f"line {number}\n" for number in range(1, 2001)))
    world.make_repository()
    chat = await world.start(approval_mode="auto_accept")
    assert await chat.command("/undo") == "There is no turn to undo."
    script = "echo two >> notes.txt; echo new > added.txt; sed -i 's/^line 1000$/changed/' long.txt"
    await chat.ask("change things", bash(script), Say("Changed."))

    shown = await chat.command("/diff", by=world.guest)
    assert shown.startswith("The last turn changed:\n- `added.txt` +1 -0\n- `long.txt` +1 -1\n- `notes.txt` +1 -0\n")
    assert "@@ -997,7 +997,7 @@\n line 997\n line 998\n line 999\n-line 1000\n+changed\n" in shown
    assert "line 996" not in shown
    assert "Only an approver (@olive)" in await chat.command("/undo", by=world.guest)
    long.write_text(long.read_text() + "added later\n")
    assert "`added.txt`" in await chat.command("/undo")
    assert git(world.project, "diff", "--numstat") == "1\t0\tlong.txt\n"
    assert "now undone" in await chat.command("/diff")
    long.write_text(long.read_text() + "and after the undo\n")
    assert await chat.command("/redo") == "Restored the last turn."
    assert (notes.read_text(), added.read_text()) == ("one\ntwo\n", "new\n")
    assert git(world.project, "diff", "--numstat", "long.txt") == "3\t1\tlong.txt\n"

    await chat.command("/undo")
    assert await chat.ask("something else", Say("Fine.")) == "Fine."
    assert "Changed." not in conversation(world.model.requests[-1])
    assert await chat.command("/redo") == "There is nothing to redo."
    assert (notes.read_text(), added.exists()) == ("one\n", False)

    gate = Gate(write(world, "mine"))
    row = chat.say("work", gate, task(world, write(world, "delegated"), Say("Back.")), Say("Done."))
    await world.until(lambda: gate.reached)
    (world.project / "by-a-person").write_text("meanwhile\n")
    gate.open()
    await chat.settled(row)
    answer = await chat.command("/undo")
    # OpenCode 2 takes a step's first snapshot while it calls the model, so that may have the file already.
    assert "I left `by-a-person`" in answer or world.is_on_version_2
    assert files(world) == [".git", "by-a-person", "long.txt", "notes.txt"]
    git(world.project, *re.search("`git (checkout .*) FILE`", answer)[1].split(), "mine")
    assert (world.project / "mine").read_text() == "text\n"

    chat.say("go wrong", bash("touch mistake; sleep 600"))
    await world.until((world.project / "mistake").exists)
    chat.say("/stop")
    assert (await chat.ask("/undo")).startswith("Undid the last turn, and reverted:\n- `mistake` (no patch)")
    assert not (world.project / "mistake").exists()


async def test_undo_refuses_to_delete_what_a_turn_pulled_and_reverts_what_one_committed(world):
    world.make_repository()
    theirs = world.folder / "theirs"
    git(world.project, "clone", "-q", ".", theirs)
    (theirs / "pulled.txt").write_text("theirs\n")
    git(theirs, "add", ".")
    git(theirs, "commit", "-qm", "Their work")
    chat = await world.start(approval_mode="auto_accept")
    await chat.ask("update", bash("git pull ../theirs"), Say("Pulled."))
    refusal = await chat.command("/undo")
    assert "I undid nothing" in refusal and "`pulled.txt`" in refusal
    assert await chat.command("/redo") == "There is nothing to redo."

    commit = "git add . && git -c user.name=A -c user.email=a@example.invalid commit -m Mine"
    await chat.ask("work", bash(f"git checkout -b work && echo mine > mine.txt && {commit}"), Say("Committed."))
    assert git(world.project, "log", "-1", "--format=%s") == "Mine\n"
    assert (await chat.command("/undo")).startswith("Undid the last turn, and reverted:\n- `mine.txt`")
    assert sorted(path.name for path in world.project.glob("*.txt")) == ["notes.txt", "pulled.txt"]
