"""The runtime by itself, for orders of events that a room cannot bring about at will."""

import asyncio
from contextlib import AsyncExitStack, aclosing, nullcontext
from unittest.mock import AsyncMock, Mock

import pytest
from structlog.testing import capture_logs

from band_opencode.core.effects import Prompt
from band_opencode.core.jobs import Choose
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.problems import Bug, Problem, Unreachable
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Session
from band_opencode.opencode.acp import runtime as acp_runtime
from band_opencode.opencode.acp.launcher import Launcher
from band_opencode.opencode.acp.link import Link
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.pool import Pool
from band_opencode.opencode.protocol import RoomContext, ToolServer
from band_opencode.standins.model import ScriptedModel
from band_opencode.standins.opencode import opencode_environment
from tests.support.scripted_acp import ScriptedAcp


async def test_a_session_is_kept_a_prompt_runs_once_and_a_late_change_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(acp_runtime, "LOCK_WAIT_S", 0.01)
    monkeypatch.setattr("band_opencode.opencode.project.Project.ensure_tools", lambda *_: asyncio.sleep(0))
    hinted = asyncio.Event()
    async with ScriptedModel() as model, aclosing(Connections()) as connections:
        environment = opencode_environment(tmp_path / "home", model.base_url)
        agent = ScriptedAcp(tmp_path, environment)
        tools = ToolServer("band_t", "token", ("band",), lambda: asyncio.sleep(0, model.base_url))
        context = RoomContext("room", "Title", Policy(directory=str(tmp_path)), tools, lambda _: hinted.set())
        launcher, pool = Launcher(connections, Secrets(), environment, tmp_path / "acp"), Pool(1, 600)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(pool.close)
            runtime = acp_runtime.AcpRuntime(launcher, pool, context)
            with pytest.raises(Problem, match=r"could not resume session `ses_unknown`.*`/new`") as failure:
                await runtime.prepare(Session("ses_unknown"), Choices())
            assert (type(failure.value), agent.methods()) == (Problem, ["initialize"])

            session, prompt_id = await runtime.prepare(None, Choices())
            for _ in range(2):
                await runtime.send(session, Prompt(prompt_id, "system", "/review this", Choices()), [])
                while (await runtime.observe(session, prompt_id)).progress is not Progress.ENDED:
                    await hinted.wait()
                    hinted.clear()
                await runtime.prepare(session, Choices())
            assert [request.user_text for request in model.requests] == ["/review this"]

            async with runtime._write_lock:
                with pytest.raises(Problem, match="nothing was changed"):
                    await runtime.perform(Choose(session, Choices(mode="plan")))
            await runtime.prepare(session, Choices())
            assert agent.calls("session/set_config_option") == []

            agent.behave("dies_on_change")
            with pytest.raises(Problem, match="stopped answering"):
                await runtime.perform(Choose(session, Choices(mode="plan")))
            agent.behave()
            assert (await runtime.prepare(session, Choices("scripted/smart", "high", "plan")))[0] == session
            assert agent.methods()[-5:] == ["initialize", "resume", *["set_config_option"] * 3]
            assert [c["configId"] for c in agent.calls("session/set_config_option")[1:]] == ["model", "effort", "mode"]
            assert agent.calls("session/resume")[0]["mcpServers"] == agent.calls("session/new")[0]["mcpServers"]
    assert list((tmp_path / "acp").iterdir()) == []


async def test_a_stopped_prompt_with_no_process_is_observed_without_waiting_for_one(monkeypatch):
    monkeypatch.setattr("band_opencode.opencode.process.pool.ADMISSION_WAIT_S", 0)
    pool, session = Pool(1, 600), Session("ses_a")
    pool.join(asyncio.Event().wait)  # another room has the only process
    runtime = acp_runtime.AcpRuntime(Mock(), pool, Mock())
    await runtime.abort(session)
    with pytest.raises(Unreachable):  # only OpenCode knows whether a prompt from before a restart was ever sent
        await runtime.observe(session, "msg_earlier")

    with monkeypatch.context() as patch:
        patch.setattr(runtime, "_process", lambda _: nullcontext(AsyncMock()))
        await runtime.send(session, Prompt("msg_sent", "system", "text", Choices()), [])
    await runtime.abort(session)
    assert (await runtime.observe(session, "msg_sent")).progress is Progress.INTERRUPTED

    with pytest.raises(Unreachable):
        await runtime.send(session, Prompt("msg_unsent", "system", "text", Choices()), [])
    with pytest.raises(Unreachable):  # the earlier stop says nothing of this prompt
        await runtime.observe(session, "msg_unsent")
    await runtime.abort(session)
    assert (await runtime.observe(session, "msg_unsent")).progress is Progress.LOST
    await pool.close()


async def test_a_prompt_task_that_raises_is_logged_and_the_room_hears_of_it(monkeypatch):
    connection = Mock(prompt=AsyncMock(side_effect=RuntimeError("a bug")))
    monkeypatch.setattr("acp.connect_to_agent", lambda *_: connection)
    hinted = asyncio.Event()
    link = Link(Mock(), hinted.set, Mock())
    link.session_id = "ses_a"
    with capture_logs() as logs:
        link.prompt("msg_a", "text", [])
        await hinted.wait()
    assert (type(link.failure), link.is_prompting) == (Bug, False)
    assert [line["event"] for line in logs] == ["a prompt over acp failed"]
