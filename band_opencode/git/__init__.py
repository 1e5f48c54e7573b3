"""A room's work in git: its worktree, its changes and shipping them. The runtime runs git, as OpenCode's user.

Other rooms' sandboxes have the repository's config, its `worktrees` and their branches' folders mounted, and end if one
is replaced or removed. So nothing here may rewrite the config, as `push -u` and `branch -D` do, or start a `gc`.
"""

from band_opencode.core import jobs
from band_opencode.core.model.problems import Unsupported
from band_opencode.git import (
    catching_up,
    changes,
    checking,
    committing,
    creating,
    remotes,
    removing,
    reopening,
    searching,
    shipping,
    signing,
)
from band_opencode.git.running import Git, RunsPrograms


async def perform(job: jobs.GitJob, run_program: RunsPrograms) -> object:
    project = Git(run_program, job.policy.directory, is_trusted=True)
    match job:
        case jobs.PlanWorktree():
            return await creating.plan(project, job)
        case jobs.BuildWorktree():
            return await creating.build(project, job)
        case jobs.ReopenWorktree():
            return await reopening.reopen(project, job)
        case jobs.ReadCheckedOut():
            return await reopening.checked_out(project, job)
        case jobs.ReadRemoteAddress():
            return await remotes.address_of(project, await remotes.remote_to_push_to(project, job.base))
        case jobs.CheckRepository():
            await changes.require_repository(project)
        case jobs.RemoveWorktree():
            return await removing.remove(project, job)
        case jobs.ReadBranchChanges():
            return await changes.read(project, job)
        case jobs.Commit():
            return await committing.commit(project, job)
        case jobs.CatchUp():
            return await catching_up.catch_up(project, job)
        case jobs.Search():
            return await searching.search(project, job)
        case jobs.RunCheck():
            return await checking.check(project, job)
        case jobs.Sign():
            return await signing.sign(project, job)
        case jobs.Push():
            return await shipping.push(project, job)
        case jobs.RunShipCommand():
            return await shipping.run_ship_command(project, job)
        case _:
            raise Unsupported
    return None
