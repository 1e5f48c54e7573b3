"""What the model and the room are told about `confine`. `runtimes/confined` enforces it."""

from collections.abc import Sequence

from band_opencode.core.output.text import code, listing
from band_opencode.core.policy import Policy
from band_opencode.core.room import Room

MAX_PATHS_NAMED = 10
_IN_A_WORKTREE = "Stay on your branch. `git stash`, `git fetch`, tags and other branches do not work here."


def limits(policy: Policy) -> list[str]:
    """Lines for the system text."""
    if not policy.confine:
        return []
    return [
        f"You work in a sandbox. You can write in {', '.join(['your workspace', *policy.confine_write])}, "
        "and in /tmp and ~, which are yours alone and are not kept.",
        f"You can also read {', '.join(['the programs of the system', *policy.confine_read])}. No other file exists.",
        "Git's config and hooks and OpenCode's config are read-only. You can commit, but you have no credentials: "
        "a person pushes with /ship. Background processes end with their command.",
        *([_IN_A_WORKTREE] if policy.isolation == "worktree" or policy.worktree_of else []),
        "You can use the network."
        if policy.network
        else "You have no network, not even to other programs on this host.",
        "If a limit stops you, say what you need. Do not look for a way round it.",
    ]


def report_disabled(room: Room, paths: Sequence[str]) -> None:
    for path in paths[:MAX_PATHS_NAMED]:
        room.audit(None, path, "disabled", "confine")
    names = listing([code(path, 300) for path in paths[:MAX_PATHS_NAMED]], total=len(paths))
    room.notify(
        f"Git or OpenCode could run these outside my sandbox, so I added `.disabled` to their names: {names}.",
        None,
    )
