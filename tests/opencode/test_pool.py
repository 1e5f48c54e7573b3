import asyncio

import pytest
from structlog.testing import capture_logs

from band_opencode.core.model.problems import Unreachable
from band_opencode.opencode.process import pool as pools


class Rooms:
    def __init__(self, size, idle_timeout_s=600):
        self.pool, self.running = pools.Pool(size, idle_timeout_s), []

    def join(self, name):
        async def work():
            self.running.append(name)
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0)  # a process takes a while to end
                self.running.remove(name)

        return self.pool.join(work)

    async def settled(self):
        for _ in range(10):
            await asyncio.sleep(0)
        return self.running


async def test_rooms_are_admitted_in_order_and_keep_their_place_when_told_to_wait(monkeypatch):
    monkeypatch.setattr(pools, "ADMISSION_WAIT_S", 0)
    rooms = Rooms(1)
    a, b, gave_up, c = map(rooms.join, ["a", "b", "gave up", "c"])
    with pytest.raises(Unreachable, match="`max_processes` is 1"):
        await b.use()
    gave_up.release()
    assert (await rooms.settled(), rooms.pool.shortfall) == (["a"], 2)
    a.release()
    assert await rooms.settled() == ["b"]
    b.end()
    assert await rooms.settled() == ["c"]
    await rooms.pool.close()
    assert (rooms.running, c.task.done()) == ([], True)


async def test_only_the_longest_idle_process_makes_way_and_one_in_use_never_does():
    rooms = Rooms(3)
    a, b, c = map(rooms.join, "abc")
    for lease in (a, c, b, c):
        lease.release()
    await a.use()
    rooms.join("d")
    assert await rooms.settled() == ["a", "b", "d"]
    await rooms.pool.close()


async def test_an_idle_process_is_stopped():
    rooms = Rooms(1, idle_timeout_s=0)
    lease = rooms.join("a")
    assert await rooms.settled() == ["a"]
    lease.release()
    assert await rooms.settled() == []


async def test_a_lease_that_raises_is_logged_and_makes_way():
    async def broken():
        raise RuntimeError("a bug")

    rooms = Rooms(1)
    with capture_logs() as logs:
        rooms.pool.join(broken)
        rooms.join("next")
        assert await rooms.settled() == ["next"]
    assert [str(line["exc_info"]) for line in logs] == ["a bug"]
    await rooms.pool.close()
