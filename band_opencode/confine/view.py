"""The file system and the environment that a confined room's commands get."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from band_opencode.confine import caches, throwaway
from band_opencode.confine.limits import Limits
from band_opencode.confine.mounts import Mount, arranged, covering, readable
from band_opencode.confine.network.wiring import Network
from band_opencode.confine.protected import OPENCODE_NAMES, Baseline
from band_opencode.confine.toolchains import Toolchains
from band_opencode.confine.work_folder import GITIGNORE, WorkFolder, ask_git
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.core.policy import Policy
from band_opencode.opencode.account import Account
from band_opencode.settings import Settings
from band_opencode.settings.files import home as user_home
from band_opencode.settings.files import user_config_folder
from band_opencode.settings.resolved import passed_by

MAX_MOUNTS = 1000

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not the whole of /etc: a sandbox that root starts could read every secret there.
_ETC = """
alternatives ca-certificates crypto-policies fonts gai.conf group hosts java* ld.so.* localtime maven mime.types
nsswitch.conf os-release passwd perl pki/ca-trust pki/tls/certs pki/tls/cert.pem protocols python3* resolv.conf services
ssl/certs ssl/cert.pem ssl/openssl.cnf terminfo timezone
"""
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_PASSED_ON = re.compile(r"PATH|USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TZ|TERM|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)")
_GIT_KEYS = r"^(user\.(name|email)|core\.(autocrlf|eol)|init\.defaultbranch|filter\.lfs\.[a-z]+)$"
_GIT_DEFAULTS = {
    "safe.directory": "*",
    "gc.auto": "0",
    "user.name": "band-opencode",
    "user.email": "agent@band-opencode.invalid",
}
# It outranks the repository's config. The key is not in the sandbox, and commits are signed before a push.
_UNSIGNED = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "commit.gpgsign", "GIT_CONFIG_VALUE_0": "false"}
_LOGIN_IN_GIT_CONFIG = re.compile(rb"(?<=://)[^/\s]+@|^\s*(extraheader|helper|password)\s*=.*$", re.I | re.M)


@dataclass(frozen=True, slots=True)
class Host:
    environment: Mapping[str, str]  # ours, less the Band keys
    home: Path
    private: tuple[Path, ...]  # hidden even inside a folder that is shown
    writable: tuple[Path, ...] = ()  # by any confined room
    _toolchains: dict[tuple[Path, ...], Toolchains] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, settings: Settings) -> "Host":
        environment, home = settings.child_environment(), user_home(settings.environ).resolve()
        data = Path(environment.get("XDG_DATA_HOME") or home / ".local/share")
        config = user_config_folder(environment)
        of_all_rooms = (folder / name for folder in (data, config) for name in ("opencode", "band-opencode"))
        logins = Account(environment, home).cloud_files()
        confined = (policy for agent in settings.agents.values() for policy in agent.policies if policy.is_confined)
        writable = tuple(path for policy in confined for path in _writable(policy))
        return cls(environment, home, (*settings.secret_files, settings.state_dir, *of_all_rooms, *logins), writable)

    def toolchains(self, untrusted: tuple[Path, ...]) -> Toolchains:
        """Finding them is most of the work of a view, so a `Host` does it once."""
        if untrusted not in self._toolchains:
            system = (*SYSTEM, "/etc/alternatives")
            self._toolchains[untrusted] = Toolchains(self.environment, self.home, system, untrusted)
        return self._toolchains[untrusted]


@dataclass(frozen=True, slots=True)
class View:
    mounts: tuple[Mount, ...]
    environment: Mapping[str, str]
    has_network: bool  # the host's own
    inodes: tuple[int, ...] = ()  # a file that is replaced on the host loses its mount, so that makes another view
    shared_git: Path | None = None  # as in `WorkFolder`
    network: Network | None = None  # in place of the host's: listed hosts, through a proxy
    limits: Limits = field(default_factory=Limits)
    sensitive: Mapping[str, str] = field(default_factory=dict, repr=False)  # more variables, which may hold logins


def system_mounts() -> list[Mount]:
    etc = (found for name in _ETC.split() for found in sorted(Path("/etc").glob(name)))
    return [*readable((*map(Path, SYSTEM), *etc)), Mount("scratch", Path("/tmp")), Mount("scratch", Path("/var/tmp"))]


def build(
    host: Host,
    policy: Policy,
    work_folder: WorkFolder | None,
    baseline: Baseline | None,
    files: Path,
    copies: Path | None = None,
) -> View:
    """`files` keeps the room's caches, and stand-ins for what is not shown as it is. `copies` is for `throwaway`."""
    project = Path(policy.directory).resolve()
    mounts = [
        *system_mounts(),
        Mount("scratch", host.home),
        *_users_git_settings(host, project, files),
    ]
    mounts += readable(Path(host.environment[name]).absolute() for name in _CERTIFICATES if host.environment.get(name))
    if not (work_folder and project.is_relative_to(work_folder.folder)):
        # A worktree is checked against the deny rules of the project's own config.
        mounts += [Mount("scratch", project), *readable(project / name for name in OPENCODE_NAMES)]
        # OpenCode would write this itself, and cannot open a project where it may not.
        with suppress(OSError), (project / ".opencode/.gitignore").open("x") as file:
            file.write(GITIGNORE)
    mounts += _granted(policy)
    if work_folder and baseline:
        mounts += work_folder.mounts
        mounts += _read_only((*baseline.known, *work_folder.placeholders), mounts)
        mounts += _without_logins(work_folder.git_config, files)
        if copies:
            mounts = throwaway.instead_of_protected(mounts, work_folder, copies)
    untrusted = (*host.private, *host.writable, *_writable(policy), *(work_folder.roots if work_folder else ()))
    toolchains = host.toolchains(untrusted)
    mounts += _where_nothing_is_shown((*readable(toolchains.paths), *_global_mise_tools(host, files)), mounts)
    mounts += _where_nothing_is_shown(caches.mounts(host.home, files / "packages"), mounts)
    logins = (path for path in toolchains.logins if covering(path, _granted(policy)) is None)
    mounts += _hidden((*host.private, *sorted(logins)), mounts, files)
    if len(ordered := arranged(mounts)) > MAX_MOUNTS:
        raise Problem(f"The work folder has too many repositories and OpenCode configs: I can protect {MAX_MOUNTS}.")
    caches.prepare(ordered, files / "packages")
    shown = (mount for mount in ordered if mount.kind == "read" or (mount.kind == "write" and not mount.source))
    inodes = tuple(mount.path.stat().st_ino for mount in shown if mount.path.exists())
    return View(
        ordered,
        {**toolchains.variables, **_environment(host)},
        policy.network is True,
        inodes,
        work_folder.shared_git if work_folder else None,
        Network(files / "proxy", policy.network_allow) if policy.network is None else None,
        Limits.of(policy, host.environment),
        passed_by(policy, host.environment),
    )


def _writable(policy: Policy) -> list[Path]:
    return [Path(path) for path in (policy.directory, *policy.projects.values(), *policy.confine_write)]


def _where_nothing_is_shown(extra: Iterable[Mount], mounts: list[Mount]) -> list[Mount]:
    """What the operator grants stays as it was granted."""
    return [mount for mount in extra if (above := covering(mount.path, mounts)) is None or above.kind == "scratch"]


def _granted(policy: Policy) -> list[Mount]:
    mounts = [Mount("read", Path(path)) for path in policy.confine_read]
    mounts += [Mount("write", Path(path)) for path in policy.confine_write]
    if missing := next((mount for mount in mounts if not mount.path.exists()), None):
        raise Problem(f"{code(str(missing.path), 300)} in `confine_{missing.kind}` does not exist.")
    return mounts


def _read_only(paths: Iterable[Path], mounts: list[Mount]) -> list[Mount]:
    """For a link, it is the target that needs protecting."""
    targets = sorted({path.resolve() for path in paths if path.exists()})
    return [Mount("read", path) for path in targets if (above := covering(path, mounts)) and above.kind == "write"]


def _hidden(paths: Iterable[Path], mounts: list[Mount], files: Path) -> list[Mount]:
    """A private path is hidden wherever a mount shows it, under whatever name."""
    hidden: list[Mount] = []
    for private in (path.resolve() for path in paths if path.exists()):
        for mount in mounts:
            if mount.kind == "scratch" or mount.source or not private.is_relative_to(real := mount.path.resolve()):
                continue
            path = mount.path / private.relative_to(real)
            if covering(path, [*mounts, *hidden]) == mount:
                hidden.append(Mount("scratch", path) if private.is_dir() else Mount("read", path, _blank(path, files)))
    return hidden


def _blank(path: Path, files: Path) -> Path:
    """Maven refuses an empty file."""
    return _file(files / "empty.xml", b"<settings/>") if path.name == "settings.xml" else _file(files / "empty")


def _without_logins(git_config: Path | None, files: Path) -> list[Mount]:
    """A clone that was made with a token keeps it in its config."""
    if git_config is None or not git_config.is_file():
        return []
    cleaned, logins = _LOGIN_IN_GIT_CONFIG.subn(b"", git_config.read_bytes())
    return [Mount("read", git_config, _file(files / "repository-config", cleaned))] if logins else []


def _users_git_settings(host: Host, folder: Path, files: Path) -> list[Mount]:
    """Only those that decide what a commit holds. Without the ignore file, `/ship` would push what it lists."""
    mounts, settings = [], dict(_GIT_DEFAULTS)
    for entry in ask_git(host.environment, "-C", str(folder), "config", "-z", "--get-regexp", _GIT_KEYS).split("\0"):
        key, _, value = entry.partition("\n")
        if value:
            settings[key] = value
    for key, name in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")):
        named = ask_git(host.environment, "config", "--type=path", key)  # not the repository's, which may be planted
        path = Path(named) if named else user_config_folder(host.environment) / "git" / name
        if path.is_file():
            settings[key] = f"/etc/git{name}"
            mounts.append(Mount("read", Path(settings[key]), _file(files / f"git{name}", path.read_bytes())))
    if hooks := _users_hooks(host, folder):
        settings["core.hookspath"] = str(hooks)
        mounts += _hooks_and_their_targets(hooks, host)
    lines = []
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        lines.append(f"[{section}] {name} = {json.dumps(value, ensure_ascii=False)}\n")
    return [*mounts, Mount("read", Path("/etc/gitconfig"), _file(files / "gitconfig", os.fsencode("".join(lines))))]


def _users_hooks(host: Host, folder: Path) -> Path | None:
    """Asked in the project, for an `includeIf`. The repository's own setting does not count: it may be planted."""
    question = ("config", "-z", "--show-scope", "--type=path", "--get-all", "core.hookspath")
    found = re.findall("([^\0]*)\0([^\0]*)\0", ask_git(host.environment, "-C", str(folder), *question))
    if not (named := dict(found).get("global", dict(found).get("system"))):
        return None
    return Path(named).resolve() if Path(named).is_absolute() else Path(named)


def _hooks_and_their_targets(hooks: Path, host: Host) -> list[Mount]:
    """Git skips a hook whose link leads nowhere. A relative folder is in the work folder already."""
    if not (hooks.is_absolute() and hooks.is_dir()) or host.home.is_relative_to(hooks):
        return []
    links = (path for path in sorted(hooks.iterdir()) if path.is_symlink() and path.is_file())
    targets = (Path(os.path.normpath(hooks / link.readlink())) for link in links if os.access(link, os.X_OK))
    return readable((hooks, *targets))


def _global_mise_tools(host: Host, files: Path) -> list[Mount]:
    """Its shims need the versions that the user chose. The rest of that file can hold secrets."""
    config = user_config_folder(host.environment) / "mise/config.toml"
    if not config.is_file():
        return []
    tools = b"".join(re.findall(rb"^\[tools[].].*?(?=^\[|\Z)", config.read_bytes(), re.MULTILINE | re.DOTALL))
    return [Mount("read", host.home / ".config/mise/config.toml", _file(files / "mise.toml", tools))]


def _file(path: Path, content: bytes = b"") -> Path:
    if not path.exists() or path.read_bytes() != content:  # a running sandbox may be reading it
        path.write_bytes(content)
    return path


def _environment(host: Host) -> dict[str, str]:
    names = (name for name in host.environment if name in _CERTIFICATES or _PASSED_ON.fullmatch(name))
    return {"PATH": os.defpath, **_UNSIGNED, **{name: host.environment[name] for name in names}, "HOME": str(host.home)}
