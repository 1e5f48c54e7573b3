"""The daemon as it was released, taken from this repository's history. It needs aiohttp."""

import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

COMMIT = "8a46fa3"
REPOSITORY = Path(__file__).parents[2]


def unpack(folder):
    archive = subprocess.run(["git", "archive", COMMIT, "band_opencode"], cwd=REPOSITORY, capture_output=True)
    assert archive.returncode == 0, f"This needs commit {COMMIT}: try `git fetch --unshallow`. {archive.stderr!r}"
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


@asynccontextmanager
async def released_daemon(world):
    """Run the released daemon in a prepared world, and SIGKILL it at the end. The next start runs today's code."""
    source = world.folder / "released"
    unpack(source)
    world.daemon.environment["PYTHONPATH"] = str(source)
    try:
        await world.start_again()
        # Python compiles what it imports, and no other process has this folder on its path.
        assert list(source.glob("band_opencode/__pycache__/daemon.*.pyc")), "The daemon runs some other code."
        yield
    finally:
        await world.daemon.kill()
        del world.daemon.environment["PYTHONPATH"]
