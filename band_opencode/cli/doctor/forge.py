"""Checks an agent's forge from a project's remote: that the token works there, and has the rights that it needs."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path

from band_opencode.band.http import Session
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.running import Run
from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.forges.repositories import Forge, locate
from band_opencode.git import remotes
from band_opencode.git.running import Git
from band_opencode.settings import AgentSettings
from band_opencode.store.history_reader import read_history

_IF_NOT_FOUND = " Check `url`, and that the token's account has access to the repository."


async def examine(run: Run, state_dir: Path, agent: AgentSettings, policy: Policy) -> AsyncIterator[Finding]:
    check = f"{agent.name} forge"
    if agent.forge is None:
        return
    if not any(each.has_own_branches for each in agent.policies):
        yield warn(check, 'It has no branches to open pull requests from. Set isolation = "worktree".')
    if not policy.has_own_branches:
        return

    def first_url(fact: str, url: str) -> str:
        if not os.path.exists(state_file := state_dir / f"{agent.name}.sqlite3"):  # noqa: PTH110 - False if hidden too
            return url
        with read_history(state_file) as state:
            return state.fact(fact) or url

    git = Git(lambda job: run(job.argv), policy.directory)
    try:
        remote = await remotes.remote_to_push_to(git, policy.worktree_base or "")
        if agent.forge.token.get_secret_value() in await git.read("remote", "--verbose"):
            yield fail(
                check, "Its token is in the URL of a remote, which the model can read. Push with an SSH key instead."
            )
        address = await remotes.address_of(git, remote)
        location = locate(address, agent.forge.table)
        async with aclosing(Forge(agent.forge, Session().new_client, first_url)) as forge:
            repository = forge.repository(address)
            account, lacking = await repository.account(), await repository.lacking_rights()
    except Problem as problem:
        hint = _IF_NOT_FOUND if problem.code == "404" else ""
        yield fail(check, f"{' '.join(str(problem).split())}{hint}")
        return
    for right in lacking:
        yield fail(check, f"In {location.name}, the token of {account} cannot {right}. Give it that right.")
    if not lacking:
        yield ok(check, f"{location.url} knows it as {account}, with all the rights that it needs in {location.name}")
