"""The demo on a terminal: you type, and the room's rows appear above the line that you are typing."""

import asyncio
from contextlib import suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.patch_stdout import patch_stdout

from band_opencode.cli.demo import play
from band_opencode.cli.demo.screen import Screen
from band_opencode.cli.demo.stage import Stage
from band_opencode.standins.band import Refusal

_WAYS_OUT = ("/quit", "/exit", "quit", "exit")


async def run(stage: Stage, screen: Screen) -> None:
    if stage.is_scripted:
        screen.note("\nIt understands:")
        for request, hint in play.REQUESTS.items():
            screen.note(f"  {f'`{request}`':<21}{hint}")
    screen.note("\nEach line that you type mentions the agent. `/help` lists the room's commands.")
    screen.note("Try `/schedule in 10s run a command`. Ctrl-D leaves, with a report of what was done.\n")
    with patch_stdout(raw=True):
        tasks = [asyncio.create_task(_type(stage, screen)), asyncio.create_task(_watch(stage, screen))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()


async def _type(stage: Stage, screen: Screen) -> None:
    def prompt() -> StyleAndTextTuples:
        working = [("italic", "coder is working...\n")] if stage.is_working else []
        return [*working, ("bold ansigreen", "you> ")]

    session = PromptSession[str](prompt, erase_when_done=True, refresh_interval=0.2, interrupt_exception=EOFError)
    with suppress(EOFError, OSError):  # Ctrl-D, Ctrl-C, or the terminal has gone
        while (line := (await session.prompt_async(handle_sigint=False)).strip()).lower() not in _WAYS_OUT:
            if not line:
                continue
            screen.said("you", line)
            try:
                stage.say(line)
            except Refusal as refusal:
                screen.note(f"Band would not take that. {refusal}")


async def _watch(stage: Stage, screen: Screen) -> None:
    while True:
        screen.show(await stage.next_row())
