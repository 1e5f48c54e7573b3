from collections import Counter
from types import SimpleNamespace

from band_opencode import tasks


async def test_a_long_line_moves_in_batches_at_the_same_rate(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    stopped_clock = SimpleNamespace(time=lambda: 100.0)
    monkeypatch.setattr(tasks, "asyncio", SimpleNamespace(sleep=sleep, get_running_loop=lambda: stopped_clock))
    pacer = tasks.Pacer(4, in_batches=True)
    for _ in range(13):
        await pacer.wait(0)
    assert Counter(filter(None, waits)) == {0.25: 1, 0.5: 1, 0.75: 1, 1: 1, 2: 4, 3: 4}
