"""The HTTP connections that all of the process's agents share, and the proxy and TLS settings for Band."""

import asyncio
import ipaddress
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, partial

import httpx

from band_opencode import __version__
from band_opencode.band.pool import Pool
from band_opencode.tasks import Tasks

KEY_HEADER = "X-API-Key"
USER_AGENT = f"band-opencode/{__version__}"
MAX_CONNECTIONS = 512
KEEP_ALIVE_S = 15


class Session:
    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(MAX_CONNECTIONS)  # a request holds one
        self._proxies = urllib.request.getproxies_environment()
        self._pools: dict[str | None, Pool] = {}  # by proxy

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()  # the system's certificates, or those in SSL_CERT_FILE

    def proxy_for(self, url: httpx.URL) -> str | None:
        return choose_proxy(url, self._proxies)

    def pool_for(self, url: httpx.URL) -> Pool:
        proxy = self.proxy_for(url)
        return self._pools.setdefault(proxy, Pool(partial(self._new_transport, proxy)))

    def new_client(self, url: str) -> httpx.AsyncClient:
        """For a service other than Band, with the same proxy and certificates. The caller sets its deadlines."""
        transport = self._new_transport(self.proxy_for(httpx.URL(url)), connections=4)
        return httpx.AsyncClient(transport=transport, headers={"User-Agent": USER_AGENT}, timeout=None, trust_env=False)

    async def close_idle(self, for_s: float = 0) -> None:
        for pool in list(self._pools.values()):
            await pool.close_idle(for_s)

    def _new_transport(self, proxy: str | None, connections: int = 1) -> httpx.AsyncBaseTransport:
        limits = httpx.Limits(max_connections=connections, keepalive_expiry=KEEP_ALIVE_S)
        try:
            via = httpx.Proxy(proxy, ssl_context=self.tls_for(proxy)) if proxy else None
            if via and (via.url.port or 0) > 65535:  # httpx would crash on it when it connects
                raise ValueError("not a port")
            return httpx.AsyncHTTPTransport(verify=self.tls, limits=limits, proxy=via)
        except (ValueError, ImportError, httpx.InvalidURL):  # ImportError is httpx's answer to a SOCKS proxy
            raise httpx.ProxyError("The proxy variable does not name an HTTP proxy") from None

    def tls_for(self, url: str) -> ssl.SSLContext | None:
        return self.tls if url.lower().startswith(("https:", "wss:")) else None


@asynccontextmanager
async def open_session() -> AsyncIterator[Session]:
    session, tasks = Session(), Tasks()

    async def close_unused() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_S / 5)
            await session.close_idle(for_s=KEEP_ALIVE_S)

    tasks.supervise("closing unused connections", close_unused)
    try:
        yield session
    finally:
        await tasks.close()
        await session.close_idle()


def choose_proxy(url: httpx.URL, proxies: dict[str, str]) -> str | None:
    """`proxies` maps a scheme, `all` or `no` to the value of its `*_proxy` variable."""
    port = url.port or (443 if url.scheme in ("https", "wss") else 80)
    if _is_loopback(url.host) or urllib.request.proxy_bypass_environment(f"{url.host}:{port}", proxies):  # type: ignore[attr-defined]
        return None
    proxy = proxies.get(url.scheme) or proxies.get(url.scheme.replace("ws", "http")) or proxies.get("all")
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
