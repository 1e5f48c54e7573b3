"""Runs git and small scripts in one directory. Scripts are constants: whatever varies reaches them as an argument."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output.text import code, code_block

QUICK_S = 60
SLOW_S = 600  # for the network, a checkout or a hook
MAX_OUTPUT_SHOWN = 1_500
MAX_TRIES = 3

# Git takes no lock to add or remove a worktree, and gives up if it reads the record of another room's at that moment.
_MET_A_HALF_MADE_WORKTREE = re.compile(r"fatal: failed to read .*worktrees/.*/commondir")

# Nobody is there to type a password, and git's words are matched in English.
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS": "false", "SSH_ASKPASS_REQUIRE": "force", "LANGUAGE": "en"}

# For a script that commits. `$author` stands in where git knows of nobody. Signing comes later, where the key is.
WITH_AN_AUTHOR = """
git() { command git -c commit.gpgsign=false "$@"; }
if ! git config user.name > /dev/null; then
    export GIT_AUTHOR_NAME="${GIT_AUTHOR_NAME:-$author}" GIT_COMMITTER_NAME="${GIT_COMMITTER_NAME:-$author}"
fi
export EMAIL="${EMAIL:-$author@band-opencode.invalid}"
"""

# As `git submodule update`, which would also write to a config that a sandbox protects.
UPDATE_SUBMODULES = """git submodule --quiet foreach --recursive '
    [ "$(git rev-parse HEAD)" = $sha1 ] || { git cat-file -e $sha1 || git fetch --quiet; git checkout --quiet $sha1; }
'"""

_QUIETLY = """
{ said=$("$@" 2>&1 >&3 3>&-); } 3>&1 && exit
status=$?
printf '%s\\n' "$said" >&2
exit $status
"""

RunsPrograms = Callable[[RunProgram], Awaitable[object]]  # gives `Finished`


@dataclass(frozen=True, slots=True)
class Git:
    run_program: RunsPrograms
    directory: str
    is_trusted: bool = False  # as in `RunProgram`

    def at(self, directory: str) -> "Git":
        return replace(self, directory=directory)

    def among_the_models_files(self, directory: str) -> "Git":
        """There git may run hooks and filters that the model wrote, so it gets no more rights than the model has."""
        return Git(self.run_program, directory)

    def repository_of(self, worktree: Worktree) -> "Git":
        return self.at(worktree.project or self.directory)

    async def run(
        self, *argv: str, timeout_s: float = QUICK_S, environment: Mapping[str, str] | None = None
    ) -> Finished:
        variables = {**_ENVIRONMENT, **(environment or {})}
        job = RunProgram(None, argv, self.directory, timeout_s, variables, self.is_trusted)
        for _ in range(MAX_TRIES):
            result = await self.run_program(job)
            assert isinstance(result, Finished)
            finished = result
            if not (finished.exit_code and _MET_A_HALF_MADE_WORKTREE.search(finished.output)):
                break
        return finished

    async def script(
        self, script: str, *arguments: str, timeout_s: float = QUICK_S, environment: Mapping[str, str] | None = None
    ) -> Finished:
        return await self.run("sh", "-c", script, "sh", *arguments, timeout_s=timeout_s, environment=environment)

    async def quietly(
        self, *argv: str, timeout_s: float = QUICK_S, environment: Mapping[str, str] | None = None
    ) -> Finished:
        """For output that is parsed, where a warning would pass for an answer. It has stderr only after a failure."""
        return await self.script(_QUIETLY, *argv, timeout_s=timeout_s, environment=environment)

    async def quiet_script(self, script: str, *arguments: str, timeout_s: float = QUICK_S) -> Finished:
        return await self.quietly("sh", "-c", script, "sh", *arguments, timeout_s=timeout_s)

    async def ask(self, *arguments: str) -> str | None:
        """What git prints, or None if it fails."""
        finished = await self.quietly("git", *arguments)
        return None if finished.exit_code else finished.output.strip()

    async def read(self, *arguments: str) -> str:
        """What git prints. Raises `Problem` if it fails, where taking that for an empty answer would mislead."""
        return succeeded(await self.quietly("git", *arguments), f"{code('git ' + arguments[0])} failed.").strip()

    async def commit_of(self, name: str) -> str | None:
        return await self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    async def lines(self, script: str, *arguments: str) -> list[str]:
        """What a script prints. Raises `Problem` if it fails, or if that is too much to read whole."""
        finished = await self.quiet_script(script, *arguments, timeout_s=SLOW_S)
        if finished.is_cut:
            raise Problem("The work has too many files for me to look through. Add some to `.gitignore`.")
        return succeeded(finished, "Git could not look through the work.").splitlines()

    async def exists(self, path: str) -> bool:
        finished = await self.run("sh", "-c", 'test -e "$1" || echo missing', "sh", path)
        return not succeeded(finished, f"I could not look for {code(path, 300)}.").endswith("missing\n")

    async def worktree_paths(self) -> list[str]:
        return re.findall(r"^worktree (.*)$", await self.ask("worktree", "list", "--porcelain") or "", re.MULTILINE)


def succeeded(finished: Finished, what_failed: str) -> str:
    """The output. Raises `Problem`, with the end of the output, if the program failed."""
    if finished.exit_code:
        raise Problem(f"{what_failed}{shown(finished)}")
    return finished.output


def commit_id(output: str) -> str:
    """For one that comes from among the model's files, and goes on to a trusted program."""
    if not re.fullmatch("[0-9a-f]+", output.strip()):
        raise Problem("Git did not name a commit where it should have.")
    return output.strip()


def was_killed(finished: Finished) -> bool:
    return finished.exit_code > 128  # a shell adds the signal's number


def shown(finished: Finished, limit: int = MAX_OUTPUT_SHOWN) -> str:
    tail = finished.output.strip()[-limit:]
    return f"\n{code_block(re.sub(r'(?<=://)[^/@ ]+@', '', tail))}" if tail else ""  # an address can hold a login
