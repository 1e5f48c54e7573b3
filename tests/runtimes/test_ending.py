import asyncio

import pytest

from band_opencode.runtimes.api1 import ending
from band_opencode.runtimes.api1.ending import Ending


def message(id, role="assistant", **info):
    return "message.updated", {"info": {"id": id, "role": role, "time": {"completed": 1}, "finish": "stop"} | info}


LAST = message("msg_3")
IDLE, BUSY = (("session.status", {"status": {"type": type}}) for type in ("idle", "busy"))


def after(*events):
    followed = Ending("msg_2")
    for event in events:
        followed.note(*event)
    return followed


async def test_a_run_has_ended_once_idle_follows_its_last_step():
    followed = after(LAST, LAST, BUSY)
    waiting = asyncio.create_task(followed.comes_after("msg_3"))
    await asyncio.sleep(0)
    assert not followed.is_complete
    followed.note(*IDLE)
    followed.note(*message("msg_2", "user"))
    assert await waiting
    assert followed.is_complete


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([LAST], id="no idle"),
        pytest.param([IDLE, LAST], id="an earlier turn's idle"),
        pytest.param([message("msg_1"), IDLE], id="an earlier turn's step"),
        pytest.param([message("msg_3", finish="tool-calls"), IDLE], id="a step that calls tools"),
        pytest.param([message("msg_3", error={"name": "APIError"}), IDLE], id="a failed step"),
        pytest.param([LAST, message("msg_4", "user"), IDLE], id="a steer or compaction"),
        pytest.param([LAST, IDLE, BUSY], id="another run"),
        pytest.param([LAST, ("gap", {}), IDLE], id="missed events"),
        pytest.param([LAST, ("message.part.updated", {}), IDLE], id="a late part"),
    ],
)
async def test_anything_else_leaves_it_to_a_reading_of_the_status(events, monkeypatch):
    monkeypatch.setattr(ending, "MAX_WAIT_FOR_IDLE_S", 0)
    followed = after(*events)
    assert (await followed.comes_after("msg_3"), followed.is_complete) == (False, False)
