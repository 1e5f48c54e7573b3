import os
from contextlib import closing

import pytest

from band_opencode.band.http import Session
from band_opencode.bridge.forge.access import open_forge
from band_opencode.cli.doctor import forge as doctor
from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.forges.repositories import Location, locate
from band_opencode.opencode.process import programs
from band_opencode.settings import load_settings
from band_opencode.settings.tables import ForgeTable
from band_opencode.store.journal import Journal
from tests.support.world import git

OWN = {"kind": "gitea", "url": "https://example.com/git"}


@pytest.mark.parametrize(
    ("remote", "keys", "wanted"),
    [
        ("git@github.com:team/app.git", {}, ("github", "https://github.com", "team/app")),
        ("ssh://git@ssh.github.com:443/team/app", {}, ("github", "https://github.com", "team/app")),
        ("https://GitLab.com/group/sub/app.git/", {}, ("gitlab", "https://gitlab.com", "group/sub/app")),
        ("http://box:3000/team/app.js", {"kind": "gitea"}, ("gitea", "http://box:3000", "team/app.js")),
        ("https://example.com/git/team/app.git", {"kind": "gitea"}, ("gitea", OWN["url"], "team/app")),
        ("https://example.com/git/a/b/c.git", OWN | {"kind": "gitlab"}, ("gitlab", OWN["url"], "a/b/c")),
        ("an-alias:team/app", OWN, ("gitea", OWN["url"], "team/app")),
        ("/srv/git/team/app.git", OWN, ("gitea", OWN["url"], "team/app")),
    ],
)
def test_a_repository_is_found_from_its_remote(remote, keys, wanted):
    assert locate(remote, ForgeTable.layered(keys)) == Location(*wanted)


@pytest.mark.parametrize(
    ("remote", "keys"),
    [
        ("git@example.com:team/app.git", {}),
        ("/srv/app.git", {"kind": "gitea"}),
        ("https://github.com/app", {}),
        ("https://github.com/../user", {}),
        ("https://[broken/team/app", OWN),
        ("git@gitlab.com:team/app.git", {"url": "https://github.com"}),
    ],
)
def test_an_unclear_remote_is_refused(remote, keys):
    with pytest.raises(Problem, match="remote"):
        locate(remote, ForgeTable.layered(keys))


async def test_doctor_checks_the_tokens_rights(gitea_site, tmp_path):
    site, project, config = gitea_site, tmp_path / "project", tmp_path / "config.toml"
    git(tmp_path, "clone", "-q", site.remote, project)
    config.write_text(
        '[agents.coder]\napi_key = "a-key"\ndirectory = "project"\nisolation = "worktree"\n'
        '[agents.coder.forge]\nkind = "Gitea"\ntoken_file = "forge.token"\n'
    )

    async def findings(token):
        (tmp_path / "forge.token").write_text(f"\ufeff{token}\r\n")
        settings = load_settings(config, environ={"PATH": os.environ["PATH"], "GH_TOKEN": token})
        agent, environment = settings.agents["coder"], settings.child_environment()
        assert (token in settings.secret_values(), "GH_TOKEN" in environment) == (True, False)

        def run(argv):
            return programs.run(RunProgram(None, tuple(argv), str(project), 30), environment)

        return [f"{each.status} {each.detail}" async for each in doctor.examine(run, tmp_path, agent, agent.policy)]

    assert (await findings(site.token))[0].startswith(f"ok {site.server.url} knows it as agent-bot")
    assert (await findings("0" * 40))[0].startswith("fail The forge refuses my token")
    (lacking,) = await findings(await site.server.new_token("read:user", "write:repository"))
    assert lacking.startswith("fail") and "write:issue" in lacking
    assert "which the model can read" in (await findings(site.server.tokens["wendy"]))[0]
    with closing(Journal(tmp_path / "coder.sqlite3")) as journal:  # as the daemon does
        forge = load_settings(config, environ={}).agents["coder"].forge
        open_forge(forge, Session(), journal).repository("https://first.invalid/team/app")
    assert "my token is for https://first.invalid" in (await findings(site.server.tokens["wendy"]))[1]
