from band_opencode.standins.model import Call, Say

TOOLS = '''
import pathlib
import threading


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


async def explode() -> str:
    raise RuntimeError("the database password is hunter2")


def block(marker: str) -> str:
    pathlib.Path(marker).touch()
    threading.Event().wait()
'''


async def start_with_tools(world):
    (world.folder / "operator_tools.py").write_text(TOOLS)
    world.config["agents"]["coder"]["custom_tools"] = [f"operator_tools:{name}" for name in ("add", "explode", "block")]
    await world.prepare()
    world.daemon.environment["PYTHONPATH"] = str(world.folder)
    await world.start_again()
    return world.chat


async def call(chat, tool, **arguments):
    return await chat.ask("use it", Call(tool, arguments), lambda request: Say(request.tool_results[-1]))


async def test_a_custom_tool_is_named_scoped_and_ungated_like_a_band_tool(world):
    sibling = world.add_chat(agent=world.add_agent("sibling"))
    chat = await start_with_tools(world)
    assert await call(chat, "add", a=40, b=2) == "42"
    offered = world.model.requests[-1].offered_name
    assert offered("add").removesuffix("add") == offered("band_no_reply").removesuffix("band_no_reply")
    await chat.hears("42", "tool_result")
    assert [event["name"] for event in chat.tool_events("tool_call")] == ["add"]
    assert "integer" in await call(chat, "add", a="forty")

    await sibling.ask("hello", Say("Hi."))
    assert not [tool for tool in world.model.requests[-1].tools if tool.endswith("_add")]


async def test_a_tool_that_raises_or_blocks_harms_no_other_room(world):
    stuck = world.add_chat()
    chat = await start_with_tools(world)
    blocked = stuck.say("block", Call("block", {"marker": str(world.folder / "blocking")}))
    await world.until((world.folder / "blocking").exists)

    assert await call(chat, "explode") == "explode failed with RuntimeError. The operator's log has more."
    assert await call(chat, "add", a=1) == "2"
    assert stuck.status(blocked) == "processing"
    assert await stuck.command("/stop") == "Stopped."
    assert await call(stuck, "add", a=2) == "3"
    assert await world.daemon.stop() == 0
