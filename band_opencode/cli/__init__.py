"""The `band-opencode` command. Each subcommand is a module with `run(args) -> int`, imported only when it is used."""

import io
import sys
from collections.abc import Sequence
from importlib import import_module

from band_opencode.cli.arguments import build_parser
from band_opencode.core.errors import FatalError, NeedsRoot

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a folder or a name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        return int(import_module(f"{__name__}.{args.module or args.command}").run(args))
    except NeedsRoot as error:
        from band_opencode.cli.sudo import with_sudo  # it loads the settings, which `--help` must not wait for

        command = with_sudo(sys.argv[1:] if argv is None else argv, args.config)
        print(f"band-opencode: {error} Run: {command}", file=sys.stderr)
        return error.exit_code
    except FatalError as error:
        print(f"band-opencode: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
