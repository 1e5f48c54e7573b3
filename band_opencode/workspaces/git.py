"""Runs git and small scripts in one directory. Scripts are constants: whatever varies reaches them as an argument."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output.text import code_block
from band_opencode.runtimes.protocol import JobRunner

QUICK_S = 60
SLOW_S = 600  # for the network, a checkout or a hook
MAX_OUTPUT_SHOWN = 1_500

# Nobody is there to type a password, and git's words are matched in English.
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force", "LANGUAGE": "en"}


@dataclass(frozen=True, slots=True)
class Git:
    runtime: JobRunner
    directory: str
    is_trusted: bool = False  # as in `RunProgram`

    def at(self, directory: str) -> "Git":
        return replace(self, directory=directory)

    def among_the_models_files(self, directory: str) -> "Git":
        """There git may run hooks and filters that the model wrote, so it gets no more rights than the model has."""
        return Git(self.runtime, directory)

    def repository_of(self, worktree: Worktree) -> "Git":
        return self.at(worktree.project or self.directory)

    async def run(
        self, *argv: str, timeout_s: float = QUICK_S, environment: Mapping[str, str] | None = None
    ) -> Finished:
        variables = {**_ENVIRONMENT, **(environment or {})}
        finished = await self.runtime.perform(
            RunProgram(None, argv, self.directory, timeout_s, variables, self.is_trusted)
        )
        assert isinstance(finished, Finished)
        return finished

    async def script(
        self, script: str, *arguments: str, timeout_s: float = QUICK_S, environment: Mapping[str, str] | None = None
    ) -> Finished:
        return await self.run("sh", "-c", script, "sh", *arguments, timeout_s=timeout_s, environment=environment)

    async def ask(self, *arguments: str) -> str | None:
        """What git prints, or None if it fails."""
        finished = await self.script('exec git "$@" 2>/dev/null', *arguments)
        return None if finished.exit_code else finished.output.strip()

    async def exists(self, path: str) -> bool:
        return (await self.run("test", "-e", path)).exit_code == 0

    async def worktree_paths(self) -> list[str]:
        return re.findall(r"^worktree (.*)$", await self.ask("worktree", "list", "--porcelain") or "", re.MULTILINE)


def succeeded(finished: Finished, what_failed: str) -> str:
    """The output. Raises `Problem`, with the end of the output, if the program failed."""
    if finished.exit_code:
        raise Problem(f"{what_failed}{shown(finished)}")
    return finished.output


def shown(finished: Finished) -> str:
    tail = finished.output.strip()[-MAX_OUTPUT_SHOWN:]
    return f"\n{code_block(re.sub(r'(?<=://)[^/@ ]+@', '', tail))}" if tail else ""  # an address can hold a login
