"""The commands that let an account work in someone else's repository. `install` and `doctor` both print them."""

import shlex
from pathlib import Path

GIT_IDENTITY = {"user.name": "band-opencode", "user.email": "agent@band-opencode.invalid"}


def allow_writing(account: str, folder: Path | str, owner: str) -> str:
    """The `d:` entries are for new files, so that each of the two can change what the other has made."""
    entries = dict.fromkeys([f"u:{account}:rwX", f"d:u:{account}:rwX", f"d:u:{owner}:rwX"])
    return shlex.join(["sudo", "setfacl", "-R", "-m", ",".join(entries), str(folder)])


def allow_passing(account: str, folder: Path) -> str:
    return shlex.join(["sudo", "setfacl", "-m", f"u:{account}:x", str(folder)])


def trust_repository(account: str, top: Path | str) -> str:
    return _git_config(account, "--add", "safe.directory", str(top))


def set_git_identity(account: str) -> list[str]:
    return [_git_config(account, key, value) for key, value in GIT_IDENTITY.items()]


def _git_config(account: str, *arguments: str) -> str:
    """Git fails in a folder that the account cannot enter, hence `-C /`."""
    return shlex.join(["sudo", "-H", "-u", account, "git", "-C", "/", "config", "--global", *arguments])
