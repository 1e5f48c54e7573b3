"""Taking a turn's changes back, with real git. The snapshots are made as OpenCode makes them."""

import os
import time
from functools import partial
from hashlib import sha1

import pytest

from band_opencode.core.jobs import Undo
from band_opencode.core.model.observations import ToolUse
from band_opencode.core.model.problems import Problem
from band_opencode.git import undo
from band_opencode.git.running import Git
from band_opencode.opencode import writes
from band_opencode.opencode.process import programs
from tests.support.world import git

LINES = "".join(f"{number}\n" for number in range(10))


class Turn:
    def __init__(self, home):
        self.folder, self.steps = home / "project", []
        self.folder.mkdir()
        git(self.folder, "init", "-q")
        self.write({"a": LINES, "b": LINES})
        self.snapshots = home / ".local/share/opencode/snapshot/id" / sha1(bytes(self.folder)).hexdigest()
        git(home, "init", "-q", "--bare", self.snapshots)
        self.git = Git(partial(programs.run, environment={"HOME": str(home), "PATH": os.defpath}), str(self.folder))

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).unlink() if text is None else (self.folder / name).write_text(text)

    def snapshot(self):
        git(self.folder, "--git-dir", self.snapshots, "--work-tree", ".", "add", "--all")
        return git(self.snapshots, "write-tree").strip()

    def step(self, own, unnamed=None, runs_a_command=False, is_cut_short=False):
        before, changed = self.snapshot(), own | (unnamed or {})
        self.write(changed)
        after = "" if is_cut_short else self.snapshot()
        paths = (frozenset(str(self.folder / name) for name in names) for names in (changed, own))
        self.steps.append(undo.Step(before, after, time.time(), *paths, runs_a_command))

    async def undo(self, scope=None):
        return await undo.undo(self.git, Undo(None, "msg_1", scope), self.steps, lambda argv: self.git.run(*argv))

    @property
    def files(self):
        return {path.name: path.read_text() for path in self.folder.iterdir() if path.is_file()}


@pytest.fixture
def turn(tmp_path):
    return Turn(tmp_path.resolve())


async def test_only_the_turns_changes_go_and_git_keeps_them(turn):
    odd = "-é $(x) *\n'"
    turn.step({"a": f"first\n{LINES}", odd: "\0binary"}, {"theirs": "made meanwhile"})
    turn.step({}, {"a": f"first\n{LINES}meanwhile\n"})
    turn.step({"a": f"second\n{LINES}meanwhile\n", "b": None})
    turn.write({"a": turn.files["a"].replace("5", "later")})
    before = turn.files
    undone = await turn.undo()
    assert turn.files == {"a": LINES.replace("5", "later") + "meanwhile\n", "b": LINES, "theirs": "made meanwhile"}
    assert ([change.path for change in undone.reverted], undone.left) == ([odd, "a", "b"], ["theirs"])
    assert git(turn.folder, "ls-files") == ""

    git(turn.folder, "gc", "-q", "--prune=now")
    assert git(turn.folder, "show", f"{undone.commit}:a") == before["a"]
    await undo.redo(turn.git, "msg_1")
    assert turn.files == before


async def test_each_is_safe_to_repeat(turn):
    turn.step({"a": "one", "new": "one"})
    turn.step({"a": "two"})
    assert await turn.undo() == await turn.undo()
    for _ in range(2):
        await undo.redo(turn.git, "msg_1")
        assert turn.files == {"a": "two", "b": LINES, "new": "one"}


@pytest.mark.parametrize("name", ["a", "new"])
async def test_a_later_edit_that_clashes_is_never_lost(turn, name):
    turn.step({"a": "ours", "b": "ours", "new": "ours"})
    turn.write({name: "later"})
    for scope in (None, "all"):
        with pytest.raises(Problem, match=f"someone else's edit to `{name}`"):
            await turn.undo(scope)
    assert turn.files["b"] == "ours"
    assert (await turn.undo("safe")).left == [name]
    assert turn.files == {"a": LINES, "b": LINES, name: "later"}

    turn.write({"b": "after the undo"})
    with pytest.raises(Problem, match="later edit to `b`"):
        await undo.redo(turn.git, "msg_1")
    assert turn.files == {"a": LINES, "b": "after the undo", name: "later"}


@pytest.mark.parametrize(("scope", "remaining"), [("safe", ["a", "b", "whose"]), ("all", ["a", "b"])])
async def test_what_changed_while_a_command_ran_needs_a_decision(turn, scope, remaining):
    turn.step({"named": "ours"}, {"whose": "?"}, runs_a_command=True)
    with pytest.raises(Problem, match=r"cannot tell .* changed `whose`\."):
        await turn.undo()
    await turn.undo(scope)
    assert sorted(turn.files) == remaining


async def test_a_file_that_is_newer_than_a_stopped_step_needs_a_decision(turn):
    turn.step({"a": "ours", "new": "ours"}, is_cut_short=True)
    os.utime(turn.folder / "a", (time.time() + 1,) * 2)
    with pytest.raises(Problem, match=r"changed `a`\."):
        await turn.undo()
    await turn.undo("safe")
    assert turn.files == {"a": "ours", "b": LINES}


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("echo x >a && cat b >> 'c d' | tee -a e < f", {"a", "c d", "e"}),
        ("cp a b; mv c d\nrm -f e", {"b", "c", "d", "e"}),
        ("cat > a <<'END'\nit's > b\nEND\ntouch c", {"a", "c"}),
        ("pytest a; sed -n 1p b; git add c; echo 'x > d'", set()),
        ("cd elsewhere && touch a", set()),
        ("touch a 'unclosed", set()),
    ],
)
def test_the_files_that_a_command_plainly_writes(line, written):
    call = ToolUse("1", "1", "bash", {"workdir": "sub"}, kind="command", command=line)
    assert writes.of([call], "/project") == ({f"/project/sub/{name}" for name in written}, True)
