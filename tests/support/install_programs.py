"""Puts the programs that the tests need, and that are not on PATH, into FOLDER/bin. It needs no root.

Usage: install_programs.py FOLDER PROGRAM[=PACKAGE]...
"""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


async def from_conda_forge(packages, folder):
    import rattler  # slow, and most runs install nothing

    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


def systemd_analyze_from_apt(folder):
    """conda-forge does not have it. The distribution's packages are only unpacked."""
    if not shutil.which("apt-get"):
        sys.exit("The tests need systemd-analyze. Install your distribution's systemd package.")
    root = folder.with_name("systemd")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)  # started by root, apt downloads as another user
        for name in ("lists", "archives"):
            Path(scratch, name, "partial").mkdir(parents=True)
        options = (f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=1")
        apt = ("apt-get", "-qq", *(f"-o{option}" for option in options))
        subprocess.run([*apt, "update"], check=True)
        fetch = ("install", "--download-only", "--reinstall", "--no-install-recommends", "systemd")
        subprocess.run([*apt, *fetch], check=True)
        for package in Path(scratch, "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)

    libraries = os.pathsep.join(sorted({str(library.parent) for library in root.rglob("lib*.so*")}))
    system_units, user_units = (
        shlex.quote(str(next(root.rglob(f"systemd/{kind}/basic.target")).parent)) for kind in ("system", "user")
    )
    (wrapper := folder / "bin/systemd-analyze").parent.mkdir(parents=True, exist_ok=True)
    wrapper.write_text(
        "#!/bin/sh\n"
        f'case " $* " in *" --user "*) units={user_units} ;; *) units={system_units} ;; esac\n'
        f'export LD_LIBRARY_PATH={shlex.quote(libraries)} SYSTEMD_UNIT_PATH="$units:"\n'
        f'exec {shlex.quote(str(root / "usr/bin/systemd-analyze"))} "$@"\n'
    )
    wrapper.chmod(0o755)


def main(folder, *words):
    folder = Path(folder).absolute()
    packages = {word.partition("=")[0]: word.rpartition("=")[2] for word in words}
    missing = [name for name in packages if not shutil.which(name) and not (folder / "bin" / name).exists()]
    if missing:
        print(f"Installing {', '.join(missing)} into .tools (once)...", flush=True)
    if "systemd-analyze" in missing:
        systemd_analyze_from_apt(folder)
        missing.remove("systemd-analyze")
    if missing:
        kept = [name for name in packages if name != "systemd-analyze" and (folder / "bin" / name).exists()]
        asyncio.run(from_conda_forge([packages[name] for name in missing + kept], folder))  # it removes all others
        os._exit(0)  # rattler's threads can crash Python as it shuts down


if __name__ == "__main__":
    main(*sys.argv[1:])
