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
    return parser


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
