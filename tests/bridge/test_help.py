import asyncio

from tests.support.fake_runtime import FakeRuntime


async def test_help_answers_while_opencode_hangs(world, monkeypatch):
    monkeypatch.setattr("band_opencode.core.commands.HELP_WAITS_S", 0.01)
    monkeypatch.setattr(FakeRuntime, "perform", lambda _self, _job: asyncio.Future())
    answer = await (await world.start()).command("/help")
    assert ("`/status`" in answer, "OpenCode did not answer in time." in answer) == (True, True)
