"""Runs a step at most once for a request, whatever is killed. Its record is a folder."""

from collections.abc import Mapping
from hashlib import sha256

from band_opencode.core.jobs import Finished
from band_opencode.core.model.worktrees import Worktree
from band_opencode.git.running import SLOW_S, Git, was_killed

INTERRUPTED = 199  # the exit code if the one run never ended; like a killed program's, it is above 128

_WAIT = """
first=$(cat "$record/pid" 2>/dev/null)
while [ ! -e "$record/status" ] && [ "$first" != $$ ] && kill -0 "$first" 2>/dev/null; do sleep 0.2; done
"""
# A program can outlive the bridge that started it. A second start waits for the first, and gives its result.
# A program may take its time over a hang-up, so the script outlasts it. Its exit code is then no result.
# In a sandbox the first has died with the bridge, and the second gets the same process id.
_ONCE = f"""
record="$1/$2" was_hung_up=
mkdir -p "$1" || exit
shift 2
if mkdir "$record" 2>/dev/null; then
    echo $$ > "$record/pid"
    trap 'was_hung_up=1' HUP
    "$@" > "$record/output" 2>&1
    status=$?
    [ -z "$was_hung_up" ] || exit {INTERRUPTED}
    echo $status > "$record/status.new" && mv "$record/status.new" "$record/status"
fi
{_WAIT}
tail -c 100000 "$record/output"
exit "$(cat "$record/status" 2>/dev/null || echo {INTERRUPTED})"
"""
# A killed git leaves its lock behind. Another step's run that never ended was stopped, since steps come one at a time.
_CLEAR_STOPPED_RUNS = """
for record in "$1"/*; do
    [ ! -d "$record" ] || [ "$record" = "$1/$2" ] || [ -e "$record/status" ] || rm -rf "$record" "$1/../index.lock"
done
"""
_OUTPUT_OF_A_SUCCESS = """
for record in "$1"/*; do
    [ "$(cat "$record/status" 2>/dev/null)" = 0 ] && exec tail -c 100000 "$record/output"
done
exit 1
"""


def folder_of_records(worktree: Worktree) -> str:
    """Beside the worktree, because a trusted program must not write where the model can."""
    return f"{worktree.path}.shipped"


def ship_records(worktree: Worktree) -> str:
    """Each of its branches has its own."""
    return folder_of_records(worktree) + (f"/after-merge-{worktree.merges}" if worktree.merges else "")


def set_up_records(worktree: Worktree) -> str:
    return f"{folder_of_records(worktree)}/set-up"


async def run(
    git: Git,
    records: str,
    key: str,
    *argv: str,
    environment: Mapping[str, str] | None = None,
    timeout_s: float = SLOW_S,
) -> Finished:
    return await git.script(_ONCE, records, _name(key), *argv, timeout_s=timeout_s, environment=environment)


async def wait_for(git: Git, records: str, key: str, timeout_s: float) -> None:
    """Until that run has ended, if there is one."""
    await git.script(f'record="$1/$2"{_WAIT}', records, _name(key), timeout_s=timeout_s)


async def run_alone(files: Git, key: str, *argv: str, timeout_s: float = SLOW_S) -> Finished:
    """For a step that may be repeated, but not beside its first run."""
    git_folder = await files.read("rev-parse", "--absolute-git-dir")
    records = f"{git_folder}/band-opencode"
    await files.script(_CLEAR_STOPPED_RUNS, records, _name(key))
    finished = await run(files, records, key, *argv, timeout_s=timeout_s)
    if was_killed(finished):
        await files.run("rm", "-f", "--", f"{git_folder}/index.lock")
        return await files.run(*argv, timeout_s=timeout_s)
    return finished


def _name(key: str) -> str:
    return sha256(key.encode()).hexdigest()[:16]


async def output_of_a_success(git: Git, records: str) -> str | None:
    """For any request. The bridge may never have heard of it, if OpenCode died first."""
    finished = await git.script(_OUTPUT_OF_A_SUCCESS, records)
    return None if finished.exit_code else finished.output
