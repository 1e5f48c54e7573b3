"""The `bash` and `git` that a confined OpenCode runs. Each puts its program in a second sandbox."""

import os
import shlex
from pathlib import Path

from band_opencode.confine.bubblewrap import (
    MOUNTED_IN_SHARED_GIT,
    NETWORK,
    PRIVATE,
    around_command,
    around_git,
    carried,
    with_only,
)
from band_opencode.confine.network.wiring import FOR_WEB_TOOLS
from band_opencode.confine.view import View

SHELL = PRIVATE / "bin/bash"  # the model is told its name
DATA = PRIVATE / "data"  # OpenCode's
_REFUSE_UNGUARDED = '[ "$BAND_OPENCODE_GUARD" = loaded ] || { echo "The guard plugin is not loaded." >&2; exit 126; }'
# OpenCode 1 asks this four times in a step, and would read the answer beside its keys. A model may have made that
# file a link. What it lists stays out of snapshots all the same, since OpenCode also asks `git check-ignore`.
_NAME_NO_EXCLUDE_FILE = '[ "$*" != "rev-parse --path-format=absolute --git-path info/exclude" ] || exit 0\n'


def write(view: View, folder: Path) -> None:
    """OpenCode's own git gets one too: a repository inside the work folder can make it run a filter."""
    environment = shlex.join(with_only(view.environment, view.sensitive))
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in carried(view.sensitive).items())
    shell = shlex.join([*around_command(view), "bash"])
    git = shlex.join([*around_git(view, DATA / "opencode/snapshot"), "git"])
    git_variables = '${GIT_DIR:+"GIT_DIR=$GIT_DIR"} ${GIT_WORK_TREE:+"GIT_WORK_TREE=$GIT_WORK_TREE"}'
    scripts = {
        "bash": f'{_REFUSE_UNGUARDED}\nexec {environment} {shell} "$@"',
        "git": f'{_NAME_NO_EXCLUDE_FILE}exec {environment} {git_variables} {git} "$@"',
    }
    for name, script in scripts.items():
        (folder / name).touch(0o700)
        (folder / name).write_bytes(os.fsencode(f"#!/bin/sh\n{_refuse_links(view)}{exports}{script}\n"))
        (folder / name).chmod(0o700)


def settings_for_the_guard(view: View) -> dict[str, str]:
    proxy = str(view.network.sockets(shown_at=NETWORK) / FOR_WEB_TOOLS) if view.network else ""
    return {"BAND_OPENCODE_NETWORK": str(int(view.has_network)), "BAND_OPENCODE_PROXY": proxy}


def _refuse_links(view: View) -> str:
    """A room that works in the main checkout could point one at what is private, and it would be mounted."""
    paths = [shlex.quote(str(view.shared_git / name)) for name in MOUNTED_IN_SHARED_GIT] if view.shared_git else []
    return "".join(f"[ ! -L {path} ] || {{ echo {path} is a link. >&2; exit 126; }}\n" for path in paths)
