"""The report for people: totals, then what failed, then the rest, newest first."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import get_args

from band_opencode.cli.report import totals
from band_opencode.cli.terminal import cell, duration, table
from band_opencode.core.model.history import Ending
from band_opencode.core.model.usage import Usage, dollars
from band_opencode.core.output.text import counted, shorten
from band_opencode.store.history_reader import Row, Sum

MAX_ENTRIES = 500
MAX_ROOMS = 30
MAX_ITEMS = 50  # of one entry's commands, files, asks and refused hosts, each
MAX_TEXT_CHARS = 300
MAX_TITLE_CHARS = 40

_HEADINGS = ("AGENT", "ROOM", "REQUESTS", "FAILED", "TIME", "TOKENS", "CACHED", "COST")


def render(since: float, sums: Sequence[Sum], rows: Sequence[Row]) -> str:
    period = time.strftime("since %a %d %b %Y %H:%M %Z", time.localtime(since))
    if not sums:
        return f"No requests {period}."
    total, shown = totals.in_all(sums), rows[:MAX_ENTRIES]
    outcomes = ", ".join(f"{total.outcomes[name]:,} {name}" for name in get_args(Ending) if name in total.outcomes)
    parts = [
        f"{counted(total.requests, 'request')} {period}: {outcomes}\n{_spent(total.duration_s, total.usage)}",
        _totals_table(sums),
        *("\n".join(_entry(row)) for row in shown),
    ]
    if left_out := total.requests - sum(row.occurrences for row in shown):
        parts.append(
            f"And {counted(left_out, 'more request')}. Narrow it with --since, --agent or --room, or use --json."
        )
    return "\n\n".join(parts)


def _totals_table(sums: Sequence[Sum]) -> str:
    rooms, agents = totals.by_room(sums), totals.by_agent(sums)
    rows = [(room.agent, _title(room.room_title, room.room_id), *_figures(room.total)) for room in rooms[:MAX_ROOMS]]
    if len(agents) > 1:
        rows = [(agent, "(all rooms)", *_figures(total)) for agent, total in agents.items()] + rows
    rows.sort(key=lambda row: row[0])
    more = f"\nAnd {counted(len(rooms) - MAX_ROOMS, 'more room')}." if len(rooms) > MAX_ROOMS else ""
    return table([_HEADINGS, *rows]) + more


def _figures(total: totals.Total) -> tuple[str, ...]:
    usage, failed = total.usage, total.outcomes.get("failed", 0)
    tokens = (f"{usage.tokens:,}", f"{usage.cache_read_tokens:,}")
    return (f"{total.requests:,}", f"{failed:,}", duration(total.duration_s), *tokens, dollars(usage.cost_usd))


def _entry(row: Row) -> Iterator[str]:
    entry = json.loads(row.document)
    outcome = "FAILED" if row.is_failure else entry["outcome"]
    if shipped := entry.get("shipped"):  # an older entry has none
        is_plain = shipped["result"] in ("pushed", "no change") and entry["outcome"] in ("replied", "silent")
        outcome = shipped["result"] if is_plain else f"{outcome}, {shipped['result']}"
    when = time.strftime("%a %d %b %H:%M", time.localtime(row.ended_at))
    room = _title(entry["room_title"], entry["room_id"])
    yield cell(f"{outcome:9} {when}  {row.agent} in {room}  {entry['origin']}, for @{entry['who']}")
    yield _line("request", entry["request"])
    if about := entry.get("about"):
        yield _line("about", about)
    if row.occurrences > 1:
        yield _line("skipped", f"{row.occurrences:,} times, of which this is the newest")
    if entry["reason"]:
        yield _line("reason", entry["reason"])
    if answer := entry.get("answer"):
        yield _line("answer", answer)
    if shipped:
        yield _line("check", shipped["check"])
        state = shipped.get("pull_request") and f"(pull request: {shipped['pull_request']})"
        if shipped["branch"]:
            yield _line("branch", " ".join(filter(None, [shipped["branch"], shipped["link"], state])))
    usage = Usage(**entry["usage"])
    if entry["duration_s"] or usage.tokens:
        yield _line("took", ", ".join(filter(None, [_spent(entry["duration_s"], usage), entry.get("model")])))
    yield from _lines("ran", entry["commands"])
    yield from _lines("changed", entry["files"])
    asks = [f"{ask['decision']}, by {ask['by']}: {ask['what']}" for ask in entry["asks"]]
    yield from _lines("ask", asks)
    yield from _lines("blocked", entry.get("refused_hosts", ()))  # an older entry has none
    if entry["is_incomplete"]:
        yield _line("note", "It did more than one entry can hold.")


def _lines(label: str, items: Sequence[str]) -> Iterator[str]:
    yield from (_line(label, item) for item in items[:MAX_ITEMS])
    if len(items) > MAX_ITEMS:
        yield _line(label, f"… and {len(items) - MAX_ITEMS:,} more, which --json lists")


def _line(label: str, text: str) -> str:
    """Line breaks stay visible, since in a command they matter."""
    one_line = " ⏎ ".join(filter(None, map(str.strip, text.splitlines())))
    return f"  {label:7} {cell(shorten(one_line, MAX_TEXT_CHARS))}"


def _spent(duration_s: float, usage: Usage) -> str:
    cached = f", {usage.cached}" if usage.cache_read_tokens else ""
    return f"{duration(duration_s)}, {usage.tokens:,} tokens{cached}, {dollars(usage.cost_usd)}"


def _title(title: str, room_id: str) -> str:
    return shorten(title, MAX_TITLE_CHARS) or f"(untitled {room_id[:8]})"
