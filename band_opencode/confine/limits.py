"""How much memory, how many processes and how much scratch space a confined command may have.

Control groups need rights that the bridge may lack, and a cap on address space keeps a JVM or Node from starting.
So `limits.sh` watches what is really used.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from band_opencode.core.policy import Policy

DEFAULT_MEMORY_MB = 16_384
DEFAULT_SHARE_OF_THE_HOST = 0.75  # where that is less
MAX_PROCESSES = 8_192  # and threads

_WATCHER = Path(__file__).with_suffix(".sh").read_text("utf-8")


@dataclass(frozen=True, slots=True)
class Limits:
    memory_mb: int = DEFAULT_MEMORY_MB
    processes: int = MAX_PROCESSES
    can_size_scratch: bool = False  # bubblewrap can from release 0.7

    @classmethod
    def of(cls, policy: Policy, environment: Mapping[str, str]) -> "Limits":
        host_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**20
        memory_mb = policy.confine_memory_mb or int(min(DEFAULT_MEMORY_MB, host_mb * DEFAULT_SHARE_OF_THE_HOST))
        bwrap = shutil.which("bwrap", path=environment.get("PATH"))
        return cls(memory_mb, MAX_PROCESSES, bwrap is not None and _has_size_option(bwrap))

    @property
    def scratch_mb(self) -> int:
        """For each folder that is kept in memory, such as /tmp."""
        return self.memory_mb // 2

    def watcher(self) -> list[str]:
        """What goes before a command, to hold it to these."""
        figures = map(str, (self.memory_mb, self.processes, self.scratch_mb, int(self.can_size_scratch)))
        return ["/usr/bin/env", "bash", "-c", _WATCHER, "limits", *figures]


@cache
def _has_size_option(bwrap: str) -> bool:
    return b"--size" in subprocess.run([bwrap, "--help"], capture_output=True, check=False).stdout
