"""`report`: what the agents have done, from their state files."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from band_opencode.cli.report import as_json, as_text
from band_opencode.cli.report.selection import find_rooms, find_state_files, parse_since
from band_opencode.store.history_reader import HistoryReader, Row, Selection, Sum, Unreadable, read_history

T = TypeVar("T")


def run(args: Namespace) -> int:
    since = parse_since(args.since, time.time())
    histories = _Histories(find_state_files(args))
    room_ids = None
    if args.room is not None:
        room_ids = find_rooms(args.room, [room for rooms in histories.read(HistoryReader.rooms) for room in rooms])
    selection = Selection(since, room_ids)

    def read(history: HistoryReader) -> tuple[list[Sum], list[Row]]:
        rows = history.all_rows(selection) if args.json else history.first_rows(selection, as_text.MAX_ENTRIES)
        return history.sums(selection), rows

    sums, rows = list[Sum](), list[Row]()
    for its_sums, its_rows in histories.read(read):
        sums += its_sums
        rows += its_rows
    rows.sort(reverse=True)

    try:
        if args.json:
            sys.stdout.buffer.writelines(as_json.render(since, sums, rows))
        else:
            print(as_text.render(since, sums, rows))
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python flushes once more when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1 if histories.unreadable else 0


class _Histories:
    """A file that cannot be read is named once, and does not hide the other agents' work."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self.unreadable: set[Path] = set()

    def read(self, query: Callable[[HistoryReader], T]) -> Iterator[T]:
        for path in sorted(set(self._paths) - self.unreadable):
            try:
                with read_history(path) as history:
                    yield query(history)
            except Unreadable as error:
                self.unreadable.add(path)
                print(f"band-opencode: {error}", file=sys.stderr)
