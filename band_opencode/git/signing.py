"""Where `commit.gpgsign` is set, makes each unpushed commit again with a signature, outside the sandbox."""

from dataclasses import replace

from band_opencode.core.jobs import Sign
from band_opencode.core.model.shipping import Shipment
from band_opencode.git.running import SLOW_S, Git, commit_id, succeeded

# Each commit keeps its files, its author and its message. The last line printed is the new tip.
_SIGN = """
branch=$1 tip=$2 base=$3 signed=
new() { for pair in $signed; do [ "${pair%:*}" != "$1" ] || { echo "${pair#*:}"; return; }; done; echo "$1"; }
field() { git log -1 --no-show-signature --date=raw --format="$2" "$1"; }
unpushed=$(git rev-list --reverse --topo-order "$tip" --not --remotes "$base") || exit
for commit in $unpushed; do
    parents=$(for parent in $(field "$commit" %P); do echo "-p $(new "$parent")"; done)
    export GIT_AUTHOR_NAME="$(field "$commit" %an)" GIT_AUTHOR_EMAIL="$(field "$commit" %ae)"
    export GIT_AUTHOR_DATE="$(field "$commit" %ad)"
    made=$(git commit-tree -S $parents -m "$(field "$commit" %B)" "$commit^{tree}") || exit
    signed="$signed $commit:$made"
done
git update-ref "refs/heads/$branch" "$(new "$tip")" && new "$tip"
"""


async def sign(project: Git, job: Sign) -> Shipment:
    repository, shipment = project.repository_of(job.worktree), job.shipment
    if await repository.read("config", "--type=bool", "--default=false", "commit.gpgsign") != "true":
        return shipment
    base = await repository.commit_of(shipment.base) or job.worktree.start
    signed = await repository.script(_SIGN, job.worktree.branch, shipment.commit, base, timeout_s=SLOW_S)
    output = succeeded(signed, "`commit.gpgsign` is set, and git could not sign the work, so nothing was pushed.")
    return replace(shipment, commit=commit_id(output.splitlines()[-1]))
