"""The numbered formats of a state file. A file's format is the number of migrations that it has had.

A released migration never changes. So it works on SQL and plain JSON, and imports none of today's types.
"""

import sqlite3
from collections.abc import Callable

from band_opencode.store.migrations import format_1, format_2, format_3

Migration = Callable[[sqlite3.Connection], None]

MIGRATIONS: tuple[Migration, ...] = (format_1.migrate, format_2.migrate, format_3.migrate)
