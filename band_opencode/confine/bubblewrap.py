"""Bubblewrap's command lines, and why it may not work on a host."""

import os
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from band_opencode.confine.mounts import Mount, arranged
from band_opencode.confine.network.wiring import FOR_A_PROGRAM, FOR_COMMANDS
from band_opencode.confine.view import SYSTEM, View, system_mounts
from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.opencode.process import programs

PRIVATE = Path("/.band-opencode")  # what OpenCode has and its commands do not
NETWORK = PRIVATE / "network"
MANAGED_CONFIG = Path("/etc/opencode")
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
UBUNTUS_PROFILE = Path("/etc/apparmor.d/bwrap-userns-restrict")
OTHER_CURE = "Or set `confine = false`, and the model can reach whatever OpenCode's account can."
TRIAL_TIMEOUT_S = 30
MOUNTED_IN_SHARED_GIT = ("packed-refs", "worktrees")  # git would follow a link to these, and lock beside its target

_CARRIER = "BAND_OPENCODE_VALUE_"
_SHARED_GIT = Path("/.shared-git")
_LINKED_IN_SHARED_GIT = ("HEAD", "config", "hooks", "info", "lfs", "logs", "objects", "refs", "reftable", "shallow")
_ISOLATE = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
# Bubblewrap leaves the kernel's settings open to root, which needs no capability to change them.
_KERNEL = ("--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev")


class CannotConfine(Problem):
    def __init__(self, cause: str, cure: str) -> None:
        self.cause, self.cure = cause, f"{cure} {OTHER_CURE}"
        super().__init__(f"This room has to run in a sandbox, and I cannot make one. {self.cause} {self.cure}")


def find(environment: Mapping[str, str]) -> str:
    if (program := shutil.which("bwrap", path=environment.get("PATH"))) is None:
        raise CannotConfine("Bubblewrap is not installed.", "On Linux, install it: `sudo apt install bubblewrap`.")
    return str(Path(program).resolve())


def around_server(bwrap: str, view: View, private: Iterable[Mount]) -> list[str]:
    """It has the network, for the model's provider and for us."""
    for_network = view.network.mounts(shown_at=NETWORK) if view.network else []
    command = [bwrap, *_ISOLATE, "--share-net", *_KERNEL, *_arguments((*view.mounts, *private, *for_network), view)]
    command += Mount("read", PRIVATE / "bwrap", Path(bwrap)).arguments()
    if os.getuid() == 0:
        # A sandbox cannot be made inside one whose user is root without capabilities, so root goes by another id.
        command += ("--uid", "1", "--gid", "1")
    # Linux mounts a new /proc only where there is one with no part covered. This one is out of reach.
    command += ("--bind", "/proc", str(PRIVATE / "covered/proc"), "--tmpfs", str(PRIVATE / "covered"))
    return [*command, "--remount-ro", "/"]


def inside_server(view: View, has_network: bool, extra: Sequence[str] = ()) -> list[str]:
    binds = [*_top_folders(view), *extra]
    if view.shared_git:
        binds += _with_room_for_a_lock(view.shared_git, view)
    return _for_commands(str(PRIVATE / "bwrap"), binds, view, has_network)


def around_git(view: View, snapshots: Path) -> list[str]:
    """For OpenCode's own git, inside the server's sandbox. The program and its arguments follow.

    It runs many times in a step, and bubblewrap reads the whole mount table for each bind. So this has few, and the
    large ones come last. One bind of `/` will not do: with the server's spare /proc, root could mount a writable one.
    """
    command = [str(PRIVATE / "bwrap"), *_ISOLATE, "--as-pid-1", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
    command += ("--proc", "/proc", "--remount-ro", "/proc", "--dev-bind", "/dev", "/dev", "--remount-ro", "/dev")
    command += (*_scratch("/dev/pts", view), *_scratch("/dev/shm", view), "--bind", str(snapshots), str(snapshots))
    return [*command, *_top_folders(view), "--remount-ro", "/", "--", *view.limits.watcher()]


def around_command(view: View) -> list[str]:
    """Inside the server's sandbox, with the room's network. The program and its arguments follow."""
    if not view.network:
        return [*inside_server(view, view.has_network), "--", *view.limits.watcher()]
    doorway = view.network.doorway(FOR_COMMANDS, view.sensitive, shown_at=NETWORK)
    sandbox = inside_server(view, True, _arguments(view.network.hosts_file(shown_at=NETWORK), view))
    return [*_with_own_loopback(str(PRIVATE / "bwrap")), *doorway, *sandbox, "--", *view.limits.watcher()]


def around_program(bwrap: str, view: View, job: RunProgram) -> RunProgram:
    """The same confinement as a command's, with no OpenCode around it."""
    if network := view.network:
        sandbox = [*_with_own_loopback(bwrap), *network.doorway(FOR_A_PROGRAM, view.sensitive)]
        sandbox += _for_commands(bwrap, _arguments((*view.mounts, *network.hosts_file()), view), view, True)
    else:
        sandbox = _for_commands(bwrap, _arguments(view.mounts, view), view, view.has_network)
    directory = str(Path(job.directory).resolve())
    command = (*view.limits.watcher(), *job.argv)
    environment = with_only({**view.environment, **job.environment}, view.sensitive)
    argv = (*environment, *sandbox, "--chdir", directory, "--", *command)
    return RunProgram(None, argv, "/", job.timeout_s, carried(view.sensitive))


def with_only(environment: Mapping[str, str], sensitive: Iterable[str] = ()) -> list[str]:
    """Bubblewrap's own `--clearenv` is not enough: its process can be read from inside.

    Every account can read a command line, so `env` takes the `sensitive` values from the variables of `carried`.
    """
    taken = " ".join(f"{shlex.quote(name)}=${{{_CARRIER}{number}}}" for number, name in enumerate(sensitive))
    clear = ("-S", f"-i {taken}") if taken else ("-i",)
    return ["/usr/bin/env", *clear, *(f"{name}={value}" for name, value in environment.items())]


def carried(sensitive: Mapping[str, str]) -> dict[str, str]:
    """Under names that mean nothing to the programs that start the sandbox."""
    return {f"{_CARRIER}{number}": value for number, value in enumerate(sensitive.values())}


async def check(environment: Mapping[str, str]) -> str:
    """Returns the program, once it has made one sandbox inside another. Raises `CannotConfine`."""
    bwrap, view = find(environment), View(arranged(system_mounts()), {}, has_network=False)
    inner = (*_with_own_loopback(str(PRIVATE / "bwrap")), *inside_server(view, has_network=True))
    trial = (*around_server(bwrap, view, ()), *inner, "/usr/bin/env", "true")
    finished = await programs.run(RunProgram(None, trial, "/", TRIAL_TIMEOUT_S), {"PATH": os.defpath})
    if finished.exit_code:
        raise CannotConfine(f"Bubblewrap says {code(finished.output.strip(), 300)}.", _cure(bwrap))
    return bwrap


def _cure(bwrap: str) -> str:
    allow = (
        f"put `abi <abi/4.0>, profile bwrap-nested {bwrap} flags=(unconfined) {{ userns, }}` in "
        "/etc/apparmor.d/bwrap-nested, and run `sudo systemctl reload apparmor`."
    )
    # That profile claims the same program, and denies its children the rights that a second sandbox needs.
    if UBUNTUS_PROFILE.exists() and not (UBUNTUS_PROFILE.parent / "disable" / UBUNTUS_PROFILE.name).exists():
        disable = f"sudo ln -s {UBUNTUS_PROFILE} {UBUNTUS_PROFILE.parent}/disable/"
        return (
            "AppArmor forbids one sandbox inside another here, as on Ubuntu 25.04 and later. Switch that profile off: "
            f"`{disable} && sudo apparmor_parser -R {UBUNTUS_PROFILE}`. Then {allow}"
        )
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        return f"AppArmor restricts user namespaces here, as on Ubuntu 24.04. To allow them for bubblewrap, {allow}"
    return (
        "It needs user namespaces, and a /proc with no part hidden. Under systemd, run `band-opencode install` again "
        "and restart. In a container, allow them (Docker: `--security-opt seccomp=unconfined --security-opt "
        "apparmor=unconfined --security-opt systempaths=unconfined`). Or check `sysctl user.max_user_namespaces`."
    )


def _top_folders(view: View) -> list[str]:
    """It names only top-level folders, which a command cannot replace with links to what is private."""
    mounts_in = Counter(Path("/", mount.path.parts[1]) for mount in view.mounts)
    arguments: list[str] = []
    for top in sorted(mounts_in, key=mounts_in.__getitem__):
        is_link_into_usr = str(top) in SYSTEM and mounts_in[top] == 1 and top.resolve().parent == Path("/usr")
        arguments += ("--symlink", str(top.resolve()), str(top)) if is_link_into_usr else ("--bind", str(top), str(top))
    return [*arguments, *(_scratch(MANAGED_CONFIG, view) if MANAGED_CONFIG.is_dir() else ())]


def _with_room_for_a_lock(shared_git: Path, view: View) -> list[str]:
    """Git cannot end a cherry-pick or a revert without making `packed-refs.lock`, so the folder becomes a scratch one.

    What is in it stays as writable as it was. The wrappers check that neither mounted name is a link.
    """
    arguments = ["--bind", str(shared_git), str(_SHARED_GIT), *_scratch(shared_git, view)]
    for name in MOUNTED_IN_SHARED_GIT:
        arguments += ("--bind", str(shared_git / name), str(shared_git / name))
    for name in _LINKED_IN_SHARED_GIT:
        arguments += ("--symlink", str(_SHARED_GIT / name), str(shared_git / name))
    return arguments


def _with_own_loopback(bwrap: str) -> list[str]:
    """It takes away only the network. The command's sandbox goes inside it, and shares what is left."""
    unshare = ("--unshare-user", "--unshare-net", "--uid", "1", "--gid", "1")  # not root, as in `around_server`
    return [bwrap, *unshare, "--die-with-parent", "--cap-drop", "ALL", "--dev-bind", "/", "/", "--"]


def _for_commands(bwrap: str, binds: Iterable[str], view: View, has_network: bool) -> list[str]:
    command = [bwrap, *_ISOLATE, "--as-pid-1", *_KERNEL, *binds, "--uid", str(os.getuid()), "--gid", str(os.getgid())]
    command += (*_scratch("/dev/shm", view), "--remount-ro", "/dev")
    if has_network:
        command.append("--share-net")
    if os.getuid() == 0:
        command += ("--remount-ro", "/proc")
    return [*command, "--remount-ro", "/"]


def _arguments(mounts: Iterable[Mount], view: View) -> list[str]:
    each = (_scratch(mount.path, view) if mount.kind == "scratch" else mount.arguments() for mount in mounts)
    return list(chain.from_iterable(each))


def _scratch(path: Path | str, view: View) -> tuple[str, ...]:
    size = ("--size", str(view.limits.scratch_mb * 2**20)) if view.limits.can_size_scratch else ()
    return *size, "--tmpfs", str(path)
