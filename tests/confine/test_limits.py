"""A confined command's memory, processes and scratch space, in the real bubblewrap."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from band_opencode.confine import bubblewrap, limits
from band_opencode.confine.limits import Limits
from band_opencode.core.jobs import RunProgram
from band_opencode.core.policy import Policy
from band_opencode.opencode.process import programs
from tests.confine.test_sandbox import Room

HOG = "perl -e '$x = q(x); $x x= {} * 2**20; sleep {}'"


@pytest.fixture
def run(tmp_path):
    room = Room(tmp_path)
    room.host.environment["PATH"] += f":{Path(shutil.which('bwrap')).parent}"  # which may be in .tools

    async def run(line, **keys):
        job = RunProgram(None, ("bash", "-c", line), str(room.project), 60)
        try:
            confined = bubblewrap.around_program(
                shutil.which("bwrap"), room.open(network=False, **keys).boundary.view, job
            )
            return await programs.run(confined, {})
        finally:
            room.boundary.close()

    return run


async def test_a_command_within_its_limits_is_left_alone(run):
    finished = await run("echo out; echo err >&2; cat; grep SigIgn /proc/self/status; exit 3")
    unconfined = await programs.run(RunProgram(None, ("grep", "SigIgn", "/proc/self/status"), "/", 30), os.environ)
    assert (finished.exit_code, finished.output) == (3, f"out\nerr\n{unconfined.output}")


async def test_an_exit_code_whose_reading_is_cut_by_the_timeout_is_kept(run):
    slow_echo = 'echo() { printf %s "$1"; sleep 0.4; printf "\\n"; }; export -f echo'
    finished = await run(f"{slow_echo}; {shlex.join([*Limits(can_size_scratch=True).watcher(), 'sh', '-c', 'exit 3'])}")
    assert (finished.exit_code, finished.output) == (3, "")


async def test_memory_counts_for_all_of_a_commands_processes_even_after_it_kills_what_it_can(run):
    line = f"kill -9 1; {HOG.format(90, 60)} & {HOG.format(90, 60)}"
    finished = await run(line, confine_memory_mb=128)
    assert (finished.exit_code, "used over 128 MB of memory" in finished.output) == (137, True)


async def test_pages_that_processes_share_count_once(run):
    finished = await run("perl -e '$x = q(x); $x x= 60 * 2**20; fork; fork; sleep 1'", confine_memory_mb=128)
    assert (finished.exit_code, finished.output) == (0, "")


async def test_too_many_processes_are_stopped(run, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PROCESSES", 30)
    finished = await run("for n in $(seq 40); do sleep 60 & done; wait")
    assert (finished.exit_code, "over 30 processes" in finished.output) == (137, True)


@pytest.mark.parametrize("folder", ["/tmp", "/var/tmp", "/dev/shm", "~"])
async def test_scratch_space_runs_out(run, folder):
    finished = await run(f"head -c 40M /dev/zero > {folder}/big", confine_memory_mb=64)
    assert (finished.exit_code, "is full: it holds 32 MB" in finished.output) == (1, True)


async def test_the_scratch_folders_are_limited_together(run):
    line = "for f in /tmp /var/tmp ~ /dev/shm; do sleep 0.5; head -c 30M /dev/zero > $f/big; done; sleep 60"
    finished = await run(line, confine_memory_mb=64)
    assert (finished.exit_code, "over 64 MB together" in finished.output) == (137, True)


@pytest.mark.parametrize("folder", ["/tmp", "/dev/shm", "~"])
async def test_an_old_bubblewraps_scratch_space_is_watched(run, monkeypatch, folder):
    monkeypatch.setattr(limits, "_has_size_option", lambda _: False)
    finished = await run(f"head -c 40M /dev/zero > {folder}/big; sleep 60", confine_memory_mb=64)
    assert (finished.exit_code, "is full: it holds 32 MB" in finished.output) == (137, True)


async def test_a_command_may_empty_a_watched_folder_that_is_too_full(run):
    watched = shlex.join([*Limits(memory_mb=64).watcher(), "sh", "-c", "sleep 0.6; rm /tmp/big; echo emptied"])
    finished = await run(f"head -c 40M /dev/zero > /tmp/big; {watched}")
    assert (finished.exit_code, finished.output) == (0, "emptied\n")


async def test_a_jvm_starts(run):
    source = "class A { public static void main(String[] a) throws Exception { Thread.sleep(600); System.exit(7); } }"
    folder = Path(shutil.which("javac")).parent  # it may be in .tools, which a sandbox does not show
    java = (folder / "java").resolve()
    finished = await run(
        f"echo '{source}' > A.java; {java} A.java", confine_memory_mb=256, confine_read=(str(folder.parent),)
    )
    assert (finished.exit_code, finished.output) == (7, "")


async def test_node_starts_though_it_reserves_more_than_the_limit(run):
    node = shutil.which("node")
    finished = await run(
        f"{node} -e 'const m = new WebAssembly.Memory({{initial: 1}}); setTimeout(() => console.log(`up`), 600)'",
        confine_memory_mb=256,
        confine_read=[node],
    )
    assert (finished.exit_code, finished.output) == (0, "up\n")


@pytest.mark.parametrize(("host_gb", "memory_mb"), [(4, 3072), (128, 16_384)])
def test_the_default_leaves_a_small_host_some_memory(monkeypatch, host_gb, memory_mb):
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": host_gb * 2**18, "SC_PAGE_SIZE": 4096}.get)
    assert Limits.of(Policy(directory="/project"), {}).memory_mb == memory_mb


def test_ubuntus_profile_is_switched_off_before_ours_is_added(tmp_path, monkeypatch):
    monkeypatch.setattr(bubblewrap, "UBUNTUS_PROFILE", profile := tmp_path / "bwrap-userns-restrict")
    monkeypatch.setattr(bubblewrap, "APPARMOR_SWITCH", switch := tmp_path / "switch")
    switch.write_text("1\n")
    assert "apparmor_parser -R" not in (cure := bubblewrap._cure("/usr/bin/bwrap"))
    assert "profile bwrap-nested /usr/bin/bwrap" in cure
    profile.touch()
    cure = bubblewrap._cure("/usr/bin/bwrap")
    assert cure.index(f"apparmor_parser -R {profile}") < cure.index("profile bwrap-nested")
