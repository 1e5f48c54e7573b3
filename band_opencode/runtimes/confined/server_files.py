"""What a confined OpenCode gets beyond its commands' view: its program, config, login and data, and its wrappers."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from band_opencode.runtimes.confined.bubblewrap import (
    MANAGED_CONFIG,
    MOUNTED_IN_SHARED_GIT,
    PRIVATE,
    inside_server,
    with_only,
)
from band_opencode.runtimes.confined.mounts import Mount, covering
from band_opencode.runtimes.confined.view import Host, View
from band_opencode.runtimes.confined.workspace import GITIGNORE
from band_opencode.runtimes.process.plugin import CONFIG, PLUGIN, with_plugin

GUARD = Path(__file__).with_name("guard")
SHELL = PRIVATE / "bin/bash"  # the model is told its name

_HOME, _DATA = PRIVATE / "home", PRIVATE / "data"
_NAMES_A_FILE = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_MODELS_PATH", "GOOGLE_APPLICATION_CREDENTIALS")
# Credentials for pushing, and what would move its files.
_WITHHELD = re.compile(r"(GH|GITHUB|GITLAB|GLAB)_\w*TOKEN|(GIT|SSH|XDG)_\w+|OPENCODE_DB")
_FILE_IN_HOME = re.compile(r"\{file:~/([^}]+)\}")
_REFUSE_UNGUARDED = '[ "$BAND_OPENCODE_GUARD" = loaded ] || { echo "The guard plugin is not loaded." >&2; exit 126; }'


def opencode_folder(host: Host, variable: str, default: str) -> Path:
    return Path(host.environment.get(variable) or host.home / default) / "opencode"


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
    _write_wrappers(view, folder / "bin")
    plugin_mounts = [Mount("read", PRIVATE / plugin.name, plugin) for plugin in (GUARD, PLUGIN)]
    named_files = {
        name: PRIVATE / name / Path(file).name for name in _NAMES_A_FILE if (file := host.environment.get(name))
    }
    mounts = [
        Mount("scratch", _HOME),
        Mount("scratch", PRIVATE / "tmp"),
        Mount("write", _DATA, folder / "data"),
        Mount("write", _HOME / ".cache", folder / "cache"),
        Mount("read", SHELL.parent, folder / "bin"),
        *plugin_mounts,
        *_operators_files(host, named_files, folder / "config"),
    ]
    environment = {name: value for name, value in host.environment.items() if not _WITHHELD.fullmatch(name)}
    environment |= {name: str(path) for name, path in named_files.items()}
    environment |= {
        "HOME": str(_HOME),
        "XDG_DATA_HOME": str(_DATA),
        "TMPDIR": str(PRIVATE / "tmp"),
        "SHELL": str(SHELL),
        "PATH": os.pathsep.join([str(SHELL.parent), *_unwritable_path(view)]),
        "OPENCODE_DISABLE_FILEWATCHER": "1",  # or OpenCode 2 would load a config as soon as the model writes one
        "BAND_OPENCODE_NETWORK": str(int(view.has_network)),
    }
    # Formatters and language servers run the workspace's code, and would do so beside the provider's key.
    settings = {"shell": str(SHELL), "formatter": False, "lsp": False, "autoupdate": False}
    return with_plugin(environment, [mount.path for mount in plugin_mounts], **settings), mounts


def _operators_files(host: Host, named_files: Mapping[str, Path], empty_config: Path) -> list[Mount]:
    config = opencode_folder(host, "XDG_CONFIG_HOME", ".config")
    if not config.is_dir():
        config = empty_config  # in a writable one, OpenCode would download its plugin package at every start
    for config_folder in (config, host.environment.get("OPENCODE_CONFIG_DIR")):
        if config_folder and not (gitignore := Path(config_folder, ".gitignore")).exists():
            gitignore.write_text(GITIGNORE)
    texts = [path.read_text(errors="replace") for path in config.glob("*.json*") if path.is_file()]
    in_home = sorted(set(_FILE_IN_HOME.findall("".join([*texts, host.environment.get(CONFIG, "")]))))
    sources = {
        MANAGED_CONFIG: MANAGED_CONFIG,
        _HOME / ".config/opencode": config,
        _DATA / "opencode/auth.json": opencode_folder(host, "XDG_DATA_HOME", ".local/share") / "auth.json",
        **{_HOME / name: host.home / name for name in in_home},
        **{path: Path(host.environment[name]).absolute() for name, path in named_files.items()},
    }
    return [Mount("read", path, source) for path, source in sources.items() if source.exists()]


def _write_wrappers(view: View, folder: Path) -> None:
    """OpenCode's own git gets one too: a repository inside the workspace can make it run a filter."""
    environment = shlex.join(with_only(view.environment))
    shell = shlex.join([*inside_server(view, view.has_network), "--", "/usr/bin/env", "bash"])
    snapshots = str(_DATA / "opencode/snapshot")
    git = shlex.join([*inside_server(view, False, ("--bind", snapshots, snapshots)), "--", "/usr/bin/env", "git"])
    git_variables = '${GIT_DIR:+"GIT_DIR=$GIT_DIR"} ${GIT_WORK_TREE:+"GIT_WORK_TREE=$GIT_WORK_TREE"}'
    scripts = {
        "bash": f'{_REFUSE_UNGUARDED}\nexec {environment} {shell} "$@"',
        "git": f'exec {environment} {git_variables} {git} "$@"',
    }
    for name, script in scripts.items():
        (folder / name).write_bytes(os.fsencode(f"#!/bin/sh\n{_refuse_links(view)}{script}\n"))
        (folder / name).chmod(0o700)


def _refuse_links(view: View) -> str:
    """A room that works in the main checkout could point one at what is private, and it would be mounted."""
    paths = [shlex.quote(str(view.shared_git / name)) for name in MOUNTED_IN_SHARED_GIT] if view.shared_git else []
    return "".join(f"[ ! -L {path} ] || {{ echo {path} is a link. >&2; exit 126; }}\n" for path in paths)


def _unwritable_path(view: View) -> list[str]:
    """OpenCode must not find a program of the model's."""
    folders = (Path(folder) for folder in view.environment["PATH"].split(os.pathsep))
    return [str(folder) for folder in folders if (above := covering(folder, view.mounts)) and above.kind == "read"]
