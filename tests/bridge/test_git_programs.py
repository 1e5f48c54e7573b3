"""Git's programs, where a restart or another room gets in their way."""

import os
import signal
import subprocess

from band_opencode.git import once
from band_opencode.git.running import Git
from band_opencode.opencode.process import programs
from tests.support.remote import commit
from tests.support.world import git


def test_a_program_that_cleans_up_after_a_hang_up_is_waited_for_and_has_no_result(tmp_path):
    os.mkfifo(said := tmp_path / "said")
    program = f"trap 'echo cleaning > {said}; read -r _ < {said}; exit 0' HUP; sleep 60 & echo began > {said}; wait"
    command = ["sh", "-c", once._ONCE, "sh", tmp_path, "key", "sh", "-c", program]
    with subprocess.Popen(command, start_new_session=True) as first:
        assert said.read_text() == "began\n"
        os.killpg(first.pid, signal.SIGHUP)
        assert said.read_text() == "cleaning\n"
        said.write_text("\n")
    assert (first.returncode, (tmp_path / "key/status").exists()) == (once.INTERRUPTED, False)


async def test_git_is_run_again_if_it_meets_a_worktree_that_is_being_made(tmp_path):
    git(tmp_path, "init", "-q", project := tmp_path / "project")
    commit(project, {"file": ""})
    git(project, "worktree", "add", "-q", "--detach", tmp_path / "theirs")
    (record := project / ".git/worktrees/theirs/commondir").write_text("")
    exit_codes = []

    async def run_while_it_is_written(job):
        finished = await programs.run(job, {"PATH": os.environ["PATH"], "HOME": str(tmp_path)})
        exit_codes.append(finished.exit_code)
        record.write_text("../..\n")
        return finished

    await Git(run_while_it_is_written, str(project)).read("worktree", "add", "-B", "ours", str(tmp_path / "ours"))
    assert (exit_codes, (tmp_path / "ours/file").exists()) == ([128, 0], True)
