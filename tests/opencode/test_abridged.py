import json
import tracemalloc

import pytest

from band_opencode.opencode.v1 import abridged


async def read(value, chunk_size):
    raw = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()

    async def chunks():
        for start in range(0, len(raw), chunk_size):
            yield raw[start : start + chunk_size]

    return json.loads(await abridged._collect(chunks()))


@pytest.mark.parametrize("chunk_size", [1, 2, 7, 100_000])
@pytest.mark.parametrize("limit", [20, 23, 27, 29])
async def test_only_files_are_cut_and_never_inside_a_character(chunk_size, limit, monkeypatch):
    monkeypatch.setattr(abridged, "MAX_FIELD_BYTES", limit)
    monkeypatch.setattr(abridged, "_LONGEST_OPENING", 40)
    long = '界"\\\x01é' * 20
    whole = {"text": f'"content":"{long}', "url": "short é", "patch": "a tool's own"}
    value = await read([{"file": 'a"b', "patch": long}, {"content": long}, whole], chunk_size)
    assert (value[0], value[2]) == ({"file": 'a"b', "patch": ""}, whole)
    assert long.startswith(value[1]["content"])
    assert 0 < len(value[1]["content"]) <= limit


async def test_a_turns_diff_is_never_held():
    async def chunks():
        yield b"["
        for _ in range(70):
            yield b'{"file":"a","patch":"'
            for _ in range(16):
                yield (b"+" * 4094 + b"\\n") * 16
            yield b'"},'
        yield b'"end"]'

    tracemalloc.start()
    try:
        kept = await abridged._collect(chunks())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert json.loads(kept) == [{"file": "a", "patch": ""}] * 70 + ["end"]
    assert peak < 1_000_000
