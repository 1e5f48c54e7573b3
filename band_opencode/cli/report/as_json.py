"""The report for programs. Entries are passed on as they are stored, one on a line."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from band_opencode.cli.report import totals
from band_opencode.store.history_reader import Row, Sum

_C1_CONTROL = re.compile(rb"\xc2([\x80-\x9f])")  # JSON allows these unescaped, and a terminal may obey them
_ENTRIES_AT_ONCE = 500


def render(since: float, sums: Sequence[Sum], rows: Sequence[Row]) -> Iterator[bytes]:
    agents = totals.by_agent(sums)
    summary = {
        "since": since,
        "totals": _fields(totals.in_all(sums)),
        "agents": [{"agent": agent, **_fields(total)} for agent, total in agents.items()],
        "rooms": [
            {"agent": room.agent, "room_id": room.room_id, "room_title": room.room_title, **_fields(room.total)}
            for room in totals.by_room(sums)
        ],
    }
    yield json.dumps(summary).encode().removesuffix(b"}") + b', "entries": [\n'
    openings = {agent: b'{"agent":%b,' % json.dumps(agent).encode() for agent in agents}
    for start in range(0, len(rows), _ENTRIES_AT_ONCE):
        entries = b",\n".join(openings[row.agent] + row.document[1:] for row in rows[start : start + _ENTRIES_AT_ONCE])
        yield (b",\n" if start else b"") + _C1_CONTROL.sub(lambda found: b"\\u%04x" % ord(found[1]), entries)
    yield b"\n]}\n"


def _fields(total: totals.Total) -> dict[str, Any]:
    usage = asdict(total.usage) | {"cost_usd": round(total.usage.cost_usd, 8)}
    return {"requests": total.requests, "outcomes": total.outcomes, "duration_s": total.duration_s, "usage": usage}
