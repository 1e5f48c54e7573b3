"""`send`: give an agent a request, through the running daemon."""

import os
import sys
import time
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from band_opencode.cli.daemons import GONE, NotRunning, find_room
from band_opencode.core.errors import FatalError
from band_opencode.core.model.requests import MAX_REQUEST_CHARS
from band_opencode.core.output.text import is_visible
from band_opencode.ops import control

MAX_KEY_CHARS = 200
RESTART_WAIT_S = 60
RETRY_EVERY_S = 0.5


def run(args: Namespace) -> int:
    text, key = _text(args.text), _key(args.id)
    path, agent, room_id = find_room(args)
    send = control.Send(agent, room_id, key, text, args.fresh, args.ship)
    stored = _accepted(_ask_across_a_restart(args, path, agent, send, control.ANSWER_TIMEOUT_S))
    if not args.wait:
        print(stored.text, file=sys.stderr)
        return 0
    outcome = _ask_across_a_restart(args, path, agent, control.AwaitOutcome(agent, key), None)
    if outcome.text:
        print(outcome.text)
    _accepted(outcome)
    return 0


def _text(words: list[str]) -> str:
    raw = sys.stdin.buffer.read(4 * MAX_REQUEST_CHARS + 4) if words == ["-"] else os.fsencode(" ".join(words))
    text = raw.decode("utf-8-sig", errors="replace")  # a piped log is often not quite UTF-8
    if len(text) > MAX_REQUEST_CHARS:
        raise FatalError(f"The text is over {MAX_REQUEST_CHARS:,} characters. Put it in a file in the project instead.")
    if not is_visible(text):
        raise FatalError("The text is empty, so nothing was sent.")
    return text.replace("\r\n", "\n").strip()


def _key(given: str | None) -> str:
    """A request without one gets its own, so that sending it again after a restart is safe."""
    if given is None:
        return uuid4().hex
    if not given.strip() or len(given) > MAX_KEY_CHARS or not given.isprintable():
        raise FatalError(f"--id must be 1 to {MAX_KEY_CHARS} printable characters.")
    return given


def _ask_across_a_restart(
    args: Namespace, path: Path, agent: str, order: control.Order, timeout_s: float | None
) -> control.Answer:
    while True:
        with suppress(*GONE):
            return control.ask(path, order, timeout_s)
        path = _wait_for_the_next_daemon(Namespace(**vars(args) | {"agent": agent}))


def _wait_for_the_next_daemon(args: Namespace) -> Path:
    deadline = time.monotonic() + RESTART_WAIT_S
    while time.monotonic() < deadline:
        time.sleep(RETRY_EVERY_S)
        with suppress(FatalError):
            return find_room(args)[0]
    raise NotRunning("The daemon has stopped. A request that it had stored goes on when it starts again.")


def _accepted(answer: control.Answer) -> control.Answer:
    if answer.error:
        raise FatalError(answer.error)
    return answer
