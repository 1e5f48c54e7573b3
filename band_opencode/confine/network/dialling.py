"""Checks a destination against the room's list, and connects to it: directly, or through the company's proxy."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import SplitResult, unquote, urlsplit

from band_opencode.core.events import HostRefused
from band_opencode.core.hosts import Allowed, Destination, Entry

LOOKUP_TIMEOUT_S = 10
ADDRESS_TIMEOUT_S = 10  # for each address of a name
END_OF_HEAD = b"\r\n\r\n"

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Refused(Exception):
    def __init__(self, event: HostRefused) -> None:
        self.event = event


@dataclass(frozen=True, slots=True)
class Route:
    """To a destination that has been checked."""

    destination: Destination
    addresses: tuple[Destination, ...]
    company_proxy: SplitResult | None  # which is given the name, since its own rules go by names

    @property
    def login(self) -> list[str]:
        """Header lines for the company's proxy."""
        if not (self.company_proxy and self.company_proxy.username):
            return []
        login = unquote(f"{self.company_proxy.username}:{self.company_proxy.password or ''}")
        return [f"Proxy-Authorization: Basic {b64encode(login.encode()).decode()}"]


class Dialler:
    def __init__(self, allowed: Allowed, environment: Mapping[str, str]) -> None:
        self._allowed = allowed
        self._environment = environment

    async def route(self, destination: Destination, scheme: str) -> Route:
        """Raises `Refused`. A name that is not listed is not even looked up, which could carry data out."""
        if not self._allowed.lists(destination):
            raise Refused(HostRefused(str(destination)))
        found = await _look_up(destination)
        addresses = tuple(filter(self._allowed.may_dial, found))
        proxy = self._company_proxy(destination, scheme)
        # A proxy picks the address itself, so then every one must be fit.
        if (unfit := [address for address in found if address not in addresses]) and (proxy or not addresses):
            raise Refused(HostRefused(str(destination), str(unfit[0])))
        return Route(destination, addresses, None if any(address.is_loopback for address in addresses) else proxy)

    async def connect(self, route: Route) -> Streams:
        """To the company's proxy, or else to an address that was checked. Raises `OSError`."""
        if proxy := route.company_proxy:
            if proxy.scheme not in ("http", "https"):
                raise OSError("the bridge's own proxy setting is not an http:// or https:// address")
            tls = self.tls() if proxy.scheme == "https" else None
            return await asyncio.open_connection(proxy.hostname, proxy.port or (443 if tls else 80), ssl=tls)
        failure = OSError("the name has no address")
        for address in route.addresses:
            try:
                async with asyncio.timeout(ADDRESS_TIMEOUT_S):
                    return await asyncio.open_connection(address.host, address.port)
            except OSError as error:
                failure = error
        raise failure

    def tls(self) -> ssl.SSLContext:
        return _tls(self._environment.get("NODE_EXTRA_CA_CERTS"))

    def _company_proxy(self, destination: Destination, scheme: str) -> SplitResult | None:
        url = self._variable(f"{scheme}_proxy") or self._variable("all_proxy")
        if not url or is_exempt(destination, self._variable("no_proxy")):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")

    def _variable(self, name: str) -> str:
        return self._environment.get(name) or self._environment.get(name.upper(), "")


async def tunnel(route: Route, streams: Streams) -> None:
    """Afterwards the streams lead to the destination itself."""
    if not route.company_proxy:
        return
    reader, writer = streams
    authority = route.destination.authority
    writer.write("\r\n".join([f"CONNECT {authority} HTTP/1.1", f"Host: {authority}", *route.login, "", ""]).encode())
    status = (await reader.readuntil(END_OF_HEAD))[9:12]
    if not status.startswith(b"2"):
        raise OSError(f"the bridge's own proxy answered {status.decode(errors='replace')}")


def is_exempt(destination: Destination, no_proxy: str) -> bool:
    """In NO_PROXY, a name stands for the names under it too."""
    for item in no_proxy.replace(",", " ").split():
        for text in (name := item.lstrip("*."), f"*.{name}"):
            with suppress(ValueError):
                if item == "*" or Entry.parse(text).covers(destination):
                    return True
    return False


async def _look_up(destination: Destination) -> list[Destination]:
    """Finding nothing is no error yet: in some companies only the proxy can look up outside names."""
    host, port = destination.host, destination.port
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT_S):
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        return []
    return [Destination(str(address[0]), port) for *_, address in found]


@cache
def _tls(extra_certificates: str | None) -> ssl.SSLContext:
    """It trusts the extra certificates that OpenCode would."""
    context = ssl.create_default_context()
    if extra_certificates:
        with suppress(OSError):
            context.load_verify_locations(extra_certificates)
    return context
