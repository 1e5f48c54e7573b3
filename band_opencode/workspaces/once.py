"""Runs a step of shipping at most once for a request, whatever is killed. Its record is a folder."""

from collections.abc import Mapping
from hashlib import sha256

from band_opencode.core.jobs import Finished
from band_opencode.core.model.worktrees import Worktree
from band_opencode.workspaces.git import SLOW_S, Git

INTERRUPTED = 199  # the exit code if the one run never ended

# A program can outlive the bridge that started it. A second start waits for the first, and gives its result.
# In a sandbox the first has died with the bridge, and the second gets the same process id.
_ONCE = f"""
record="$1/$2"
mkdir -p "$1" || exit
shift 2
if mkdir "$record" 2>/dev/null; then
    echo $$ > "$record/pid"
    "$@" > "$record/output" 2>&1
    echo $? > "$record/status.new" && mv "$record/status.new" "$record/status"
fi
first=$(cat "$record/pid" 2>/dev/null)
while [ ! -e "$record/status" ] && [ "$first" != $$ ] && kill -0 "$first" 2>/dev/null; do sleep 0.2; done
tail -c 100000 "$record/output"
exit "$(cat "$record/status" 2>/dev/null || echo {INTERRUPTED})"
"""
_OUTPUT_OF_A_SUCCESS = """
for record in "$1"/*; do
    [ "$(cat "$record/status" 2>/dev/null)" = 0 ] && exec tail -c 100000 "$record/output"
done
exit 1
"""


def ship_records(worktree: Worktree) -> str:
    """Beside the worktree, because a trusted program must not write where the model can."""
    return f"{worktree.path}.shipped"


async def run(
    git: Git, records: str, request_id: str, *argv: str, environment: Mapping[str, str] | None = None
) -> Finished:
    name = sha256(request_id.encode()).hexdigest()[:16]
    return await git.script(_ONCE, records, name, *argv, timeout_s=SLOW_S, environment=environment)


async def output_of_a_success(git: Git, records: str) -> str | None:
    """For any request. The bridge may never have heard of it, if OpenCode died first."""
    finished = await git.script(_OUTPUT_OF_A_SUCCESS, records)
    return None if finished.exit_code else finished.output
