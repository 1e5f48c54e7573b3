"""Works out this host's `Layout` from the config and the running installation."""

import os
import pwd
import re
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from urllib.parse import urlsplit

import band_opencode
from band_opencode import OPENCODE_VERSION
from band_opencode.cli.install.units import SYSTEM_PATH, Layout
from band_opencode.core.errors import SetupError
from band_opencode.core.policy import Policy
from band_opencode.settings import files, load_settings
from band_opencode.settings.config import Config, load_config
from band_opencode.settings.rereading import secret_files

_HIDDEN_FROM_THE_BRIDGE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def service_config(args: Namespace) -> Config:
    """The config as the service will see it, which is without this shell's variables."""
    path = files.find_config(args.config, os.environ)
    if path is None:
        raise SetupError("There is no config. Run `band-opencode init`, or pass --config FILE (sudo has its own home).")
    environ = {"HOME": str(files.home(os.environ))}
    config = load_config(path, environ)
    for name, agent in config.agents.items():
        if agent.table.api_key_env:
            raise SetupError(f"{path}: a service cannot see agents.{name}.api_key_env. Use api_key_file instead.")
    if not args.user and policies(config) != policies(load_config(path, {"HOME": "/another/home"})):
        raise SetupError(f"{path}: a system service has another home than yours. Write each directory without `~`.")
    # The password may be about to be generated, so only the keys have to be there.
    load_settings(path, environ=environ | {"OPENCODE_SERVER_PASSWORD": "not needed"})
    return config


def policies(config: Config) -> list[Policy]:
    return [policy for agent in config.agents.values() for policy in (agent.policy, *agent.rooms.values())]


def find_layout(config: Config, args: Namespace) -> Layout:
    assert config.path
    if not re.fullmatch(r"[A-Za-z_][\w.-]*", args.opencode_user, re.ASCII):
        raise SetupError("--opencode-user must be the name of an account, such as opencode.")
    runtimes = {policy.runs_on for policy in policies(config)}
    url = urlsplit(config.opencode.base_url)
    serves = "serve" in runtimes and url.scheme == "http" and url.hostname in ("127.0.0.1", "localhost", "::1")
    opencode = _program(args.opencode) if serves or runtimes - {"serve"} else None
    server = (str(opencode), "serve", "--hostname", str(url.hostname), "--port", str(url.port or 80))
    password_file = Path(config.opencode.password_file or files.password_beside(config.path))
    return Layout(
        for_user=args.user,
        bridge=(sys.executable, "-P", "-m", "band_opencode"),
        installation=_installation(),
        config=config.path,
        state_dir=(config.state_dir or files.default_state_dir(os.environ)) if args.user else files.SYSTEM_STATE,
        secret_files={name: secret_files(config, name) for name in config.agents},
        password_file=password_file if serves or password_file.exists() else None,
        opencode=opencode,
        server=server if serves else None,
        username=config.opencode.username,
        opencode_user=args.opencode_user,
        path=_search_path(opencode, os.environ.get("PATH", SYSTEM_PATH) if args.user else SYSTEM_PATH),
        has_acp="acp" in runtimes,
        has_confined="confined" in runtimes,
    )


def units_of_single_agents(config: Config, folder: Path) -> list[str]:
    """Those that are enabled, which systemd records as a link."""
    enabled = {link.name for link in folder.glob("*.wants/band-opencode@*.service")}
    return [f"band-opencode@{name}" for name in config.agents if f"band-opencode@{name}.service" in enabled]


def account(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None


def _program(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        install = f"npm install -g opencode-ai@{OPENCODE_VERSION}"
        raise SetupError(f"Cannot find {name}. Install it with `{install}`, or pass --opencode PATH.")
    return Path(found).absolute()


def _search_path(opencode: Path | None, base: str) -> str:
    folders = [*([str(opencode.parent)] if opencode else []), *base.split(":")]
    return ":".join(dict.fromkeys(folder for folder in folders if folder.startswith("/")))


def _installation() -> tuple[Path, ...]:
    """The environment, the interpreter behind it and, in an editable install, the package."""
    interpreter = Path(sys.executable).resolve().parents[1]
    folders = {Path(sys.prefix), Path(sys.base_prefix), interpreter, Path(band_opencode.__file__).parent}
    return tuple(
        folder
        for folder in sorted(folders)
        if any(map(folder.is_relative_to, _HIDDEN_FROM_THE_BRIDGE)) and folders.isdisjoint(folder.parents)
    )
