"""A room's work in git: its worktree, its changes and shipping them. The runtime runs git, as OpenCode's user."""

from band_opencode.core import jobs
from band_opencode.core.model.problems import Unsupported
from band_opencode.runtimes.protocol import JobRunner
from band_opencode.workspaces import changes, creating, removing, shipping
from band_opencode.workspaces.git import Git


async def perform(job: jobs.GitJob, runtime: JobRunner) -> object:
    project = Git(runtime, job.policy.directory, is_trusted=True)
    match job:
        case jobs.PlanWorktree():
            return await creating.plan(project, job)
        case jobs.BuildWorktree():
            await creating.build(project, job)
        case jobs.CheckWorktree():
            return await project.exists(job.worktree.path)
        case jobs.CheckRepository():
            await changes.require_repository(project)
        case jobs.RemoveWorktree():
            return await removing.remove(project, job)
        case jobs.ReadBranchChanges():
            return await changes.read(project, job)
        case jobs.CommitAndPush():
            return await shipping.commit_and_push(project, job)
        case jobs.RunShipCommand():
            return await shipping.run_ship_command(project, job)
        case _:
            raise Unsupported
    return None
