"""Bubblewrap's command lines, and why it may not work on a host."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.runtimes.confined.mounts import Mount, arranged
from band_opencode.runtimes.confined.view import View, system_mounts
from band_opencode.runtimes.process import programs

PRIVATE = Path("/.band-opencode")  # what OpenCode has and its commands do not
MANAGED_CONFIG = Path("/etc/opencode")
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
TRIAL_TIMEOUT_S = 30
MOUNTED_IN_SHARED_GIT = ("packed-refs", "worktrees")  # git would follow a link to these, and lock beside its target

_SHARED_GIT = Path("/.shared-git")
_LINKED_IN_SHARED_GIT = ("HEAD", "config", "hooks", "info", "lfs", "logs", "objects", "refs", "reftable", "shallow")
_ISOLATE = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
# Bubblewrap leaves the kernel's settings open to root, which needs no capability to change them.
_KERNEL = ("--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev")


class CannotConfine(Problem):
    def __init__(self, cause: str, cure: str) -> None:
        super().__init__(f"This room has `confine = true`, and I cannot confine it, so nothing runs. {cause} {cure}")
        self.cause, self.cure = cause, cure


def find(environment: Mapping[str, str]) -> str:
    if (program := shutil.which("bwrap", path=environment.get("PATH"))) is None:
        raise CannotConfine("Bubblewrap is not installed.", "On Linux, install it: `sudo apt install bubblewrap`.")
    return str(Path(program).resolve())


def around_server(bwrap: str, view: View, private: Iterable[Mount]) -> list[str]:
    """It has the network, for the model's provider and for us."""
    command = [bwrap, *_ISOLATE, "--share-net", *_KERNEL, *_arguments((*view.mounts, *private))]
    command += Mount("read", PRIVATE / "bwrap", Path(bwrap)).arguments()
    if os.getuid() == 0:
        # A sandbox cannot be made inside one whose user is root without capabilities, so root goes by another id.
        command += ("--uid", "1", "--gid", "1")
    # Linux mounts a new /proc only where there is one with no part covered. This one is out of reach.
    command += ("--bind", "/proc", str(PRIVATE / "covered/proc"), "--tmpfs", str(PRIVATE / "covered"))
    return [*command, "--remount-ro", "/"]


def inside_server(view: View, has_network: bool, extra: Sequence[str] = ()) -> list[str]:
    """It names only top-level folders, which a command cannot replace with links to what is private."""
    tops = sorted({f"/{mount.path.parts[1]}" for mount in view.mounts})
    binds = [*chain.from_iterable(("--bind", top, top) for top in tops), *extra]
    if view.shared_git:
        binds += _with_room_for_a_lock(view.shared_git)
    if MANAGED_CONFIG.is_dir():
        binds += ("--tmpfs", str(MANAGED_CONFIG))
    return _for_commands(str(PRIVATE / "bwrap"), binds, has_network)


def around_program(bwrap: str, view: View, job: RunProgram) -> RunProgram:
    """The same confinement as a command's, with no OpenCode around it."""
    sandbox = _for_commands(bwrap, _arguments(view.mounts), view.has_network)
    directory = str(Path(job.directory).resolve())
    argv = (*with_only({**view.environment, **job.environment}), *sandbox, "--chdir", directory, "--", *job.argv)
    return RunProgram(None, argv, "/", job.timeout_s)


def with_only(environment: Mapping[str, str]) -> list[str]:
    """Bubblewrap's own `--clearenv` is not enough: its process can be read from inside."""
    return ["/usr/bin/env", "-i", *(f"{name}={value}" for name, value in environment.items())]


async def check(environment: Mapping[str, str]) -> str:
    """Returns the program, once it has made one sandbox inside another. Raises `CannotConfine`."""
    bwrap, view = find(environment), View(arranged(system_mounts()), {}, has_network=False)
    trial = (*around_server(bwrap, view, ()), *inside_server(view, has_network=False), "/usr/bin/env", "true")
    finished = await programs.run(RunProgram(None, trial, "/", TRIAL_TIMEOUT_S), {"PATH": os.defpath})
    if finished.exit_code:
        raise CannotConfine(f"Bubblewrap says {code(finished.output.strip(), 300)}.", _cure(bwrap))
    return bwrap


def _cure(bwrap: str) -> str:
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        return (
            "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Allow them for bubblewrap: put "
            f"`abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}` in /etc/apparmor.d/bwrap, "
            "then run `sudo systemctl reload apparmor`."
        )
    return (
        "It needs user namespaces, and a /proc with no part hidden. Under systemd, run `band-opencode install` again "
        "and restart. In a container, allow them (Docker: `--security-opt seccomp=unconfined --security-opt "
        "apparmor=unconfined --security-opt systempaths=unconfined`). Or check `sysctl user.max_user_namespaces`."
    )


def _with_room_for_a_lock(shared_git: Path) -> list[str]:
    """Git cannot end a cherry-pick or a revert without making `packed-refs.lock`, so the folder becomes a scratch one.

    What is in it stays as writable as it was. The wrappers check that neither mounted name is a link.
    """
    arguments = ["--bind", str(shared_git), str(_SHARED_GIT), "--tmpfs", str(shared_git)]
    for name in MOUNTED_IN_SHARED_GIT:
        arguments += ("--bind", str(shared_git / name), str(shared_git / name))
    for name in _LINKED_IN_SHARED_GIT:
        arguments += ("--symlink", str(_SHARED_GIT / name), str(shared_git / name))
    return arguments


def _for_commands(bwrap: str, binds: Iterable[str], has_network: bool) -> list[str]:
    command = [bwrap, *_ISOLATE, *_KERNEL, *binds, "--uid", str(os.getuid()), "--gid", str(os.getgid())]
    if has_network:
        command.append("--share-net")
    if os.getuid() == 0:
        command += ("--remount-ro", "/proc")
    return [*command, "--remount-ro", "/"]


def _arguments(mounts: Iterable[Mount]) -> list[str]:
    return [argument for mount in mounts for argument in mount.arguments()]
