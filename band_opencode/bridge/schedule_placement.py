"""Gives each schedule in the config to the room that it names. A room may be joined, left or renamed at any time."""

from collections.abc import Callable, Iterable, Mapping

import structlog

from band_opencode.bridge.titles import Titles, UnknownRoom
from band_opencode.core.events import SchedulesConfigured
from band_opencode.core.model.schedules import ScheduledWork
from band_opencode.settings.tables import ScheduleTable

log = structlog.get_logger()


class SchedulePlacement:
    def __init__(self, rooms_with_schedules: Iterable[str], tell: Callable[[str, SchedulesConfigured], object]) -> None:
        self.problems: list[str] = []
        self._tell = tell
        # What each room was last told. At the start, any room that has schedules may hold one from an older config.
        self._placed: dict[str, dict[str, ScheduledWork] | None] = dict.fromkeys(rooms_with_schedules)

    def place(self, tables: Mapping[str, ScheduleTable], titles: Titles) -> None:
        wanted: dict[str, dict[str, ScheduledWork]] = {room_id: {} for room_id in self._placed if room_id in titles}
        problems = []
        for name, table in tables.items():
            try:
                wanted.setdefault(titles.find(table.room), {})[name] = ScheduledWork(
                    table.prompt, table.cron, table.fresh, table.ship
                )
            except UnknownRoom as error:
                problems.append(f"Schedule {name} cannot run. {error}")
        for problem in set(problems) - set(self.problems):
            log.error("a schedule has no room", cause=problem)
        self.problems = problems
        for room_id, by_name in wanted.items():
            if self._placed.get(room_id) != by_name:
                self._placed[room_id] = by_name
                self._tell(room_id, SchedulesConfigured(by_name))
