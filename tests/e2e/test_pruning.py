import asyncio
from pathlib import Path

from band_opencode.cli import main
from band_opencode.standins.model import Say
from tests.support.world import bash, git


async def test_worktrees_are_listed_and_only_the_saved_ones_of_rooms_that_are_gone_are_pruned(world, capsys):
    async def worktrees(*words):
        code = await asyncio.to_thread(main, ["worktrees", *words, "--config", str(world.daemon.config_path)])
        return code, capsys.readouterr().out

    world.make_repository()
    chats = [world.add_chat(title=title) for title in ("Alive", "Clean", "Dirty")]
    await world.start(isolation="worktree", approval_mode="auto_accept")
    step = (bash("pwd"), lambda request: Say(request.tool_results[-1].strip()))
    alive, clean, dirty = [Path(await chat.ask("where?", *step)) for chat in chats]
    (dirty / "draft.txt").write_text("only here")
    assert await worktrees("prune") == (0, "No room that is gone has a worktree.\n")

    await world.daemon.stop()
    for chat in chats[1:]:
        world.band.delete_room(chat.room)  # of which no push tells the daemon
    code, listed = await worktrees()
    assert (code, [str(path) in listed for path in (alive, clean, dirty)]) == (0, [True] * 3)
    assert (await worktrees("prune"))[0] == 3

    await world.start_again()
    code, said = await worktrees("prune")
    assert (code, f"({clean})." in said, f"({dirty}): it has 1 uncommitted file." in said) == (0, True, True)
    assert [path.exists() for path in (alive, clean, dirty)] == [True, False, True]
    assert len(git(world.project, "worktree", "list").splitlines()) == 3
    rows = {line.split()[1]: line for line in (await worktrees())[1].splitlines()[1:]}
    assert (sorted(rows), "current" in rows["Alive"], "room gone" in rows["Dirty"]) == (["Alive", "Dirty"], True, True)
