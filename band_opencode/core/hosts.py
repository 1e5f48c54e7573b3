"""Which hosts a confined room may reach: the package registries, and the entries of `network_allow`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

WEB_PORTS = (80, 443)
REGISTRIES = {
    "Python": "pypi.org pypi.python.org files.pythonhosted.org",
    "conda": "conda.anaconda.org repo.anaconda.com",
    "JavaScript": "registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com jsr.io npm.jsr.io nodejs.org",
    "Rust": "crates.io index.crates.io static.crates.io static.rust-lang.org",
    "Go": "proxy.golang.org sum.golang.org",
    "Java": "repo.maven.apache.org repo1.maven.org maven.google.com dl.google.com "
    "plugins.gradle.org plugins-artifacts.gradle.org services.gradle.org",
    "Ruby": "rubygems.org index.rubygems.org",
    ".NET": "api.nuget.org globalcdn.nuget.org",
    "PHP": "packagist.org repo.packagist.org",
    "Elixir": "repo.hex.pm builds.hex.pm",
    "Dart": "pub.dev",
    "Haskell": "hackage.haskell.org",
    "Perl": "www.cpan.org cpan.metacpan.org",
    "R": "cran.r-project.org cloud.r-project.org",
}

_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")
_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?")
_NAT64 = IPv6Network("64:ff9b::/96")
_LOCALHOST = ("127.0.0.1", "::1")


@dataclass(frozen=True, slots=True)
class Destination:
    host: str  # a name in lower case, or an address
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> "Destination":
        """Raises `ValueError` for what is neither a name nor an address."""
        host = host.lower().removesuffix(".")
        if "%" in host or not (_NAME.fullmatch(host) or _address(host)) or not 0 < port < 65536:
            raise ValueError("not a host and port")
        return cls(host, port)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" or bool((address := _address(self.host)) and address.is_loopback)

    def __str__(self) -> str:
        """As one would list it."""
        return self.host if self.port in WEB_PORTS and not self.is_loopback else self.authority


@dataclass(frozen=True, slots=True)
class Entry:
    hosts: str | IPv4Network | IPv6Network  # a name, `*.name`, or addresses
    port: int | None  # None for any

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """Raises `ValueError`."""
        found = _WITH_PORT.fullmatch(text)
        host = (found[1] or found[2] if found else text).lower()
        port = int(found[3]) if found and found[3] else None
        if port is not None and not 0 < port < 65536:
            raise ValueError("not a port")
        return cls(host if _NAME.fullmatch(host.removeprefix("*.")) else ip_network(host), port)

    def covers(self, destination: Destination) -> bool:
        if self.port not in (None, destination.port):
            return False
        host = destination.host
        if not isinstance(self.hosts, str):
            return bool((address := _address(host)) and address in self.hosts)
        if self.hosts.startswith("*."):
            return host.endswith(self.hosts[1:])
        return host == self.hosts or (self.hosts == "localhost" and host in _LOCALHOST)


def valid_entry(text: str) -> str:
    try:
        entry = Entry.parse(text)
    except ValueError:
        raise ValueError(
            'must list hosts such as "git.example.com", "*.example.org", "db.internal:5432" or "10.1.0.0/16", with no '
            f"scheme or path, and {text.rpartition('@')[2]!r} is not one. For every host, set network = true"
        ) from None
    is_loopback = entry.hosts == "localhost" if isinstance(entry.hosts, str) else entry.hosts.is_loopback
    if is_loopback and entry.port is None:  # the other ports are for the servers that a command starts
        raise ValueError(f'must name the port of a service on this host, as in "localhost:5432", not just {text!r}')
    return text


class Allowed:
    def __init__(self, network_allow: Iterable[str]) -> None:
        registries = (Entry(name, port) for name in " ".join(REGISTRIES.values()).split() for port in WEB_PORTS)
        self._entries = (*map(Entry.parse, network_allow), *registries)

    def lists(self, destination: Destination) -> bool:
        return any(entry.covers(destination) for entry in self._entries)

    def may_dial(self, address: Destination) -> bool:
        """For an address that a listed name leads to. Whoever owns the name can point it anywhere."""
        return _is_public(address.host) or self.lists(address)


def _is_public(host: str) -> bool:
    address = _address(host)
    if isinstance(address, IPv6Address):  # it may only be wrapping one of version 4
        address = IPv4Address(address.packed[-4:]) if address in _NAT64 else address.sixtofour or address
    if address is None or (isinstance(address, IPv6Address) and address.is_site_local):
        return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
