"""With fewer processes than busy rooms, a room gives its process up between two prompts."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from band_opencode.confine.host import Confinement
from band_opencode.confine.launcher import Launcher
from band_opencode.core.model.problems import NoProcessFree
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.process import pool
from band_opencode.opencode.protocol import RoomContext, ToolServer
from band_opencode.settings import load_settings
from band_opencode.tasks import Tasks


async def test_a_room_with_more_messages_lets_a_waiting_room_go_first(tmp_path, monkeypatch):
    @asynccontextmanager
    async def start_a_process(*_):
        yield object()

    monkeypatch.setattr(Launcher, "run", start_a_process)
    monkeypatch.setattr(pool, "ADMISSION_WAIT_S", 0.01)
    (tmp_path / "project").mkdir()
    (config := tmp_path / "config.toml").write_text(
        'state_dir = "state"\n[agents.coder]\napi_key = "a-band-key"\ndirectory = "project"\nconfine = true\n'
    )
    settings = load_settings(config, environ={"HOME": str(tmp_path / "home"), "PATH": "/usr/bin:/bin"})
    policy, tools = settings.agents["coder"].policy, ToolServer("band_0", "token", (), asyncio.Future)
    async with aclosing(
        Confinement(lambda: settings, None, Secrets(), pool.Pool(1, 600), Tasks(), None)
    ) as confinement:
        chatty, nightly = (
            confinement.for_room(RoomContext(name, name, policy, tools, lambda _: None))._host for name in "ab"
        )
        first = await chatty.reach(for_a_new_prompt=True)
        with pytest.raises(NoProcessFree):
            await nightly.reach(for_a_new_prompt=True)
        assert await chatty.reach(for_a_new_prompt=True) is first  # it has not had its turn yet
        await chatty.work_ended()

        with pytest.raises(NoProcessFree):
            await chatty.reach(for_a_new_prompt=True)
        assert await nightly.reach(for_a_new_prompt=True) is not first
