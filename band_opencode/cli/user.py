"""An account whose files a command works on. Root acts as that account, so a model's link gains it nothing."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from band_opencode.core.errors import NeedsRoot
from band_opencode.settings import files


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    groups: list[int]
    environment: dict[str, str]

    @classmethod
    def of(cls, entry: pwd.struct_passwd | None) -> "User":
        """Ourselves, if there is no entry."""
        if entry is None or entry.pw_uid == os.geteuid():
            return cls(os.geteuid(), os.getegid(), os.getgroups(), dict(os.environ))
        if os.geteuid() != 0:
            raise NeedsRoot(f"The files belong to {entry.pw_name}.")
        return cls(entry.pw_uid, entry.pw_gid, os.getgrouplist(entry.pw_name, entry.pw_gid), {"HOME": entry.pw_dir})

    @property
    def data(self) -> Path:
        return Path(self.environment.get("XDG_DATA_HOME") or files.home(self.environment) / ".local/share").resolve()

    @contextmanager
    def acting(self) -> Iterator[None]:
        if self.uid == os.geteuid():
            yield
            return
        gid, groups = os.getegid(), os.getgroups()
        try:
            os.setgroups(self.groups)
            os.setegid(self.gid)
            os.seteuid(self.uid)
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)
