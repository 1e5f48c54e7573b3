"""The accounts that a system service needs, and the commands that get them ready. What is in place is left out."""

import os
import pwd
import shlex
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import band_opencode
from band_opencode.cli import access
from band_opencode.cli.install import host
from band_opencode.cli.install.units import Layout
from band_opencode.cli.user import User
from band_opencode.confine.work_folder import ask_git
from band_opencode.core.errors import NeedsRoot
from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.opencode.account import Account
from band_opencode.settings.config import Config

OPENCODE_1_LOGINS = ".local/share/opencode/auth.json"


def policies_by_account(config: Config, layout: Layout) -> dict[str, list[Policy]]:
    """A server that `install` does not set up has no account here."""
    accounts = {
        "serve": layout.opencode_user if layout.server else None,
        "acp": layout.bridge_user,
        "confined": layout.bridge_user,
    }
    found: dict[str, list[Policy]] = {}
    for policy in host.policies(config):
        if account := accounts[policy.runs_on]:
            found.setdefault(account, []).append(policy)
    return found


def directories(policies: Iterable[Policy]) -> list[Path]:
    return list(dict.fromkeys(Path(path) for each in policies for path in (each.directory, *each.projects.values())))


def commands(config: Config, layout: Layout) -> Iterator[str]:
    for account, policies in policies_by_account(config, layout).items():
        if not host.account(account):
            yield f"sudo useradd --system --create-home --shell /bin/bash {account}"
        yield from dict.fromkeys(_file_access(account, policies, layout))
        yield from dict.fromkeys(_git_settings(account, policies))


def logins(config: Config, layout: Layout) -> Iterator[str]:
    for account in policies_by_account(config, layout):
        if not ((existing := host.account(account)) and _has_logged_in(existing)):
            yield f"sudo -H -u {account} env -C / {shlex.quote(str(layout.opencode))} auth login"


def _has_logged_in(account: pwd.struct_passwd) -> bool:
    """OpenCode 2 keeps its logins in a database, beside which a reader leaves files. They must be the account's."""
    home = Path(account.pw_dir)
    if os.access(home / OPENCODE_1_LOGINS, os.F_OK):
        return True
    with suppress(NeedsRoot, Problem, OSError), User.of(account).acting():
        return bool(Account({}, home).credentials())
    return False


def can_be_shared(folder: Path, layout: Layout) -> bool:
    """Not a home folder, and not one with a key in it: opening those to the model is for a person to decide."""
    keys = [Path(path) for paths in layout.secret_files.values() for path in paths.values()]
    homes = [Path(entry.pw_dir) for entry in pwd.getpwall()]
    private = [path.resolve() for path in (layout.config, layout.password_file, *keys, *homes) if path]
    return os.path.isdir(folder) and not any(path.is_relative_to(folder.resolve()) for path in private)  # noqa: PTH112


def closed_folders(user: str, *paths: Path) -> list[Path]:
    """Those on the way to the paths that the account cannot enter. A link's target has to be within reach too."""
    account = host.account(user)
    above = (folder for path in paths for end in (path, path.resolve()) for folder in reversed(end.parents))
    return [folder for folder in dict.fromkeys(above) if os.access(folder, os.F_OK) and not _enters(account, folder)]


def _file_access(account: str, policies: list[Policy], layout: Layout) -> Iterator[str]:
    projects = directories(policies)
    to_write = [*projects, *(Path(path) for policy in policies if policy.is_confined for path in policy.confine_write)]
    to_write += [top / ".git" for project in projects if (top := _repository(project)) and top != project.resolve()]
    to_write = [folder for folder in to_write if can_be_shared(folder, layout)]
    to_reach = [*to_write, *(Path(path) for policy in policies if policy.is_confined for path in policy.confine_read)]
    if account == layout.bridge_user and not layout.has_acp:  # only confined commands run as this account
        to_reach += [Path(layout.bridge[0]), Path(band_opencode.__file__), *filter(None, [layout.opencode])]
    for folder in closed_folders(account, *to_reach):
        yield access.allow_passing(account, folder)
    for folder in to_write:
        if (owner := _owner(folder)) != account:
            yield access.allow_writing(account, folder, owner)


def _git_settings(account: str, policies: list[Policy]) -> Iterator[str]:
    trusted = _git_setting(account, "safe.directory")
    for top in filter(None, map(_repository, directories(policies))):
        if _owner(top) != account and str(top) not in trusted:
            yield access.trust_repository(account, top)
    if not _git_setting(account, "user.email"):
        yield from access.set_git_identity(account)


def _git_setting(user: str, key: str) -> list[str]:
    account = host.account(user)
    file = account and f"--file={account.pw_dir}/.gitconfig"
    return ask_git({"PATH": os.environ.get("PATH", "")}, "config", file, "--get-all", key).splitlines() if file else []


def _repository(directory: Path) -> Path | None:
    """Its top folder. One that is a home folder holds dotfiles, and is no part of the project."""
    real = directory.resolve()
    top = next((folder for folder in (real, *real.parents) if os.path.lexists(folder / ".git")), None)
    return None if any(Path(entry.pw_dir) == top for entry in pwd.getpwall()) else top


def _owner(path: Path) -> str:
    try:
        return path.owner()
    except KeyError:
        return str(path.stat().st_uid)


def _enters(account: pwd.struct_passwd | None, folder: Path) -> bool:
    found = folder.stat()
    if account and account.pw_uid == found.st_uid:
        return bool(found.st_mode & stat.S_IXUSR)
    if account and found.st_gid in os.getgrouplist(account.pw_name, account.pw_gid):
        return bool(found.st_mode & stat.S_IXGRP)
    return bool(found.st_mode & stat.S_IXOTH)
