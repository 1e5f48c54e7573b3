"""What a confined OpenCode gets beyond its commands' view: its program, config, login and data."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from band_opencode.confine import logins, wrappers
from band_opencode.confine.bubblewrap import MANAGED_CONFIG, PRIVATE
from band_opencode.confine.mounts import Mount, covering
from band_opencode.confine.view import Host, View
from band_opencode.confine.work_folder import GITIGNORE
from band_opencode.confine.wrappers import DATA, SHELL
from band_opencode.opencode.account import AUTH_CONTENT, IN_HOME, NAMED_BY, Account
from band_opencode.opencode.process.plugin import CONFIG, PLUGIN, with_plugin

GUARD = Path(__file__).with_name("guard")

_HOME = PRIVATE / "home"
_NAMES_A_FILE = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_MODELS_PATH", *NAMED_BY)
_MOVES_ITS_FILES = re.compile(rf"(GIT|SSH|XDG)_\w+|OPENCODE_DB|{AUTH_CONTENT}")
_FOR_PUSHING = re.compile(r"(GH|GITHUB|GITLAB|GLAB)_\w*TOKEN")
_ALSO_LOGINS = ("GITHUB_TOKEN", "GITLAB_TOKEN")  # to Copilot and GitLab Duo
_RENEWED_BY_AWS = ".aws/sso/cache"  # a renewal that could not be stored might sign the operator out
_FILE_IN_HOME = re.compile(r"\{file:~/([^}]+)\}")


def account_of(host: Host) -> Account:
    return Account(host.environment, host.home)


def keys_in_files(host: Host) -> Iterator[str]:
    """Those that OpenCode's config names as `{file:~/…}`. Text of several words is a prompt."""
    for name in _FILE_IN_HOME.findall(_config_text(host)):
        with suppress(OSError, ValueError):
            if len(words := (host.home / name).read_text().split()) == 1:
                yield words[0]


def program(found: str, environment: Mapping[str, str]) -> tuple[list[str], list[Mount]]:
    """How to start it, wherever it is installed. Some releases are a Node script beside the real program."""
    path = Path(found).resolve()
    packages = next((folder for folder in reversed(path.parents) if folder.name == "node_modules"), path)
    inside = PRIVATE / "program" / packages.name
    command, mounts = [str(inside / path.relative_to(packages))], [Mount("read", inside, packages)]
    with path.open("rb") as file:
        is_node_script = re.match(rb"#!.*\bnode\b", file.read(100))
    if is_node_script and (node := shutil.which("node", path=environment.get("PATH"))):
        return [str(PRIVATE / "node"), *command], [*mounts, Mount("read", PRIVATE / "node", Path(node))]
    return command, mounts


def prepare(host: Host, view: View, folder: Path) -> tuple[dict[str, str], list[Mount]]:
    """The server's environment and its own mounts. `folder` is the room's, and keeps its sessions."""
    for name in ("data/opencode/snapshot", "cache", "config", "bin"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    wrappers.write(view, folder / "bin")
    plugin_mounts = [Mount("read", PRIVATE / plugin.name, plugin) for plugin in (GUARD, PLUGIN)]
    named_files = {
        name: PRIVATE / name / Path(file).name for name in _NAMES_A_FILE if (file := host.environment.get(name))
    }
    mounts = [
        Mount("scratch", _HOME),
        Mount("scratch", PRIVATE / "tmp"),
        Mount("write", DATA, folder / "data"),
        Mount("write", _HOME / ".cache", folder / "cache"),
        Mount("read", SHELL.parent, folder / "bin"),
        *plugin_mounts,
        *_operators_files(host, named_files, folder),
    ]
    environment = _operators_variables(host)
    environment |= {name: str(path) for name, path in named_files.items()}
    environment |= {
        "HOME": str(_HOME),
        "XDG_DATA_HOME": str(DATA),
        "TMPDIR": str(PRIVATE / "tmp"),
        "SHELL": str(SHELL),
        "PATH": os.pathsep.join([str(SHELL.parent), *_unwritable_path(view)]),
        "OPENCODE_DISABLE_FILEWATCHER": "1",  # or OpenCode 2 would load a config as soon as the model writes one
        **wrappers.settings_for_the_guard(view),
    }
    # Formatters and language servers run the work folder's code, and would do so beside the provider's key.
    settings = {"shell": str(SHELL), "formatter": False, "lsp": False, "autoupdate": False}
    return with_plugin(environment, [mount.path for mount in plugin_mounts], **settings), mounts


def _config_folder(host: Host) -> Path:
    return account_of(host).folder("XDG_CONFIG_HOME", ".config")


def _config_text(host: Host) -> str:
    folders = [_config_folder(host), MANAGED_CONFIG]
    if named := host.environment.get("OPENCODE_CONFIG_DIR"):
        folders.append(Path(named))
    files = [path for folder in folders for path in folder.glob("*.json*")]
    files.append(Path(host.environment.get("OPENCODE_CONFIG", "")))
    texts = [path.read_text(errors="replace") for path in files if path.is_file()]
    return "".join([*texts, host.environment.get(CONFIG, "")])


def _operators_variables(host: Host) -> dict[str, str]:
    """Its commands get none of these."""
    config = _config_text(host)

    def is_needed(name: str) -> bool:
        if _FOR_PUSHING.fullmatch(name):
            return name in _ALSO_LOGINS or name in config
        return not _MOVES_ITS_FILES.fullmatch(name)

    return {name: value for name, value in host.environment.items() if is_needed(name)}


def _operators_files(host: Host, named_files: Mapping[str, Path], folder: Path) -> list[Mount]:
    config = _config_folder(host)
    if not config.is_dir():
        config = folder / "config"  # in a writable one, OpenCode would download its plugin package at every start
    for config_folder in (config, host.environment.get("OPENCODE_CONFIG_DIR")):
        if config_folder and not (gitignore := Path(config_folder, ".gitignore")).exists():
            gitignore.write_text(GITIGNORE)
    in_home = sorted({*IN_HOME, *_FILE_IN_HOME.findall(_config_text(host))})
    sources = {
        MANAGED_CONFIG: MANAGED_CONFIG,
        _HOME / ".config/opencode": config,
        DATA / "opencode/auth.json": folder / logins.AUTH_FILE,
        **{_HOME / name: host.home / name for name in in_home},
        **{path: Path(host.environment[name]).absolute() for name, path in named_files.items()},
    }
    mounts = [Mount("read", path, source) for path, source in sources.items()]
    mounts.append(Mount("write", _HOME / _RENEWED_BY_AWS, host.home / _RENEWED_BY_AWS))
    return [mount for mount in mounts if mount.source and mount.source.exists()]


def _unwritable_path(view: View) -> list[str]:
    """OpenCode must not find a program of the model's, nor a shim, which a file in the project could send to one."""
    folders = (path for path in map(Path, view.environment["PATH"].split(os.pathsep)) if path.name != "shims")
    return [str(folder) for folder in folders if (above := covering(folder, view.mounts)) and above.kind == "read"]
