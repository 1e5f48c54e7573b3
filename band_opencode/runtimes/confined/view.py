"""The file system and the environment that a confined room's commands get."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.core.policy import Policy
from band_opencode.runtimes.confined.mounts import Mount, arranged, covering, readable
from band_opencode.runtimes.confined.protected import OPENCODE_NAMES, Baseline
from band_opencode.runtimes.confined.workspace import Workspace, ask_git
from band_opencode.settings import Settings
from band_opencode.settings.files import home as user_home
from band_opencode.settings.files import user_config_folder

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
_PROXY = re.compile("(https?|all|no)_proxy", re.IGNORECASE)
_GIT_KEYS = r"^(user\.(name|email)|core\.(autocrlf|eol)|init\.defaultbranch|filter\.lfs\.[a-z]+)$"
_GIT_DEFAULTS = {
    "safe.directory": "*",
    "gc.auto": "0",
    "user.name": "band-opencode",
    "user.email": "agent@band-opencode.invalid",
}
_LOGIN_IN_GIT_CONFIG = re.compile(rb"(?<=://)[^/\s]+@|^\s*(extraheader|helper|password)\s*=.*$", re.I | re.M)


@dataclass(frozen=True, slots=True)
class Host:
    environment: Mapping[str, str]  # ours, less the Band keys
    home: Path
    private: tuple[Path, ...]  # hidden even inside a folder that is shown

    @classmethod
    def of(cls, settings: Settings) -> "Host":
        environment, home = settings.child_environment(), user_home(settings.environ).resolve()
        data = Path(environment.get("XDG_DATA_HOME") or home / ".local/share")
        config = user_config_folder(environment)
        of_all_rooms = (folder / name for folder in (data, config) for name in ("opencode", "band-opencode"))
        return cls(environment, home, (*settings.secret_files, settings.state_dir, *of_all_rooms))


@dataclass(frozen=True, slots=True)
class View:
    mounts: tuple[Mount, ...]
    environment: Mapping[str, str]
    has_network: bool
    inodes: tuple[int, ...] = ()  # a file that is replaced on the host loses its mount, so that makes another view
    shared_git: Path | None = None  # as in `Workspace`


def system_mounts() -> list[Mount]:
    etc = (found for name in _ETC.split() for found in sorted(Path("/etc").glob(name)))
    return [*readable((*map(Path, SYSTEM), *etc)), Mount("scratch", Path("/tmp")), Mount("scratch", Path("/var/tmp"))]


def build(host: Host, policy: Policy, workspace: Workspace | None, baseline: Baseline | None, files: Path) -> View:
    """Stand-ins for files that are not shown as they are get written in `files`."""
    project = Path(policy.directory).resolve()
    mounts = [
        *system_mounts(),
        Mount("scratch", host.home),
        *_users_git_settings(host, project, files),
    ]
    mounts += readable(Path(host.environment[name]).absolute() for name in _CERTIFICATES if host.environment.get(name))
    if not (workspace and project.is_relative_to(workspace.folder)):
        # A worktree is checked against the deny rules of the project's own config.
        mounts += [Mount("scratch", project), *readable(project / name for name in OPENCODE_NAMES)]
    mounts += _granted(policy)
    if workspace and baseline:
        mounts += workspace.mounts
        mounts += _read_only((*baseline.known, *workspace.placeholders), mounts)
        mounts += _without_logins(workspace.git_config, files)
    mounts += _hidden(host, mounts, files)
    if len(ordered := arranged(mounts)) > MAX_MOUNTS:
        raise Problem(f"The workspace has too many repositories and OpenCode configs: I can protect {MAX_MOUNTS}.")
    inodes = tuple(mount.path.stat().st_ino for mount in ordered if mount.kind != "scratch" and mount.path.exists())
    return View(
        ordered, _environment(host, policy), policy.network, inodes, workspace.shared_git if workspace else None
    )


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


def _hidden(host: Host, mounts: list[Mount], files: Path) -> list[Mount]:
    """A private path is hidden wherever a mount shows it, under whatever name."""
    hidden: list[Mount] = []
    for private in (path.resolve() for path in host.private if path.exists()):
        for mount in mounts:
            if mount.kind == "scratch" or mount.source or not private.is_relative_to(real := mount.path.resolve()):
                continue
            path = mount.path / private.relative_to(real)
            if covering(path, [*mounts, *hidden]) == mount:
                hidden.append(
                    Mount("scratch", path) if private.is_dir() else Mount("read", path, _file(files / "empty"))
                )
    return hidden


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
    lines = []
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        lines.append(f"[{section}] {name} = {json.dumps(value, ensure_ascii=False)}\n")
    return [*mounts, Mount("read", Path("/etc/gitconfig"), _file(files / "gitconfig", os.fsencode("".join(lines))))]


def _file(path: Path, content: bytes = b"") -> Path:
    if not path.exists() or path.read_bytes() != content:  # a running sandbox may be reading it
        path.write_bytes(content)
    return path


def _environment(host: Host, policy: Policy) -> dict[str, str]:
    def is_passed_on(name: str) -> bool:
        return bool(_PASSED_ON.fullmatch(name) or name in _CERTIFICATES or (policy.network and _PROXY.fullmatch(name)))

    passed_on = {name: value for name, value in host.environment.items() if is_passed_on(name)}
    return {"PATH": os.defpath, **passed_on, "HOME": str(host.home)}
