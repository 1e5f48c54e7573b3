"""The one HTTP session that all of the process's Band traffic shares."""

import functools
import ipaddress
import urllib.request

import aiohttp
from yarl import URL

from band_opencode import __version__
from band_opencode.band.errors import error_from
from band_opencode.band.wire import parse_json

KEY_HEADER = "X-API-Key"
MAX_CONNECTIONS = 512
MAX_REFUSAL_BYTES = 64 * 1024


def open_session() -> aiohttp.ClientSession:
    """Call it in the running loop, and close the session when done."""
    # aiohttp's own `trust_env` would read .netrc and the environment in a thread, for every request.
    proxies = urllib.request.getproxies_environment()

    @functools.lru_cache(maxsize=64)
    def proxy_for(origin: URL) -> URL | None:
        return choose_proxy(origin, proxies)

    async def use_proxy(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if proxies:
            request.update_proxy(proxy_for(request.url.origin()), None, None)
        return await send(request)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"band-opencode/{__version__}"},
        middlewares=(use_proxy, _raise_refused_upgrade),
    )


def choose_proxy(url: URL, proxies: dict[str, str]) -> URL | None:
    """`proxies` maps a scheme, `all` or `no` to the value of its `*_proxy` variable."""
    host = url.host or ""
    if _is_loopback(host) or urllib.request.proxy_bypass_environment(f"{host}:{url.port}", proxies):  # type: ignore[attr-defined]
        return None
    proxy = proxies.get(url.scheme) or proxies.get(url.scheme.replace("ws", "http")) or proxies.get("all")
    if not proxy:
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


async def read_at_most(response: aiohttp.ClientResponse, max_bytes: int) -> bytes | None:
    """The whole body, or None if there is more than `max_bytes` of it."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _raise_refused_upgrade(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Left alone, `ws_connect` would drop Band's reason, and would carry the key along a redirect."""
    response = await send(request)
    if response.status == 101 or "Upgrade" not in request.headers:
        return response
    async with response:
        body = parse_json(await read_at_most(response, MAX_REFUSAL_BYTES) or b"")
    raise error_from(response.status, response.headers, body, request.headers.get(KEY_HEADER, ""))
