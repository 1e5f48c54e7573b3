"""Unit files from the templates beside this module.

The files in the repository's systemd/ are these, for the `EXAMPLE` layout. To write them again:
`python -m band_opencode.cli.install systemd`.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files as package_files
from pathlib import Path
from string import Template

from band_opencode.core.errors import SetupError
from band_opencode.opencode.process.plugin import NO_NPM_RETRIES
from band_opencode.settings import files

HEADER = "# Written by `band-opencode install`, which replaces it. Make changes with `systemctl edit`.\n"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
OPENCODE_CONFIG = files.SYSTEM_CONFIG.with_name("opencode.json")

BRIDGE = "band-opencode.service"
ONE_AGENT = "band-opencode@.service"
SERVER = "opencode-serve.service"


@dataclass(frozen=True)
class Layout:
    """Where everything is on one host."""

    for_user: bool
    bridge: tuple[str, ...]
    installation: tuple[Path, ...]  # folders that the bridge runs from and its confinement would hide
    config: Path
    state_dir: Path
    secret_files: Mapping[str, Mapping[str, str]]  # for every agent, by credential
    password_file: Path | None
    opencode: Path | None  # None when no agent needs OpenCode on this host
    server: tuple[str, ...] | None  # None when no agent needs a shared server on this host
    username: str
    opencode_user: str
    path: str
    has_acp: bool
    has_confined: bool

    @property
    def bridge_user(self) -> str | None:
        """The account of a bridge that starts OpenCode itself. Otherwise it has a dynamic user.

        For confined rooms it is not the shared server's, whose commands could then get at the Band keys.
        """
        if self.has_acp:
            return self.opencode_user
        return f"{self.opencode_user}-confined" if self.has_confined else None


EXAMPLE = Layout(
    for_user=False,
    bridge=("/usr/bin/env", "band-opencode"),
    installation=(),
    config=files.SYSTEM_CONFIG,
    state_dir=files.SYSTEM_STATE,
    secret_files={},
    password_file=files.password_beside(files.SYSTEM_CONFIG),
    opencode=Path("opencode"),
    server=("opencode", "serve", "--hostname", "127.0.0.1", "--port", "4096"),
    username="opencode",
    opencode_user="opencode",
    path=SYSTEM_PATH,
    has_acp=False,
    has_confined=False,
)


def render(layout: Layout) -> dict[str, str]:
    """Each file's text, by its path in the unit folder."""
    units = {
        BRIDGE: _bridge(layout, "Band bridge for OpenCode agents", ""),
        ONE_AGENT: _bridge(layout, "Band bridge for the OpenCode agent %i", " --agent %i"),
    }
    if layout.server:
        units[SERVER] = _server(layout, layout.server)
    if not layout.for_user:
        units |= {f"{unit}.d/{name}": text for unit in (BRIDGE, ONE_AGENT) for name, text in _drop_ins(layout).items()}
    keys = {
        agent: "\n".join(_credential(name, path) for name, path in paths.items())
        for agent, paths in layout.secret_files.items()
        if paths
    }
    if keys:
        units[f"{BRIDGE}.d/keys.conf"] = "\n".join(["[Service]", *keys.values(), ""])
        units |= {f"band-opencode@{agent}.service.d/keys.conf": f"[Service]\n{line}\n" for agent, line in keys.items()}
    return {name: HEADER + text for name, text in units.items()}


def example_files() -> dict[str, str]:
    layouts = (EXAMPLE, replace(EXAMPLE, has_acp=True), replace(EXAMPLE, has_confined=True))
    drop_ins = {name: HEADER + text for layout in layouts for name, text in _drop_ins(layout).items()}
    return {name: text for name, text in render(EXAMPLE).items() if name.endswith(".service")} | drop_ins


def plugin_copy(layout: Layout) -> Path:
    """The server's account may be unable to enter our installation, whose path also changes with Python's version."""
    return (layout.config if layout.for_user else OPENCODE_CONFIG).with_name("opencode-plugin") / "index.js"


def template(name: str) -> str:
    return (package_files("band_opencode.cli.install") / "templates" / name).read_text(encoding="utf-8")


def _bridge(layout: Layout, description: str, selection: str) -> str:
    if re.search(r"""["'\\]""", layout.bridge[0]):
        raise SetupError(f"systemd cannot run {layout.bridge[0]}. Install it in a path with no quote or backslash.")
    credentials = {files.CONFIG_CREDENTIAL: layout.config, files.PASSWORD_CREDENTIAL: layout.password_file}
    variables = {"BAND_OPENCODE_STATE_DIR": layout.state_dir} | ({"PATH": layout.path} if layout.for_user else {})
    visible = "\n".join(f"BindReadOnlyPaths={_word(folder)}" for folder in layout.installation)
    neighbours = [*([] if layout.for_user else ["network-online.target"]), *([SERVER] if layout.server else [])]
    return _fill(
        "bridge.service",
        description=description,
        neighbours=" ".join(neighbours),
        command=_words(*layout.bridge, "run", "--config", layout.config) + selection,
        reload=_words(*layout.bridge, "reload", "--config", layout.config) + selection,
        environment=_environment(variables),
        credentials="\n".join(_credential(name, path) for name, path in credentials.items() if path),
        confinement="" if layout.for_user else _fill("confinement.conf", installation=visible).rstrip(),
        target=_target(layout),
    )


def _server(layout: Layout, command: tuple[str, ...]) -> str:
    plugins = json.dumps({"plugin": [plugin_copy(layout).parent.as_uri()]})
    variables = {"PATH": layout.path, "OPENCODE_SERVER_USERNAME": layout.username, "OPENCODE_CONFIG_CONTENT": plugins}
    variables |= NO_NPM_RETRIES
    confinement = _fill("server-confinement.conf", opencode_user=_word(layout.opencode_user)).rstrip()
    return _fill(
        "server.service",
        password=_credential(files.PASSWORD_CREDENTIAL, str(layout.password_file)).partition("=")[2],
        command=_words(*command),
        environment=_environment(variables if layout.for_user else variables | {"OPENCODE_CONFIG": OPENCODE_CONFIG}),
        confinement="" if layout.for_user else confinement,
        target=_target(layout),
    )


def _drop_ins(layout: Layout) -> dict[str, str]:
    """systemd applies them in the order of their names, so with both, confined.conf has the last word."""
    user, drop_ins = _word(layout.bridge_user), {}
    if not layout.bridge_user:
        drop_ins["dynamic.conf"] = template("dynamic.conf")
    if layout.has_acp:
        drop_ins["acp.conf"] = _fill("acp.conf", user=user, environment=_environment({"PATH": layout.path}))
    if layout.has_confined:
        environment = _environment({"PATH": layout.path, "OPENCODE_CONFIG": OPENCODE_CONFIG})
        drop_ins["confined.conf"] = _fill("confined.conf", user=user, environment=environment)
    return drop_ins


def _target(layout: Layout) -> str:
    return "default.target" if layout.for_user else "multi-user.target"


def _fill(name: str, **values: str) -> str:
    """A line whose placeholder has nothing to say is left out."""
    lines = template(name).splitlines(keepends=True)
    unused = tuple(f"${key}\n" for key, value in values.items() if not value)
    return Template("".join(line for line in lines if not line.endswith(unused))).substitute(values)


def _environment(variables: Mapping[str, object]) -> str:
    return "\n".join(f"Environment={_word(f'{name}={value}')}" for name, value in variables.items())


def _credential(name: str, path: str | Path) -> str:
    """This setting takes the rest of its line as it stands, with no quoting."""
    if str(path).endswith(("\\", " ")):
        raise SetupError(f"systemd cannot load {str(path)!r}, because of its last character. Rename it.")
    return f"LoadCredential={name}:{_literal(str(path))}"


def _words(*words: object) -> str:
    return " ".join(map(_word, words))


def _word(word: object) -> str:
    text = _literal(str(word))
    if re.fullmatch(r"[\w/.=+-]+", text, re.ASCII):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _literal(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise SetupError(f"A unit file cannot hold {text!r}, because of its unprintable characters. Rename it.")
    return text.replace("%", "%%")
