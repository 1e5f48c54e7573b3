import asyncio

import pytest
from structlog.testing import capture_logs

from band_opencode.core.errors import StorageError
from band_opencode.tasks import Tasks


async def raises():
    raise OSError("too many open files")


async def returns():
    pass


async def waits_for_something_cancelled():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


@pytest.mark.parametrize("first_life", [raises, returns, waits_for_something_cancelled])
async def test_a_supervised_task_that_ends_is_logged_and_started_again(first_life):
    tasks, is_back = Tasks(), asyncio.Event()

    async def second_life():
        is_back.set()
        await asyncio.Event().wait()

    lives = iter([first_life, second_life])
    with capture_logs() as lines:
        tasks.supervise("listener", lambda: next(lives)())
        await asyncio.wait_for(is_back.wait(), 5)
        await tasks.close()
    assert [(line["log_level"], line["task"]) for line in lines] == [("error", "listener")]
    assert not tasks.failure.done()


async def test_work_with_an_end_is_repeated_until_it_returns():
    lives = [returns, returns, raises]
    await Tasks().run_to_end("posts", lambda: lives.pop()())
    assert lives == [returns]


@pytest.mark.parametrize("error", [StorageError("disk full"), KeyError("named by the owner")])
async def test_a_fatal_error_ends_the_owner(error):
    async def work():
        raise error

    tasks = Tasks(KeyError)
    tasks.supervise("listener", work)
    assert await asyncio.wait_for(tasks.failure, 5) is error


async def test_a_task_that_raises_while_it_is_cancelled_stays_ended():
    tasks, has_started = Tasks(), asyncio.Event()

    async def work():
        has_started.set()
        try:
            await asyncio.Event().wait()
        finally:
            await raises()

    task = tasks.supervise("listener", work)
    await has_started.wait()
    await asyncio.wait_for(tasks.close(), 5)
    assert isinstance(task.exception(), OSError)


async def test_work_that_swallows_its_cancellation_is_not_started_again():
    tasks, has_started = Tasks(), asyncio.Event()

    async def work():
        has_started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            asyncio.current_task().uncancel()

    task = tasks.supervise("listener", work)
    await has_started.wait()
    await asyncio.wait_for(tasks.close(), 5)
    assert task.cancelled()
