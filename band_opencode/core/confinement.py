"""What the model and the room are told about `confine`. `confine` enforces it."""

from collections.abc import Sequence

from band_opencode.core.events import HostRefused
from band_opencode.core.output.text import code, path_listing
from band_opencode.core.policy import Policy
from band_opencode.core.room import Room
from band_opencode.core.turn import accounting

MAX_PATHS_NAMED = 10
MAX_HOSTS_NAMED = 10  # in a turn; `report` has the rest
_IN_A_WORKTREE = (
    "Stay on your branch. It and its base are fetched for you. "
    "`git stash`, `git fetch`, tags and other branches do not work here."
)


def limits(policy: Policy) -> list[str]:
    """Lines for the system text."""
    if not policy.is_confined:
        return []
    return [
        f"You work in a sandbox. You can write in {', '.join(['your work folder', *policy.confine_write])}, "
        "and in /tmp and ~, which are yours alone. Of those, only package caches are kept.",
        f"You can also read {', '.join(['the programs on PATH', *policy.confine_read])}. No other file exists.",
        "Git's config and hooks and OpenCode's config are read-only. You can commit, but you have no credentials: "
        "the bridge pushes. Background processes end with their command.",
        *([_IN_A_WORKTREE] if policy.isolation == "worktree" or policy.worktree_of else []),
        _network(policy),
        "If a limit stops you, say what you need. Do not look for a way round it.",
    ]


def _network(policy: Policy) -> str:
    if policy.network is None:
        hosts = ", ".join(["the common package registries", *policy.network_allow])
        return (
            f"Through the proxy in your environment you can reach only {hosts}. Web search is off. "
            "A server that a command starts is on localhost for that command."
        )
    return (
        "You can use the network."
        if policy.network
        else "You have no network, not even to other programs on this host."
    )


def refusal(event: HostRefused) -> str:
    host = code(event.host, 300)
    if event.private_address:
        return (
            f"The sandbox refused {host}, which leads to the private address {code(event.private_address)}. "
            "The operator can add that address to `network_allow`."
        )
    return f"The sandbox refused a connection to {host}. The operator can add it to `network_allow`."


def report_refused(room: Room, event: HostRefused) -> None:
    turn = room.state.turn
    if turn and not accounting.note_refused_host(room, turn, event.host):
        return
    room.audit(None, f"host: {event.host}", "refused", "network_allow")
    if not turn or len(turn.account.refused_hosts) <= MAX_HOSTS_NAMED:
        room.notify(refusal(event), None)


def report_disabled(room: Room, paths: Sequence[str]) -> None:
    for path in paths[:MAX_PATHS_NAMED]:
        room.audit(None, path, "disabled", "confine")
    names = path_listing(paths, MAX_PATHS_NAMED, 300)
    room.notify(
        f"Git or OpenCode could run these outside my sandbox, so I added `.disabled` to their names: {names}.",
        None,
    )
