"""A step that a restart has cut off does not run beside its repeat."""

import os
import signal
import subprocess

from band_opencode.git import once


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
