"""The demo without a terminal: a short conversation, which fails unless each of its steps really happens."""

import asyncio
import re

from band_opencode.cli.demo.screen import Screen
from band_opencode.cli.demo.stage import Stage
from band_opencode.core.errors import FatalError

TURN_TIMEOUT_S = 180
FILE_NAME = "hello.txt"
GREETING = "Hello from Band"
_ASK = re.compile(r"\*\*(?P<kind>Request|Question) (?P<number>\d+):\*\* (?P<subject>.*)")


async def run(stage: Stage, screen: Screen) -> None:
    screen.note("There is no terminal, so here is a short tour. Run it on a terminal to chat.\n")
    await _converse(stage, screen, "Hello! Who are you?")
    if not await _converse(stage, screen, f"Write {FILE_NAME} saying {GREETING}"):
        raise FatalError(f"The tour failed: the agent never asked to write {FILE_NAME}.")
    screen.note("\nThe work is on the room's own branch. Review it, then ship it: the check must pass first.\n")
    await _converse(stage, screen, "/diff branch")
    await _converse(stage, screen, "/ship Add a greeting", ending="Pushed |There is nothing to ship")
    content = stage.pushed_file(FILE_NAME)
    if GREETING.casefold() not in content.casefold():
        raise FatalError(f"The tour failed: the agent did not write the greeting to {FILE_NAME}.")
    screen.note(f"\nRead from the branch on the remote, {FILE_NAME}:\n{content}")
    screen.note("Work can also start by itself.\n")
    await _converse(stage, screen, "/schedule in 1s Hello again! Say hello, and do nothing else.", notices=1)


async def _converse(stage: Stage, screen: Screen, request: str, notices: int = 0, ending: str = "") -> bool:
    """Follow one turn to its reply, which comes after `notices` messages of the bridge's and starts with `ending`.

    True if the file's approval was part of it.
    """

    def say(text: str) -> None:
        screen.said("you", text)
        stage.say(text)

    say(request)
    has_approved = False
    try:
        async with asyncio.timeout(TURN_TIMEOUT_S):
            while True:
                screen.show(row := await stage.next_row())
                if row.type == "error":
                    raise FatalError("The tour failed: the agent reported the error above.")
                if row.type != "text":
                    continue
                if ask := _ASK.match(row.text):
                    # Nobody is watching, so a real model gets the one thing that the tour asked for.
                    is_expected = ask["kind"] == "Request" and re.search(rf"change `(\S*/)?{FILE_NAME}`\?$", ask[0])
                    say(f"{'approve' if is_expected else 'reject'} {ask['number']}")
                    has_approved |= bool(is_expected)
                    notices += 1  # the answer is acknowledged
                elif notices:
                    notices -= 1
                elif re.match(ending, row.text):
                    break
            while stage.is_working:  # noqa: ASYNC110 - a model can reply and work on, and `/ship` would be refused
                await asyncio.sleep(0.05)
            return has_approved
    except TimeoutError:
        raise FatalError(f"The tour failed: the agent did not reply in {TURN_TIMEOUT_S} s.") from None
