"""Checked shipping from a confined room, on the real OpenCode. `tests/bridge` has the rest of the cases."""

import asyncio
import subprocess

from band_opencode.standins.model import Say
from tests.support.remote import ISOLATED, Remote, hook, run
from tests.support.world import bash, git


def sign_with_a_new_key(project, key):
    """Gives the setting with which git verifies its signatures."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (signers := key.with_name("signers")).write_text(f"* {key.with_suffix('.pub').read_text()}")
    settings = {"commit.gpgsign": "true", "gpg.format": "ssh", "user.signingkey": key}
    for setting in (settings | {"user.name": "Op", "user.email": "op@example.invalid"}).items():
        git(project, "config", *setting)
    return f"gpg.ssh.allowedSignersFile={signers}"


async def test_confined_work_is_hooked_merged_checked_and_signed(world):
    remote, home = Remote(world), world.folder / "home"
    home.mkdir()
    remote.push({".opencode/notes.md": ""})  # with no .gitignore, which OpenCode needs there
    git(world.project, "pull", "-q")
    world.patience_s = 120  # each step of git makes a sandbox
    (secret := home / "secret").write_text("dummy-secret\n")
    signers = await asyncio.to_thread(sign_with_a_new_key, world.project, key := home / "key")
    global_hook = hook(home, "commit-msg", 'printf "\\nHooked: yes\\n" >> "$1"')
    (home / ".gitconfig").write_text("[core]\nhooksPath = ~/hooks\n")
    check = f"cat {secret} {key} result; grep -q green result"
    chat = await world.start(**ISOLATED, confine=True, own_opencode=True, check_command=check)

    commit = "echo mine > notes.txt; echo red > result; git add .; git commit -qm One; git log -1 --format=%B"
    assert await run(chat, commit) == "One\n\nHooked: yes"
    assert "Read-only" in await run(chat, f"touch {global_hook}")
    remote.push({"notes.txt": "theirs\n"})
    steps = iter([bash("echo both > notes.txt"), Say("Resolved."), bash("echo green > result"), Say("Mended.")])
    world.model.fallback = lambda request: next(steps)
    row = chat.say("/ship Two")
    assert await chat.settled(row) == "processed"
    said = "\n".join(chat.texts("thought", after=row) + chat.texts(after=row))
    for words in ("conflicts in `notes.txt`", f"{secret}: No such file", f"{key}: No such file", "The check passed."):
        assert words in said
    (merged,) = remote.branches
    assert git(remote.bare, "show", f"{merged}:notes.txt", f"{merged}:result") == "both\ngreen\n"
    marks = "--format=%G? %(trailers:key=Hooked,separator=)"
    assert git(remote.bare, "-c", signers, "log", marks, f"main..{merged}").splitlines() == ["G Hooked: yes"] * 3

    git(remote.colleague, "fetch", "-q", "origin", merged)
    git(remote.colleague, "merge", "--squash", "FETCH_HEAD")
    remote.push({})
    await run(chat, "touch later")
    assert "Pushed" in await chat.command("/ship Later")
    assert remote.branches == [merged, later := f"{merged}.part2"]
    assert git(remote.bare, "-c", signers, "log", "--format=%G? %s", f"main..{later}") == "G Later\n"
