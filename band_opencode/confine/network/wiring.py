"""What a sandbox needs to use the proxy: files, variables, and ports that stand for listed services."""

import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from band_opencode.confine.mounts import Mount
from band_opencode.core.hosts import Destination, Entry

# A room's OpenCode and a program of the bridge's can run at the same time, so each has a proxy of its own.
FOR_COMMANDS, FOR_WEB_TOOLS, FOR_A_PROGRAM = "commands", "web", "program"
PROXY = ("127.0.0.1", 61128)  # above the ports that Linux gives out by itself
MAX_FORWARDS = 32

_FIRST_OPEN_PORT = 1024  # a sandbox may not listen below it
_HOSTS = Path("/etc/hosts")
_PYTHON, _STANDARD_LIBRARY = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
_DOORWAY = Path(__file__).with_name("doorway.py")
_OWN_SERVERS = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"


@dataclass(frozen=True, slots=True)
class Network:
    """`shown_at` is where the sandbox of a room's OpenCode has these files. Without it, they are the host's."""

    folder: Path  # on the host, for the proxy's sockets
    allow: tuple[str, ...]

    def forwards(self) -> dict[tuple[str, int], Destination]:
        """A database's client knows no proxy. So a host that is listed with a port gets a port inside the sandbox."""
        forwards: dict[tuple[str, int], Destination] = {}
        stand_ins = {"localhost": "127.0.0.1"}
        for entry in map(Entry.parse, self.allow):
            hosts, port = entry.hosts, entry.port or 0
            if port < _FIRST_OPEN_PORT or port == PROXY[1] or len(forwards) == MAX_FORWARDS:
                continue
            if isinstance(hosts, IPv4Network) and hosts.is_loopback:
                forwards[str(hosts[0]), port] = Destination(str(hosts[0]), port)
            elif isinstance(hosts, str) and not hosts.startswith("*"):
                forwards[stand_ins.setdefault(hosts, f"127.0.2.{len(stand_ins)}"), port] = Destination(hosts, port)
        return forwards

    def sockets(self, shown_at: Path | None = None) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return shown_at / "sockets" if shown_at else self.folder

    def mounts(self, shown_at: Path) -> list[Mount]:
        """That sandbox may have no Python, so it gets ours."""
        shared = _STANDARD_LIBRARY.parent.glob(f"libpython{sysconfig.get_python_version()}*.so.*")
        sources = {
            shown_at / "bin/python": _PYTHON,
            **{shown_at / sys.platlibdir / path.name: path for path in (_STANDARD_LIBRARY, *shared)},
            shown_at / _DOORWAY.name: _DOORWAY,
            self.sockets(shown_at): self.folder,
        }
        return [Mount("read", path, source) for path, source in sources.items()]

    def hosts_file(self, shown_at: Path | None = None) -> list[Mount]:
        """Only for commands: OpenCode itself must find the real addresses."""
        names = "".join(f"{address} {to.host}\n" for (address, _), to in self.forwards().items() if not to.is_loopback)
        if not names:
            return []
        file, content = self.sockets() / "hosts", names.encode() + (_HOSTS.read_bytes() if _HOSTS.exists() else b"")
        if not file.exists() or file.read_bytes() != content:  # a running sandbox may be reading it
            file.write_bytes(content)
        return [Mount("read", _HOSTS, self.sockets(shown_at) / file.name)]

    def doorway(self, socket_name: str, environment: Mapping[str, str], shown_at: Path | None = None) -> list[str]:
        """The start of a command line. `environment` has what the operator passes to the command."""
        python, script, libraries = _PYTHON, _DOORWAY, _STANDARD_LIBRARY.parent
        if shown_at:
            python, script, libraries = shown_at / "bin/python", shown_at / script.name, shown_at / sys.platlibdir
        variables = _variables()
        variables["LD_LIBRARY_PATH"] = f"{libraries}:{environment.get('LD_LIBRARY_PATH', '')}".removesuffix(":")
        addresses = ",".join(f"{host}:{port}" for host, port in (PROXY, *self.forwards()))
        command = (python, "-I", "-S", script, self.sockets(shown_at) / socket_name, addresses)
        return ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items()), *map(str, command)]


def _variables() -> dict[str, str]:
    """The doorway adds one whose name ends in `+` to the command's own, which may hold a login."""
    host, port = PROXY
    usual = {"http_proxy": f"http://{host}:{port}", "https_proxy": f"http://{host}:{port}", "no_proxy": _OWN_SERVERS}
    # Yarn 2, Gradle and Maven do not read the usual ones.
    java = " ".join(f"-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}" for scheme in ("http", "https"))
    maven = f"{java} -Daether.connector.http.useSystemProperties=true"
    return {
        **usual,
        **{name.upper(): value for name, value in usual.items()},
        **dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), usual["http_proxy"]),
        "GRADLE_OPTS+": java,
        "MAVEN_OPTS+": maven,
    }
