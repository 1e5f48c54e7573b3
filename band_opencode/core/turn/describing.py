"""The words for a change, in its commit and its pull request: a person's title, else the model's, else its reply."""

import re
import unicodedata
from dataclasses import replace

from band_opencode.core import findings
from band_opencode.core.events import ToolDescription
from band_opencode.core.model.chat import with_handles
from band_opencode.core.output.text import one_line, shorten
from band_opencode.core.room import Room
from band_opencode.core.state import Turn

MAX_TITLE_CHARS = 200
MAX_DEFAULT_TITLE_CHARS = 72
MAX_SUMMARY_CHARS = 4_000
MAX_REASON_CHARS = 1_000


def take_the_models_words(room: Room, said: ToolDescription) -> None:
    turn, task = room.state.undecided_turn(said.turn), room.state.task
    if turn is None or turn.is_delivering or task.worktree is None:
        return
    title, summary = one_line(fitted(room, said.title), MAX_TITLE_CHARS), fitted(room, said.summary)
    task.worktree = replace(task.worktree, title=title, summary=summary)
    turn.request = turn.request.with_shipping(held_back=shorten(fitted(room, said.held_back), MAX_REASON_CHARS))


def note_changes(room: Room, turn: Turn) -> None:
    """A session's first message may be a mere greeting, so the first turn that changes files names the work."""
    if turn.account.files and not turn.is_delivering:
        name_the_work(room, turn)


def name_the_work(room: Room, turn: Turn) -> None:
    task = room.state.task
    if task.worktree and not task.worktree.title:
        title, summary = _from_the_reply(room, turn)
        task.worktree = replace(task.worktree, title=title, summary=summary)


def title_and_summary(room: Room, turn: Turn) -> tuple[str, str]:
    task = room.state.task
    assert task.worktree
    title, summary = task.worktree.title, task.worktree.summary
    if not title:
        title, summary = _from_the_reply(room, turn)
    title = one_line(fitted(room, turn.request.shipping.title or title), MAX_TITLE_CHARS)
    return title or task.worktree.branch, summary


def commit_message(room: Room, turn: Turn) -> str:
    return "\n\n".join(filter(None, [*title_and_summary(room, turn), f"Requested-by: {asker(room, turn)}"]))


def asker(room: Room, turn: Turn) -> str:
    origin = turn.request.origin
    who = turn.request.asker
    return one_line(fitted(room, f"{who} ({'in Band' if origin.is_message else origin.label})"), MAX_TITLE_CHARS)


def _from_the_reply(room: Room, turn: Turn) -> tuple[str, str]:
    """Its first sentence is the title."""
    reply = fitted(room, turn.account.answer)
    first = re.split(r"(?<=[.!?:])\s|\n", reply.lstrip("#*- "), maxsplit=1)[0].rstrip(".:* ")
    fallback = room.state.task.title if turn.request.shipping.is_asked else turn.request.body
    title = one_line(first or fitted(room, fallback), MAX_DEFAULT_TITLE_CHARS)
    return title, "" if reply.rstrip(".") == title else reply


def handles(room: Room) -> tuple[str, ...]:
    return tuple(sorted({"someone", room.owner.label, *(person.label for person in room.roster)}))


def fitted(room: Room, text: str, limit: int = MAX_SUMMARY_CHARS) -> str:
    """On a forge, a Band handle after an @ would notify a stranger of that name."""
    text = "".join(each for each in text if each in "\n\t" or unicodedata.category(each) not in ("Cc", "Cf"))
    text = findings.without_tokens(room.agent.secrets.mask(with_handles(text, room.roster)))
    mention = rf"(?<![A-Za-z0-9])@+(?={'|'.join(map(re.escape, handles(room)))})"  # `_@olive_` is one too
    return shorten(re.sub(mention, "", text, flags=re.IGNORECASE).strip(), limit)
