"""The programs on PATH that are outside the system's folders, and what they need to run. All of it is shown read-only.

Only named parts of a folder are shown, because a login is often kept beside them.
"""

# ruff: noqa: PTH110, PTH113 - pathlib raises on a folder that this account cannot enter, and PATH may have one

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

# The variable that moves a version manager, where it is otherwise, and its parts. One is shown even if it is not on
# PATH, since a project's venv leads there.
_LIKE_RBENV = "bin libexec plugins *env.d shims version versions"
_MANAGERS = {
    "ASDF_DATA_DIR": (".asdf", "asdf.sh bin installs lib libexec plugins shims version.txt"),
    "FNM_DIR": (".local/share/fnm .fnm", "aliases node-versions"),
    "GOENV_ROOT": (".goenv", _LIKE_RBENV),
    "MISE_DATA_DIR": (".local/share/mise", "installs plugins shims"),
    "NODENV_ROOT": (".nodenv", _LIKE_RBENV),
    "NVM_DIR": (".nvm .config/nvm", "alias nvm-exec nvm.sh versions"),
    "PYENV_ROOT": (".pyenv", _LIKE_RBENV),
    "PYTHONUSERBASE": (".local", "lib/python*"),
    "RBENV_ROOT": (".rbenv", _LIKE_RBENV),
    "RUSTUP_HOME": (".rustup", "settings.toml toolchains"),
    "SDKMAN_DIR": (".sdkman", "candidates"),
    "UV_PYTHON_INSTALL_DIR": (".local/share/uv/python", "*-*"),  # one by one, so that uv can add to them
    "VOLTA_HOME": (".volta", "bin layout.v* tools"),
}
_HOLDS_VERSIONS = {
    "versions": "* node/*",
    "node-versions": "*/installation",
    "installs": "*/*",
    "candidates": "*/*",
    "tools": "image/*/*",
}
_NAMES_AN_INSTALLATION = ("CONDA_PREFIX", "DOTNET_ROOT", "GOROOT", "JAVA_HOME")
_PICKS_A_VERSION = re.compile(r"((PY|RB|NOD|GO)ENV|(ASDF|MISE)_\w+)_VERSION|RUSTUP_TOOLCHAIN|GOTOOLCHAIN")

_FOR_PROGRAMS = ("bin", "sbin", ".bin", "condabin", "shims")
# What an installation has beside its `bin`, by a part that tells its kind.
_PARTS = {
    "lib": "lib lib32 lib64 libexec include share pyvenv.cfg",
    "libexec": "libexec share",
    "pkg/tool": "api go.env misc pkg src VERSION",  # Go
    "lib/modules": "conf jmods release",  # Java
    "bin/m2.conf": "boot conf",  # Maven
    "conda-meta": "conda-meta/history ssl *-linux-gnu",
    "Cellar": "Cellar opt",  # Homebrew
    "host/fxr": "host packs sdk sdk-manifests shared templates",  # .NET
}
_LOGINS = (".env", ".netrc", "credentials", "credentials.toml")
_SETTINGS = (".npmrc", "etc/npmrc", "pip.conf", "conf/settings.xml")  # one without a login may name a registry
_LOGIN_IN_SETTINGS = re.compile(rb"_auth|password|passphrase|httpHeaders|://[^/\s]+@")
_GENERAL_IN_HOME = (".cache", ".config", ".local", ".local/share", ".local/state", ".ssh", "Desktop", "Documents")
MAX_LOOSE_PROGRAMS = 50  # more is no toolchain: on a Windows drive, every file counts as a program


class Toolchains:
    """`system` is shown anyway. Nothing is taken from `untrusted`, where a model could plant a link to a secret."""

    def __init__(
        self, environment: Mapping[str, str], home: Path, system: Iterable[str], untrusted: Iterable[Path]
    ) -> None:
        self.variables = {name: value for name, value in environment.items() if _PICKS_A_VERSION.fullmatch(name)}
        self.logins: set[Path] = set()
        self._home = home
        self._system = _prefixes(system)
        self._untrusted = _prefixes(name for path in untrusted for name in (path, path.resolve()))
        self._shown: set[Path] = set()
        self._seen: set[Path] = set()

        for variable, (defaults, parts) in _MANAGERS.items():
            roots = [Path(environment[variable])] if environment.get(variable) else map(home.joinpath, defaults.split())
            for root in roots:
                self._add_manager(variable, root, parts)
        for variable in filter(environment.get, _NAMES_AN_INSTALLATION):
            self.variables[variable] = environment[variable]
            self._add_folder(Path(environment[variable], "bin"))
        for folder in environment.get("PATH", "").split(os.pathsep):
            self._add_folder(Path(os.path.normpath(folder)))
        self._show(home / ".tool-versions")
        if "MISE_DATA_DIR" in self.variables:  # it would ask, and a sandbox has nothing to fear from a project's config
            self.variables["MISE_TRUSTED_CONFIG_PATHS"] = "/"

    @property
    def paths(self) -> list[Path]:
        return sorted(path for path in self._shown if self._shown.isdisjoint(path.parents))

    def _add_manager(self, variable: str, root: Path, parts: str) -> None:
        for part in _matching(root, parts) if self._may_use(root) else ():
            self.variables[variable] = str(root)
            self._show(part)
            for version in (part, *_matching(part, _HOLDS_VERSIONS.get(part.name, ""))):
                self._note_logins(version)

    def _add_folder(self, folder: Path) -> None:
        """One that programs are run from."""
        if folder in self._seen or not self._may_use(folder) or self._is_general(folder):
            return
        self._seen.add(folder)
        is_the_systems = _is_in(real := _real(folder), self._system)
        found = _links_out_of(folder, self._system) if is_the_systems else _matching(folder, "*")
        programs = list(filter(_is_program, found))
        if is_the_systems or real.name in _FOR_PROGRAMS:
            self._show(folder)
            self._note_logins(folder)
            self._add_installation(folder.parent)
        elif len(programs) <= MAX_LOOSE_PROGRAMS:
            for program in programs:
                self._show(program)
            self._add_installation(folder)
        else:
            return
        for program in programs:
            self._follow(program)
        self._add_folder(real)

    def _add_installation(self, prefix: Path) -> None:
        if prefix.name == "node_modules":
            self._show(prefix)
        if self._is_general(prefix):
            return
        self._note_logins(prefix)
        for sign, parts in _PARTS.items():
            for part in _matching(prefix, parts) if os.path.exists(prefix / sign) else ():
                self._show(part)
        with suppress(OSError):
            if base := re.search(r"^home *= *(.+)", (prefix / "pyvenv.cfg").read_text(errors="replace"), re.MULTILINE):
                self._add_folder(Path(base[1]))

    def _follow(self, program: Path) -> None:
        """To what it links to, or else to its interpreter."""
        with suppress(OSError):
            if program.is_symlink():
                self._add_program(Path(os.path.normpath(_real(program.parent) / program.readlink())))
            elif not _is_in(program, self._system):
                with program.open("rb") as file:
                    if interpreter := re.match(rb"#! *(/[^\s\0]+)", file.read(256)):
                        self._add_program(Path(os.fsdecode(interpreter[1])))

    def _add_program(self, program: Path) -> None:
        if program in self._seen or not _is_program(program) or not self._may_use(program):
            return
        self._seen.add(program)
        if not _is_in(program, self._system):
            self._show(program)
            if packages := [folder for folder in program.parents if folder.name == "node_modules"]:
                self._show(packages[-1])
            elif program.parent.name in _FOR_PROGRAMS:
                self._add_folder(program.parent)
            else:
                self._add_installation(program.parent)
        self._follow(program)

    def _show(self, path: Path) -> None:
        if self._may_use(path) and not self._is_general(path):
            self._shown.update(name for name in (path, _real(path)) if not _is_in(name, self._system))

    def _note_logins(self, folder: Path) -> None:
        for name in (*_LOGINS, *_SETTINGS):
            if os.path.isfile(f"{folder}/{name}") and (name in _LOGINS or _has_a_login(folder / name)):
                self.logins.add(folder / name)

    def _may_use(self, path: Path) -> bool:
        is_untrusted = _is_in(path, self._untrusted) or _is_in(_real(path), self._untrusted)
        return path.is_absolute() and os.path.exists(path) and not is_untrusted

    def _is_general(self, path: Path) -> bool:
        """It holds all sorts of things, as a home folder or /opt does."""
        real = _real(path)
        return not _is_in(real, self._system) and (
            len(real.parts) <= 2
            or real.parent == Path("/home")
            or self._home.is_relative_to(real)
            or real in (_real(self._home / name) for name in _GENERAL_IN_HOME)
        )


def _matching(folder: Path, patterns: str) -> list[Path]:
    try:
        return [path for pattern in patterns.split() for path in sorted(folder.glob(pattern))]
    except OSError:
        return []


def _has_a_login(settings: Path) -> bool:
    try:
        return bool(_LOGIN_IN_SETTINGS.search(re.sub(rb"(?s)<!--.*?-->", b"", settings.read_bytes())))
    except OSError:
        return False  # nor can a command read it


def _links_out_of(folder: Path, system: tuple[str, ...]) -> list[Path]:
    """Few of the thousands of programs in /usr lead anywhere else, and this is asked before every turn."""
    try:
        with os.scandir(folder) as entries:
            links = [entry.path for entry in entries if entry.is_symlink()]
    except OSError:
        return []
    return [Path(link) for link in links if not os.path.realpath(link).startswith(system)]


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links


def _prefixes(folders: Iterable[Path | str]) -> tuple[str, ...]:
    return tuple(f"{folder}/" for folder in folders)


def _is_in(path: Path, prefixes: tuple[str, ...]) -> bool:
    """By text, which is far quicker than `is_relative_to`."""
    return f"{path}/".startswith(prefixes)
