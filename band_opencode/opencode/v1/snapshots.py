"""Gives a new worktree a snapshot repository that already knows its files.

OpenCode 1 starts one from the index of the main checkout. So every file of a worktree looks changed, and each is named
in one `git add`, whose time grows with the square of their number. OpenCode 2 takes the worktree's own index.
"""

from hashlib import sha1

import structlog

from band_opencode.core.model.problems import TimedOut
from band_opencode.opencode.v1 import programs
from band_opencode.opencode.v1.api import Instance

log = structlog.get_logger()

TIMEOUT_S = 120

# As an alias, the script runs wherever OpenCode's git does. In a confined room that is a sandbox without its keys.
_UNLESS_THERE = """
snapshots="${XDG_DATA_HOME:-$HOME/.local/share}/opencode/snapshot/$2"
[ -e "$snapshots" ] || exec git -c 'alias.seed=!sh -c' seed "$1" sh "$snapshots"
"""
# The settings are those that OpenCode would give it. It appears in one step, whole.
# Snapshots keep line endings as they are on disk, which under `autocrlf` the index does not.
_SEED = """
set -e
[ "$(git config --type=bool-or-str core.autocrlf)" != true ] || exit 0
index=$(git rev-parse --path-format=absolute --git-path index)
objects=$(git rev-parse --path-format=absolute --git-common-dir)/objects
mkdir -p "${1%/*}"
draft=$(mktemp -d "$1.XXXXXX"); trap 'rm -rf "$draft"' EXIT
cp -p "$index" "$draft/index"
GIT_INDEX_FILE="$draft/index" git -c core.fsmonitor= -c core.hooksPath=/dev/null \\
    update-index -q --unmerged --ignore-submodules --refresh --no-split-index --force-write-index
export GIT_DIR="$draft" GIT_WORK_TREE="$PWD"
git init --quiet
cat >> "$draft/config" <<END
[core]
autocrlf = false
longpaths = true
symlinks = true
fsmonitor = false
untrackedCache = true
[feature]
manyFiles = true
[index]
version = 4
threads = true
END
echo "$objects" > "$draft/objects/info/alternates"
[ -e "$1" ] || mv "$draft" "$1"
"""


async def seed(instance: Instance) -> None:
    """If this fails, OpenCode makes its own, slowly."""
    project, top = (await instance.get("/project/current"))["id"], (await instance.get("/path"))["worktree"]
    name = f"{project}/{sha1(top.encode(), usedforsecurity=False).hexdigest()}"
    try:
        finished = await programs.run(instance, ("sh", "-c", _UNLESS_THERE, "sh", _SEED, name), TIMEOUT_S)
    except TimedOut as problem:
        log.info("could not seed a worktree's snapshots", cause=str(problem))
        return
    if finished.exit_code:
        log.info("could not seed a worktree's snapshots", cause=finished.output[-2000:])
