from contextlib import closing

import pytest

from band_opencode.core.model.usage import DAY_S
from band_opencode.store import history
from band_opencode.store.journal import Journal
from tests.support.history import ROOM_ID, entry, record


@pytest.mark.parametrize(("days_kept", "max_entries", "kept"), [(2, 10_000, 201), (90, 150, 150)])
def test_the_file_stays_flat_once_either_limit_is_met(tmp_path, monkeypatch, days_kept, max_entries, kept):
    monkeypatch.setattr(history, "MAX_ENTRIES", max_entries)
    path, sizes = tmp_path / "coder.sqlite3", []
    for first in range(0, 3000, 500):
        with closing(Journal(path)) as journal:
            journal.history.days_kept = days_kept
            numbers = range(first, first + 500)
            record(journal, [entry(id=f"{number:04}", ended_at=number * DAY_S / 100) for number in numbers])
            assert [found.id for found in journal.history.recent(ROOM_ID, 3000)] == [
                f"{n:04}" for n in numbers[::-1][:kept]
            ]
        sizes.append(path.stat().st_size)
    assert max(sizes) <= sizes[0] * 1.1
