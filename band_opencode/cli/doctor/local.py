"""Checks of this host's files and variables."""

import os
import shlex
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.settings import files, rereading
from band_opencode.settings.config import Config
from band_opencode.settings.tables import VARIABLES

LOW_SPACE_BYTES = 100_000_000


def overrides(config: Config) -> Iterator[Finding]:
    names = [name for table in VARIABLES.values() for name in table.values()]
    if len(config.agents) == 1:
        names += ["BAND_API_KEY", "BAND_AGENT_ID"]
    if config.path and (in_force := [name for name in names if os.environ.get(name)]):
        yield ok("environment", f"{', '.join(in_force)} set here, and ahead of the file")


def secret_files(config: Config) -> Iterator[Finding]:
    candidates = [
        config.path if any(agent.table.api_key for agent in config.agents.values()) else None,
        *(path for name in config.agents for path in rereading.secret_files(config, name).values()),
        config.opencode.password_file or (config.path and files.password_beside(config.path)),
    ]
    work_folders = {policy.directory for agent in config.agents.values() for policy in agent.policies}
    for path in [Path(path) for path in candidates if path and os.access(path, os.R_OK)]:
        if path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
            yield warn("secrets", f"Other users can read {path}. Run: chmod 600 {shlex.quote(str(path))}")
        if any(map(path.is_relative_to, work_folders)):
            yield warn("secrets", f"{path} is inside an agent's directory, where the model reads. Move it out.")


def state_folder(folder: Path) -> Finding:
    """The daemon creates the folder, so the nearest one that exists is tried."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        return fail("state", f"Cannot write in {existing}: {error.strerror}. Fix that, or set state_dir.")
    if (free := shutil.disk_usage(existing).free) < LOW_SPACE_BYTES:
        return warn("state", f"Only {free // 1_000_000} MB are free for {folder}. Make space.")
    return ok("state", f"{folder} can be written")
