"""Reads stored messages without the files in them. A prompt's message holds every file that its turn changed."""

import asyncio
import re
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Any

import httpx

from band_opencode.opencode.client import MAX_RESPONSE_BYTES, NoAnswer, TooLarge, decode
from band_opencode.opencode.v1.api import Instance

MAX_FIELD_BYTES = 200_000  # of a file in a tool call or an attachment; a room is shown far less
_LONGEST_OPENING = 5000  # it can include a path

# JSON escapes the quotes inside a string, so these match only where a value begins.
_OPENING = re.compile(
    rb'"(?:(?P<turn_diff>file":"(?:[^"\\]|\\.)*+","patch)'
    rb'|content|oldString|newString|patchText|diff|patch|before|after|url)":"'
)
_CHARACTERS = re.compile(rb'(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+')  # stops short of half an escape


async def get(instance: Instance, path: str, **params: str) -> tuple[Any, str | None]:
    """The response's JSON, and its cursor to older rows."""
    api, query = instance.api, params | instance.address()
    if api.needs_probe:
        await api.health()
    try:
        async with asyncio.timeout(api.call_timeout_s), api.request("GET", path, params=query) as response:
            if response.status_code == 200:
                with suppress(ValueError):
                    return decode(await _collect(response.aiter_bytes())), response.headers.get("X-Next-Cursor")
    except (httpx.RequestError, TimeoutError) as error:
        api.needs_probe = True
        raise NoAnswer("no answer") from error
    return await instance.call("GET", path, None, None, **params)  # it puts the refusal into words


async def _collect(chunks: AsyncIterable[bytes]) -> bytearray:
    kept, unread = bytearray(), b""
    allowance: int | None = None  # how much more to keep, while inside a value that may be long
    async for chunk in chunks:
        unread, at = unread + chunk, 0
        while True:
            if allowance is None:
                opening = _OPENING.search(unread, at)
                end = opening.end() if opening else max(at, len(unread) - _LONGEST_OPENING)
                kept += unread[at:end]
                at = end
                if opening is None:
                    break
                allowance = 0 if opening["turn_diff"] else MAX_FIELD_BYTES
            end = _end_of_characters(unread, at, len(unread))
            if end - at <= allowance:
                kept += unread[at:end]
            elif allowance >= 0:
                kept += unread[at : _end_of_characters(unread, at, at + allowance)]
                _drop_half_a_character(kept)
            allowance, at = allowance - (end - at), end
            if unread[at : at + 1] != b'"':
                break
            allowance = None
        unread = unread[at:]
        if len(kept) + len(unread) > MAX_RESPONSE_BYTES:
            raise TooLarge
    return kept + unread


def _end_of_characters(raw: bytes, start: int, limit: int) -> int:
    found = _CHARACTERS.match(raw, start, limit)
    return found.end() if found else start


def _drop_half_a_character(kept: bytearray) -> None:
    while kept[-1] & 0xC0 == 0x80:  # a continuation byte of UTF-8
        kept.pop()
    if kept[-1] >= 0xC0:
        kept.pop()
