"""Tries the programs that a project's files call for, inside a confined room's sandbox.

None is run outside: a version manager there would obey files that the model wrote.
"""

import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from band_opencode.cli.doctor import sandbox
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.running import CANNOT_START, PROGRAM_TIMEOUT_S
from band_opencode.confine.view import Host
from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.policy import Policy

VENV = ".venv/bin/python"

_CALLED_FOR_BY = {
    "python3 --version": "pyproject.toml setup.py requirements.txt",
    "uv --version": "uv.lock",
    "poetry --version": "poetry.lock",
    "node --version": "package.json",
    "npm --version": "package-lock.json",
    "pnpm --version": "pnpm-lock.yaml",
    "yarn --version": "yarn.lock",
    "bun --version": "bun.lock bun.lockb",
    "cargo --version": "Cargo.toml",
    "go version": "go.mod",
    "bundle --version": "Gemfile",
    "java -version": "pom.xml build.gradle build.gradle.kts",
    "mvn --version": "pom.xml",
    "composer --version": "composer.json",
    "cmake --version": "CMakeLists.txt",
    "make --version": "Makefile",
}


async def examine(host: Host, policies: list[Policy]) -> AsyncIterator[Finding]:
    """Raises `Problem`. The rooms have one kind of sandbox, in which the project is read-only for this."""
    for name in dict.fromkeys(name for policy in policies for name in policy.confine_env):
        if name not in host.environment:
            yield warn(
                "toolchain",
                f"{name} in confine_env is not set, or holds a key of the bridge's. Set it, or take it out.",
            )
    policy, directory = policies[0], Path(policies[0].directory).resolve()
    lines = [line for line, files in _CALLED_FOR_BY.items() if any((directory / f).exists() for f in files.split())]
    if policy.isolation == "shared" and (directory / VENV).exists():
        lines.append(f"{VENV} --version")
    if not lines:
        return
    working = []
    async with sandbox.for_programs(host, sandbox.also_reading(policy, str(directory)), None) as run:
        for line in lines:
            name = line.split()[0]
            outside = str(directory / VENV) if name == VENV else shutil.which(name, path=host.environment.get("PATH"))
            if outside is None:
                yield warn("toolchain", f"{directory} calls for {name}. Install it, and put it on the daemon's PATH.")
                continue
            tried = await run(RunProgram(None, tuple(line.split()), str(directory), PROGRAM_TIMEOUT_S))
            if tried.exit_code:
                yield _failure(line, Path(outside), tried)
            else:
                working.append(name)
    if working:
        yield ok("toolchain", f"the sandbox for {directory} runs {', '.join(working)}")


def _failure(line: str, program: Path, tried: Finished) -> Finding:
    """One that starts and then fails may do so outside too, or only want a download."""
    said = " ".join(tried.output.split())[-300:]
    return (fail if tried.exit_code in CANNOT_START else warn)(
        "toolchain",
        f"`{line}` fails in the sandbox: {said}. If it works outside, add the folder that it is installed in, or that "
        f"it misses, to confine_read, and any variable that it needs to confine_env. It is {program.resolve()}.",
    )
