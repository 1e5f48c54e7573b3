"""The daemon as it was released, from this repository's history. It needs aiohttp, filelock and httptools."""

import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

COMMITS = {1: "8a46fa3", 2: "72d1d1a"}  # by the stored format that each wrote
REPOSITORY = Path(__file__).parents[2]


def unpack(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "band_opencode"], cwd=REPOSITORY, capture_output=True)
    assert archive.returncode == 0, f"This needs commit {commit}: try `git fetch --unshallow`. {archive.stderr!r}"
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


@asynccontextmanager
async def released_daemon(world, stored_format=1):
    """Run the released daemon in a prepared world, and SIGKILL it at the end. The next start runs today's code."""
    source = world.folder / "released"
    unpack(COMMITS[stored_format], source)
    world.daemon.environment["PYTHONPATH"] = str(source)
    defaults = world.config["defaults"]
    confine = defaults.pop("confine")  # format 1 has no such key, and for format 2 the default is the same
    try:
        await world.start_again()
        # Python compiles what it imports, and no other process has this folder on its path.
        assert list(source.glob("band_opencode/__pycache__/*.pyc")), "The daemon runs some other code."
        yield
    finally:
        await world.daemon.kill()
        defaults["confine"] = confine
        del world.daemon.environment["PYTHONPATH"]
