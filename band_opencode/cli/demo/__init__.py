"""`demo`: the real daemon and the real OpenCode, in a room on a local stand-in for Band."""

import asyncio
import os
import shutil
import signal
import sys
from argparse import Namespace
from contextlib import suppress

from band_opencode.cli.demo import chat, tour
from band_opencode.cli.demo.screen import Screen
from band_opencode.cli.demo.stage import open_stage
from band_opencode.core.errors import SetupError
from band_opencode.opencode.process.launching import NOT_INSTALLED, find_opencode


def run(args: Namespace) -> int:
    if args.model is not None and not all(args.model.partition("/")):
        raise SetupError("Give --model as PROVIDER/MODEL. `opencode models` lists yours.")
    if not find_opencode(os.environ):
        raise SetupError(NOT_INSTALLED)
    if not shutil.which("git"):
        raise SetupError("`git` is not on PATH. Install it: the demo's project is a git repository.")
    return asyncio.run(_until_signalled(args.model, args.runtime))


async def _until_signalled(model: str | None, runtime: str) -> int:
    """A signal ends the show but never the clearing up, however many follow."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        loop.add_signal_handler(number, signals.put_nowait, number)

    screen = Screen()
    screen.note("Making a scratch project and a local stand-in for Band...")
    async with open_stage(model, runtime) as stage:

        async def perform() -> None:
            screen.note("Starting the daemon and OpenCode (a few seconds)...")
            await stage.start()
            screen.note(f"The agent works on a branch of {stage.project}, which is deleted when the demo ends.")
            if model:
                screen.note(f"The model is {model}, through your own OpenCode set-up. Its usual costs apply.")
            else:
                screen.note("The model is scripted. The daemon, OpenCode and its tools are real.")
            await (chat.run if sys.stdin.isatty() and sys.stdout.isatty() else tour.run)(stage, screen)
            screen.note("\n`band-opencode report` gives the account of it:\n")
            screen.output(await stage.report())

        show, signalled = asyncio.create_task(perform()), asyncio.create_task(signals.get())
        await asyncio.wait([show, signalled], return_when=asyncio.FIRST_COMPLETED)
        show.cancel()
        with suppress(asyncio.CancelledError):
            await show
        screen.note("Stopping OpenCode and clearing up...")
    return 128 + signalled.result() if signalled.done() else 0
