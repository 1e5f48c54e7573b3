"""`reload`: have the running daemons apply their changed config."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from band_opencode.cli.daemons import GONE, NotRunning, ask_each
from band_opencode.core.errors import FatalError
from band_opencode.ops import control
from band_opencode.settings import files
from band_opencode.settings.config import load_config
from band_opencode.settings.rereading import ConfigSource, without_credentials

RELOAD_TIMEOUT_S = 60


def run(args: Namespace) -> int:
    config = files.find_config(args.config, os.environ)
    try:
        daemons = _daemons(args, config)
    except NotRunning as error:
        raise _why_none_was_found(error, config) from None
    exit_code = 0
    for path, (pid, source) in daemons.items():
        label = f"Process {pid}: " if len(daemons) > 1 else ""
        try:
            print(label + _reload(path, source))
        except FatalError as error:
            print(f"band-opencode: {label}{error}", file=sys.stderr)
            exit_code = 1
    return exit_code


def _daemons(args: Namespace, config: Path | None) -> dict[Path, tuple[int, ConfigSource]]:
    """Only those that run on our config: this may be root, which must not read a file because a daemon names it."""
    found = {}
    for path, answer in ask_each(args.config, control.Identify()).items():
        if answer.source and (not args.agent or args.agent in answer.source.agents):
            found[path] = (answer.pid, answer.source)
    if not found:
        raise NotRunning(f"No daemon was started with --agent {args.agent}.") if args.agent else NotRunning()
    if ours := {path: (pid, source) for path, (pid, source) in found.items() if _is_same(source.path, config)}:
        return ours
    others = ", ".join(sorted({str(source.path or "no file") for _, source in found.values()}))
    raise NotRunning(f"No daemon is running on this config. Name theirs with --config: {others}.")


def _why_none_was_found(error: NotRunning, config: Path | None) -> FatalError:
    """Daemons are found through the config's `state_dir`, so the edit itself may be what hides them."""
    try:
        state_dir = config and load_config(config, without_credentials(os.environ)).state_dir
    except FatalError as mistake:
        return FatalError(f"Nothing was changed. {mistake}")
    return NotRunning(f"{error} If you have changed state_dir, that needs a restart.") if state_dir else error


def _is_same(theirs: Path | None, ours: Path | None) -> bool:
    return (theirs and theirs.resolve()) == (ours and ours.resolve())


def _reload(path: Path, source: ConfigSource) -> str:
    try:
        credentials = source.read_originals(os.environ) if source.is_a_copy else None
    except FatalError as error:
        raise FatalError(f"Nothing was changed. {error}") from None
    try:
        answer = control.ask(path, control.Reload(credentials), RELOAD_TIMEOUT_S)
    except GONE:
        raise FatalError("The daemon stopped before it answered. Its log says why.") from None
    if answer.error:
        raise FatalError(answer.error)
    return answer.text
