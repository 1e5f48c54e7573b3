"""Makes unpushed commits again, outside the sandbox: signed where `commit.gpgsign` is set, and with no Band mention."""

from dataclasses import replace

from band_opencode.core.jobs import Sign
from band_opencode.core.model.shipping import Shipment
from band_opencode.git.running import SLOW_S, Git, commit_id, succeeded

# Each commit keeps its files and its author, and one that needs no change stays itself. It prints the new tip.
_REMAKE = r"""
branch=$1 tip=$2 sign=$3 handles=$4 remade=
shift 4
new() { for pair in $remade; do [ "${pair%:*}" != "$1" ] || { echo "${pair#*:}"; return; }; done; echo "$1"; }
field() { git log -1 --no-show-signature --date=raw --format="$2" "$1"; }
without_mentions() { LC_ALL=C sed -E "${handles:+s#(^|[^A-Za-z0-9])@+($handles)#\1\2#gI}"; }
unpushed=$(git rev-list --reverse --topo-order --ignore-missing "$tip" --not --remotes "$@" --) || exit
for commit in $unpushed; do
    said=$(field "$commit" %B) && message=$(printf '%s\n' "$said" | without_mentions) || exit
    old_parents=$(field "$commit" %P | tr ' ' '\n')
    parents=$(for parent in $old_parents; do new "$parent"; done)
    if [ -z "$sign" ]; then
        [ "$message" = "$said" ] && [ "$parents" = "$old_parents" ] && continue
        export GIT_COMMITTER_NAME="$(field "$commit" %cn)" GIT_COMMITTER_EMAIL="$(field "$commit" %ce)"
        export GIT_COMMITTER_DATE="$(field "$commit" %cd)"
    fi
    export GIT_AUTHOR_NAME="$(field "$commit" %an)" GIT_AUTHOR_EMAIL="$(field "$commit" %ae)"
    export GIT_AUTHOR_DATE="$(field "$commit" %ad)"
    options=$(for parent in $parents; do echo "-p $parent"; done)
    made=$(git commit-tree $sign $options -m "$message" "$commit^{tree}") || exit
    remade="$remade $commit:$made"
done
[ -z "$remade" ] || git update-ref "refs/heads/$branch" "$(new "$tip")" || exit
new "$tip"
"""


async def sign(project: Git, job: Sign) -> Shipment:
    worktree, shipment = job.worktree, job.shipment
    repository = project.repository_of(worktree)
    is_signed = await repository.read("config", "--type=bool", "--default=false", "commit.gpgsign") == "true"
    handles = "|".join(handle.replace(".", r"\.") for handle in job.handles)  # nothing else in one is special to sed
    spared = filter(None, [shipment.base, worktree.start, *worktree.pushed])
    arguments = (worktree.branch, shipment.commit, "-S" if is_signed else "", handles, *spared)
    remade = await repository.quiet_script(_REMAKE, *arguments, timeout_s=SLOW_S)
    cause = "`commit.gpgsign` is set, and git could not sign the work" if is_signed else "Git could not reword a commit"
    return replace(shipment, commit=commit_id(succeeded(remade, f"{cause}, so nothing was pushed.")))
