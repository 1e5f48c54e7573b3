import ast
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from band_opencode import __version__

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs the command from a built wheel, in a venv and a home outside the checkout."""
    scratch = tmp_path_factory.mktemp("wheel")
    prefix = scratch / "my venv"
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", scratch, cwd=ROOT)
    venv.create(prefix, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", prefix / "bin/python", "--disable-pip-version-check")
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", *scratch.glob("*.whl"), cwd=scratch)
    # The dependencies are borrowed. A folder named in a .pth file does not bring its editable installs along.
    (next(prefix.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def installed(*argv):
        environment = {"HOME": str(scratch), "PATH": os.environ["PATH"]}
        return run(prefix / "bin/band-opencode", *argv, cwd=scratch, env=environment)

    installed.prefix = prefix
    return installed


@pytest.mark.opencode
def test_the_wheel_works_away_from_the_checkout(installed):
    assert installed("--version") == f"band-opencode {__version__}\n"
    assert "Read from the branch on the remote" in installed("demo")
    assert "Wrote" in installed("init", "--api-key", "a-band-key", "--no-check")
    assert f'ExecStart=:"{installed.prefix}/bin/python" -P -m band_opencode run' in installed("install", "--dry-run")


def test_every_import_is_a_declared_dependency():
    imported = set()
    for source in ROOT.glob("band_opencode/**/*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    declared |= {"pydantic-core"}  # part of pydantic's interface
    providers = packages_distributions()
    needed = {providers[name][0] for name in imported - sys.stdlib_module_names - {"band_opencode"}}
    assert {name.lower().replace("_", "-") for name in needed} <= declared
