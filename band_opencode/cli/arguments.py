"""Every command's flags. Only the standard library is imported here, so that `--help` is instant."""

from argparse import ArgumentParser
from pathlib import Path

from band_opencode import __version__


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="band-opencode",
        description="OpenCode coding agents in Band chat rooms.",
        epilog="New here? Try `demo`. With a Band key: `init`, `doctor`, then `run --serve` or `install`.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.set_defaults(module=None)  # if it is not named after the command
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    run = command("run", "answer the agents' rooms until stopped")
    _add_config(run)
    _add_agents(run)
    run.add_argument("--serve", action="store_true", help="also start and supervise a private `opencode serve`")

    demo = command("demo", "try an agent in a local room, with no account")
    demo.add_argument("--model", metavar="PROVIDER/MODEL", help="use your own OpenCode set-up, not the scripted model")
    demo.add_argument("--runtime", choices=["serve", "acp"], default="serve", help="how OpenCode is run")

    _add_init_flags(command("init", "write a config, by asking or from flags, or add a nightly job to it"))

    doctor = command("doctor", "check the config, Band and OpenCode, and say how to fix what is wrong")
    _add_config(doctor)
    _add_agents(doctor)
    how = doctor.add_mutually_exclusive_group()
    how.add_argument("--serve", action="store_true", help="check against a private OpenCode, as `run --serve` uses")
    how.add_argument("--service", action="store_true", help="check as the system service, with its account and limits")
    doctor.add_argument("--json", action="store_true", help="print JSON")

    status = command("status", "show what the running agents are doing")
    _add_config(status)
    status.add_argument("--json", action="store_true", help="print JSON")

    _add_send_flags(command("send", "give an agent a request in one of its rooms, through the running daemon"))

    _add_report_flags(command("report", "show what the agents have done, for whom and at what cost"))

    attach = command("attach", "open OpenCode's terminal on a room's session, through the running daemon")
    _add_config(attach)
    attach.add_argument("--agent", metavar="NAME", help="needed only if several agents are in that room")
    attach.add_argument("room", metavar="ROOM", help="a room's id, or a title that only one room has")

    worktrees = command("worktrees", "list the rooms' worktrees, or remove those of rooms that are gone")
    _add_config(worktrees)
    worktrees.add_argument("--agent", metavar="NAME", help="only this agent")
    worktrees.add_argument(
        "action", nargs="?", choices=["prune"], help="remove them, unless they hold work that is nowhere else"
    )

    backup = command("backup", "save the agents' state, conversations and unpushed work, even while they run")
    _add_config(backup)
    backup.add_argument("--agent", metavar="NAME", help="only this agent")
    backup.add_argument("--force", action="store_true", help="replace FILE if it exists")
    backup.add_argument("file", type=Path, metavar="FILE", help="the archive to write, a .tar.gz")
    backup.set_defaults(module="backup.saving")

    restore = command("restore", "bring back what `backup` saved, here or on another host")
    _add_config(restore)
    restore.add_argument("--force", action="store_true", help="replace what is here, and skip what cannot be restored")
    restore.add_argument("file", type=Path, metavar="FILE", help="an archive that `backup` wrote")
    restore.set_defaults(module="backup.restoring")

    reload = command("reload", "have the running daemon apply its changed config")
    _add_config(reload)
    reload.add_argument("--agent", metavar="NAME", help="only the daemon that was started with --agent NAME")

    install = command("install", "write systemd units for this installation")
    _add_config(install)
    install.add_argument("--user", action="store_true", help="write user units, which run everything as you")
    install.add_argument("--yes", action="store_true", help="run the steps that need no secret, without asking")
    install.add_argument("--dry-run", action="store_true", help="print the files and write nothing")
    install.add_argument("--opencode", metavar="PROGRAM", default="opencode", help="default: the one on PATH")
    install.add_argument(
        "--opencode-user", metavar="NAME", default="opencode", help="the account that runs OpenCode (default: opencode)"
    )
    return parser


def _add_send_flags(send: ArgumentParser) -> None:
    _add_config(send)
    send.add_argument("--agent", metavar="NAME", help="needed only if several agents are in that room")
    send.add_argument("--room", required=True, help="a room's id, or a title that only one room has")
    send.add_argument("--id", metavar="KEY", help="a request with the same key never runs twice")
    send.add_argument("--fresh", action="store_true", help="give it a task of its own")
    send.add_argument("--ship", action="store_true", help="do it on a new branch, and push that")
    send.add_argument("--wait", action="store_true", help="print the reply, and exit 1 if the turn failed")
    send.add_argument("text", metavar="TEXT", nargs="+", help="the prompt; `-` reads it from standard input")


def _add_report_flags(report: ArgumentParser) -> None:
    _add_config(report)
    report.add_argument("--since", default="24h", metavar="AGE", help="how far back, such as 90m or 7d (default: 24h)")
    report.add_argument("--agent", metavar="NAME", help="only this agent")
    report.add_argument("--room", help="only this room: its id or its title")
    report.add_argument("--json", action="store_true", help="print JSON")


def _add_init_flags(init: ArgumentParser) -> None:
    init.add_argument(
        "--config", type=Path, metavar="FILE", help="where to write (default: ~/.config/band-opencode/config.toml)"
    )
    key = init.add_argument_group("the key", "Default: BAND_API_KEY, then ./agent_config.yaml, then ask.")
    source = key.add_mutually_exclusive_group()
    source.add_argument("--api-key", metavar="KEY", help="`-` reads it from standard input, out of other users' sight")
    source.add_argument("--api-key-file", metavar="FILE", help="keep it in this file")
    source.add_argument("--api-key-env", metavar="VARIABLE", help="keep it in this variable")
    source.add_argument("--import", dest="import_from", metavar="FILE", help="take agents from an agent_config.yaml")
    key.add_argument("--no-check", action="store_true", help="do not check it with Band")
    init.add_argument(
        "--agent",
        dest="agents",
        action="append",
        default=[],
        metavar="NAME",
        help="the agent's name here (default: coder); when importing, an agent to take (default: all)",
    )
    init.add_argument("--directory", metavar="FOLDER", help="where the agent works (default: here)")
    init.add_argument("--model", metavar="PROVIDER/MODEL", help="default: OpenCode's choice")
    init.add_argument("--approval-mode", metavar="MODE", help="manual (the default), auto_accept or auto_decline")
    init.add_argument("--runtime", metavar="RUNTIME", help="serve (the default) or acp")
    init.add_argument("--rest-url", metavar="URL", help="Band's address, if it is not https://app.band.ai")
    init.add_argument("--opencode-url", metavar="URL", help="OpenCode's address, if it is not http://127.0.0.1:4096")
    job = init.add_argument_group("a nightly job", "It is added to the config, which may exist already.")
    job.add_argument("--nightly", metavar="PROMPT", help="do this at 02:00 in a sandbox, check it, and push it")
    job.add_argument("--room", default="Nightly", help="its room's title or id (default: Nightly)")
    job.add_argument("--check", metavar="COMMAND", help="what must pass before a push (default: the project's tests)")


def _add_config(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="default: $BAND_OPENCODE_CONFIG, ~/.config/band-opencode/config.toml, /etc/band-opencode/config.toml",
    )


def _add_agents(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--agent", dest="agents", action="append", default=[], metavar="NAME", help="only this agent; may be repeated"
    )
