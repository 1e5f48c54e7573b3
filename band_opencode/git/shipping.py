"""Pushes a task's branch, and runs `ship_command`. It never forces, and pushes no other branch."""

import re
from dataclasses import replace

from band_opencode.core.jobs import Finished, Push, RunShipCommand
from band_opencode.core.model.problems import Problem, ProgramCutOff, RemoteUnreachable
from band_opencode.core.model.shipping import Shipment
from band_opencode.core.model.worktrees import Worktree, last_address_in
from band_opencode.core.output.text import code
from band_opencode.git import once
from band_opencode.git.remotes import address_of, did_not_answer
from band_opencode.git.running import SLOW_S, Git, shown, succeeded, was_killed

# From the repository, and with no hook, because credentials are at hand. LFS would use a hook to send its files.
_PUSH = """
[ ! -d "$(git rev-parse --git-common-dir)/lfs/objects" ] || git lfs push "$1" "$2" || exit
git push --porcelain --no-verify --no-follow-tags --recurse-submodules=no -- "$1" "$2:refs/heads/$3"
"""
_NO_CREDENTIALS = re.compile(
    "could not read (Username|Password)|Authentication failed|Permission denied|Host key verification failed"
    "|returned error: 40[13]|terminal prompts disabled"
)


async def push(project: Git, job: Push) -> Shipment:
    repository, branch, shipment = project.repository_of(job.worktree), job.worktree.branch, job.shipment
    pushed = await repository.script(_PUSH, shipment.remote, shipment.commit, branch, timeout_s=SLOW_S)
    if was_killed(pushed):
        raise ProgramCutOff("The push was cut off, so the remote may or may not have the work.")
    if pushed.exit_code:
        pushed = replace(pushed, output=re.sub(r"(?m)^hint:.*\n", "", pushed.output))  # they are for a terminal's user
        text = f"The work is committed, but not pushed. {_why_not_pushed(pushed, shipment.remote)}{shown(pushed)}"
        raise RemoteUnreachable(text) if did_not_answer(pushed) else Problem(text)
    # A clone of a single branch does not note the push by itself, and `/done` has to know of it.
    await repository.read("update-ref", f"refs/remotes/{shipment.remote}/{branch}", shipment.commit)
    link = last_address_in("\n".join(re.findall("^remote:.*", pushed.output, re.MULTILINE)))
    was_up_to_date = not shipment.is_new and "[up to date]" in pushed.output
    address = await address_of(repository, shipment.remote)
    return replace(shipment, is_pushed=True, remote_address=address, was_up_to_date=was_up_to_date, link=link)


async def run_ship_command(project: Git, job: RunShipCommand) -> str:
    worktree, records = job.worktree, once.ship_records(job.worktree)
    if (output := await once.output_of_a_success(project, records)) is not None:
        return output
    environment = {
        "SHIP_TITLE": job.title,
        "SHIP_SUMMARY": job.summary,
        "SHIP_BRANCH": worktree.branch,
        "SHIP_BASE": job.shipment.base.removeprefix(f"{job.shipment.remote}/"),
    }
    command = ("sh", "-c", job.policy.ship_command or "")
    directory = await _empty_checkout(project, worktree) if job.policy.is_confined else worktree.directory
    finished = await once.run(project.at(directory), records, job.request_id, *command, environment=environment)
    if was_killed(finished):
        raise Problem(
            "`ship_command` was interrupted, and I have not run it again, because it may have done its work. "
            f"If it has not, use `/ship` again.{shown(finished)}"
        )
    return succeeded(finished, f"`ship_command` failed with exit code {finished.exit_code}.")


async def _empty_checkout(project: Git, worktree: Worktree) -> str:
    """Git sees the room's branch there, but a program with credentials finds no file that the model wrote."""
    folder = f"{once.ship_records(worktree)}/checkout"
    made = await project.script('mkdir -p "$2" && cp -f "$1/.git" "$2"', worktree.path, folder)
    succeeded(made, "I could not make a folder for `ship_command`.")
    return folder


def _why_not_pushed(pushed: Finished, remote: str) -> str:
    if "[rejected]" in pushed.output:
        return f"Someone has just pushed to the branch on {code(remote)}, and I never force. `/ship` merges that in."
    if "[remote rejected]" in pushed.output:
        return f"{code(remote)} refused the push."
    if _NO_CREDENTIALS.search(pushed.output):
        return f"I have no credentials that {code(remote)} accepts. The operator should give OpenCode's account some."
    return f"Git could not push to {code(remote)}."
