import asyncio
import subprocess
import sys

import pytest

from band_opencode.core.errors import SetupError
from band_opencode.tools import custom, toolbox
from band_opencode.tools.custom import load_custom_tools

MODULE = '''
from __future__ import annotations
import asyncio, dataclasses, sys, threading

gate, entered, cancelled = threading.Event(), [], threading.Event()

@dataclasses.dataclass
class Point:
    x: int

def add(a: int, json: int = 2) -> int:
    """Add two numbers."""
    return a + json

async def move(chat_id: str, call: Point): return {"room": chat_id, "to": Point(call.x + 1)}
def crash(): raise ValueError("/private/path")
def leave(): sys.exit(3)
async def leave_async(): sys.exit(3)
def exhausted(): next(iter(()))
def block(): entered.append(1); gate.wait()
async def block_async(): block()
async def block_in_pool(): await asyncio.to_thread(block)
async def nap():
    try: await asyncio.sleep(3600)
    finally: cancelled.set()

def untyped(a): ...
def starred(*a: int): ...
def opaque(a: threading.Event): ...
def unresolved(a: Missing): ...
def band_get_board(): ...
'''


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "operator_tools.py").write_text(MODULE)
    (tmp_path / "operator_exits.py").write_text("raise SystemExit(1)")
    monkeypatch.syspath_prepend(tmp_path)
    yield (module := __import__("operator_tools"))
    module.gate.set()
    del sys.modules["operator_tools"]


def load(*names):
    return load_custom_tools([name if ":" in name else f"operator_tools:{name}" for name in names])


async def test_functions_become_tools_with_the_same_checks(bench, module):
    add, _ = tools = load("add", "move")
    assert (add.description, add.schema["required"]) == ("Add two numbers.", ["a"])
    assert add.schema["properties"] == {"a": {"type": "integer"}, "json": {"type": "integer", "default": 2}}
    await bench.equip(custom=tools)
    assert await bench.ok("add", a=1) == "3"
    assert await bench.ok("move", call={"x": 1}) == {"room": bench.room.id, "to": {"x": 2}}
    assert "a: Input should be" in await bench.error("add", a="one")
    assert bench.room.id in await bench.error("move", chat_id="other", call={"x": 1})
    bench.turn = None
    assert "only in a turn" in await bench.error("add", a=1)


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        (["operator_tools:"], "module:function"),
        (["operator_absent:f"], "No module named"),
        (["operator_exits:f"], "SystemExit"),
        (["absent"], "has no function"),
        (["Point"], "has no function"),
        (["untyped"], "type annotation"),
        (["starred"], "ordinary named parameter"),
        (["opaque"], "JSON can carry"),
        (["unresolved"], "Missing"),
        (["x" * 51], "at most 50"),
        (["band_get_board"], "another tool"),
        (["add", "add"], "another tool"),
    ],
)
def test_a_bad_entry_stops_the_start_with_one_line(module, names, problem):
    with pytest.raises(SetupError, match=problem) as error:
        load(*names)
    assert "\n" not in str(error.value)


def test_every_full_name_fits_with_the_longest_prefix(module):
    prefix = "p" * 16
    with pytest.raises(SetupError, match="at most 38"):
        load_custom_tools([f"operator_tools:{'x' * 39}"], prefix)
    assert max(len(tool.name) for group in custom.GROUPS.values() for tool in group) <= custom.longest_name(prefix)


@pytest.mark.parametrize("name", ["crash", "leave", "leave_async", "exhausted"])
async def test_a_tool_that_raises_gives_an_error_without_internals(bench, module, name):
    await bench.equip(custom=load(name))
    assert f"{name} failed with" in (error := await bench.error(name))
    assert "private" not in error


@pytest.mark.parametrize("name", ["block", "block_async"])
async def test_a_tool_that_blocks_uses_up_only_its_own_rooms_share(bench, module, name):
    await bench.equip(custom=load(name))
    calls = [asyncio.create_task(bench.ok(name)) for _ in range(custom.MAX_CALLS_PER_TOOL_AND_ROOM)]
    await bench.band.until(lambda: len(module.entered) == len(calls))
    assert "still running" in await bench.error(name)
    bench.turn.room_id = "another"
    calls.append(asyncio.create_task(bench.ok(name, chat_id="another")))
    await bench.band.until(lambda: len(module.entered) == len(calls))
    module.gate.set()
    assert set(await asyncio.gather(*calls)) == {"Done."}


async def test_an_async_tool_is_cancelled_at_the_deadline(bench, module, monkeypatch):
    monkeypatch.setattr(toolbox, "CALL_TIMEOUT_S", 0.05)
    await bench.equip(custom=load("nap"))
    assert "did not finish" in await bench.error("nap")
    await bench.band.until(module.cancelled.is_set)


def test_blocked_tools_do_not_hold_up_the_exit(module, tmp_path):
    program = f"""
import asyncio, sys, types
sys.path.insert(0, {str(tmp_path)!r})
import operator_tools
from band_opencode.tools.custom import load_custom_tools

async def main():
    call = types.SimpleNamespace(caller=types.SimpleNamespace(room_id="room"))
    tools = load_custom_tools(["operator_tools:" + name for name in ("block", "block_async", "block_in_pool")])
    tasks = [asyncio.create_task(tool.run(call)) for tool in tools]
    while len(operator_tools.entered) < len(tasks):
        await asyncio.sleep(0.01)

asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
