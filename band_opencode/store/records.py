"""The records that a state file holds as JSON. With its tables, their schemas are the stored format."""

import sqlite3
from typing import Annotated, Any, NewType, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter

from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.requests import Request
from band_opencode.core.model.usage import Ledger
from band_opencode.core.output.posts import Item
from band_opencode.core.state import RoomState

T = TypeVar("T")


def _built_at_first_use(record: Any) -> TypeAdapter[Any]:
    """For a quick start. pydantic takes no config for a bare dataclass, hence the `NewType`."""
    return TypeAdapter(NewType("Record", record), config=ConfigDict(defer_build=True))  # type: ignore[arg-type]


STATE: TypeAdapter[RoomState] = _built_at_first_use(RoomState)
REQUEST: TypeAdapter[Request] = _built_at_first_use(Request)
HISTORY_ENTRY: TypeAdapter[HistoryEntry] = _built_at_first_use(HistoryEntry)
LEDGER: TypeAdapter[Ledger] = _built_at_first_use(Ledger)
ITEM: TypeAdapter[Item] = _built_at_first_use(Annotated[Item, Field(discriminator="kind")])

# Every place that holds a record, as the query that reads them all.
BY_QUERY: dict[str, TypeAdapter[Any]] = {
    "SELECT state FROM rooms": STATE,
    "SELECT request FROM queue": REQUEST,
    "SELECT value FROM facts WHERE key = 'ledger'": LEDGER,
    "SELECT entry FROM history": HISTORY_ENTRY,
    "SELECT item FROM outbox": ITEM,
}


def parse(adapter: TypeAdapter[T], document: str) -> T:
    """An unknown field is an error: ignoring it would silently lose what it held."""
    return adapter.validate_json(document, extra="forbid")


def check_all(db: sqlite3.Connection) -> None:
    for query, adapter in BY_QUERY.items():
        for (document,) in db.execute(query):
            parse(adapter, document)
