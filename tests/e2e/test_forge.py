"""A pull request's whole life on the real Gitea, with the real OpenCode in a sandbox. `tests/bridge` has the rest."""

import asyncio
import json
from pathlib import Path

import psutil
import pytest

from band_opencode.cli import main
from band_opencode.standins.model import Call, Say
from tests.support.forges.rooms import connect, pushed_after, script
from tests.support.forges.site import AGENT, OUTSIDER, WRITER, eventually
from tests.support.world import bash, git


@pytest.mark.timeout(400)
async def test_from_a_labelled_issue_to_the_merge(world, gitea_site, capsys):
    site, world.patience_s = gitea_site, 120
    keys = connect(world, site)
    await world.prepare(**keys, confine=True, own_opencode=True, check_command="test -e fix.txt")
    world.daemon.environment["GITEA_TOKEN"] = site.token
    await world.start_again()
    chat, config = world.chat, ("--config", str(world.daemon.config_path))

    describe = Call("band_describe_change", {"title": "Add the fix", "summary": "It was missing."})
    look = bash(f"echo one > fix.txt; echo mine > notes.txt; env; cat {keys['forge']['token_file']}")
    script(world, look, describe, Say("Added."))
    await site.label(issue := await site.open_issue(OUTSIDER, "A fix is missing", "Please add fix.txt."))
    await chat.hears("Its pull request is")
    (pull,) = await site.pull_requests()
    assert (pull.title, pull.base) == ("Add the fix", "main")
    for words in ("It was missing.", "`test -e fix.txt` passed", f"Requested by {WRITER}", f"Closes #{issue}"):
        assert words in pull.body
    for child in psutil.Process(world.daemon.pid).children(recursive=True):
        assert site.token not in str(child.environ())

    script(world, bash("echo two > fix.txt"), Say("Mended the test."))
    await site.set_check(commit := site.tip(pull.branch), "test", "failed", "expected two")
    commit = await pushed_after(site, pull.branch, commit)

    await world.restart(kill=True)
    script(world, bash("echo three > fix.txt"), Say("Now it is three."))
    await site.comment(pull.number, OUTSIDER, f"@{AGENT} a stranger's words")
    await site.review(pull.number, WRITER, "Nearly.", [("fix.txt", 1, "Make it three.")])
    _, (author, answer) = await eventually(lambda: site.comments(pull.number), lambda found: len(found) == 2)
    commit = site.tip(pull.branch)
    assert (author, answer.split("\n\n")[:2]) == (AGENT, ["Now it is three.", f"Pushed {commit}."])

    script(world, bash("echo both > notes.txt"), Say("Resolved."))
    site.push("main", {"notes.txt": "theirs\n"})
    await site.set_check(await pushed_after(site, pull.branch, commit), "test", "passed")
    await chat.hears("CI is green")
    folder = Path(git(world.project, "worktree", "list", "--porcelain").split("worktree ")[2].splitlines()[0])
    await site.merge(pull.number)
    await chat.hears("is merged")
    await world.until(lambda: not folder.exists())

    assert len(await site.pull_requests()) == len(set(chat.session_ids())) == 1
    sent = json.dumps([request.body for request in world.model.requests])
    for words in ("Please add fix.txt.", "expected two", "Make it three.", "conflicts in `notes.txt`"):
        assert words in sent
    assert "a stranger's words" not in sent
    assert site.token not in sent + "".join(world.daemon.lines)
    assert "(merged)" in await chat.command("/tasks")
    capsys.readouterr()
    assert await asyncio.to_thread(main, ["report", *config]) == 0
    assert capsys.readouterr().out.count("(pull request: merged)") == 4
