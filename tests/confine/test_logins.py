"""The operator's logins, as a sandbox treats them. No OpenCode is started."""

import json
from dataclasses import replace

from band_opencode.confine import logins, server_files
from band_opencode.confine.moving import without_snapshots
from band_opencode.confine.view import Host
from band_opencode.confine.work_folder import Place
from band_opencode.opencode.account import Account
from band_opencode.settings import load_settings
from tests.confine.test_sandbox import Room
from tests.support.world import git


def room_with(tmp_path, **variables):
    room = Room(tmp_path)
    (config := tmp_path / "config.toml").write_text(f'[agents.a]\napi_key = "dummy-band"\ndirectory = "{room.project}"')
    environment = {**room.host.environment, **variables}
    room.host = replace(Host.of(load_settings(config, environ=environment)), environment=environment)
    return room


def test_a_clouds_files_go_to_opencode_and_are_masked_and_hidden_even_in_a_granted_folder(tmp_path):
    room = room_with(tmp_path, AWS_WEB_IDENTITY_TOKEN_FILE=str(token := tmp_path / "home/project/token"))
    token.write_text("dummy-identity\n")
    (room.home / ".aws").mkdir()
    (room.home / ".aws/credentials").write_text("[work]\nregion = eu-west-1\naws_secret_access_key = dummy-aws\n")
    room.open(confine_read=[str(room.home)])
    assert "dummy" not in room.run("cat token ~/.aws/credentials")
    environment, mounts = server_files.prepare(room.host, room.boundary.view, room.state)
    sources = {str(mount.path): mount.source for mount in mounts}
    assert sources[environment["AWS_WEB_IDENTITY_TOKEN_FILE"]] == token
    assert sources[f"{environment['HOME']}/.aws"] == room.home / ".aws"
    assert set(server_files.account_of(room.host).secrets()) == {"dummy-identity", "dummy-aws"}
    room.boundary.close()


def test_of_the_forges_tokens_opencode_gets_only_those_that_can_be_its_login(tmp_path):
    tokens = dict.fromkeys(("GITHUB_TOKEN", "GITLAB_TOKEN", "GH_TOKEN", "GLAB_TOKEN"), "dummy-token")
    room = room_with(tmp_path, **tokens, OPENCODE_CONFIG_CONTENT='{"key": "{env:GLAB_TOKEN}"}').open()
    environment, _ = server_files.prepare(room.host, room.boundary.view, room.state)
    assert (tokens.keys() - environment.keys(), "dummy" in room.run("env")) == ({"GH_TOKEN"}, False)
    room.boundary.close()


def test_the_rooms_copy_of_a_login_cannot_be_renewed_and_goes_with_its_process(tmp_path):
    oauth = {"type": "oauth", "access": "dummy-access", "refresh": "dummy-refresh", "expires": 0}
    stored = {"openai": oauth, "github-copilot": oauth, "other": {"type": "api", "key": "dummy-key"}}
    with logins.auth_file(Account({"OPENCODE_AUTH_CONTENT": json.dumps(stored)}, tmp_path), tmp_path):
        copied = json.loads((tmp_path / "auth.json").read_text())
    assert (copied["openai"]["refresh"], copied | {"openai": oauth}, list(tmp_path.iterdir())) == ("", stored, [])


def test_a_worktree_that_an_old_release_made_among_opencodes_data_still_works(tmp_path):
    room = room_with(tmp_path)
    data = room.home / ".local/share/opencode"
    git(room.project, "worktree", "add", "-q", "-b", "opencode/room", worktree := data / "worktree/0a/room")
    (data / "auth.json").write_text("dummy-key")
    room.place = Place(worktree, worktree, "refs/heads/opencode")
    assert "dummy" not in room.open().run(f"cat {data}/auth.json; touch a && git add a && git commit -qm Kept")
    assert git(room.project, "log", "-1", "--format=%s", "opencode/room") == "Kept\n"
    room.boundary.close()


def test_a_moved_session_leaves_its_snapshots_and_undone_turns_behind():
    parts = [{"type": "step-start", "snapshot": "abc"}, {"type": "patch", "hash": "abc"}, {"type": "text"}]
    messages = [{"info": {"id": id}, "parts": parts} for id in ("kept", "undone", "later")]
    moved = without_snapshots({"info": {"revert": {"messageID": "undone"}}, "messages": messages})
    kept = {"info": {"id": "kept"}, "parts": [{"type": "step-start"}, {"type": "text"}]}
    assert moved == {"info": {}, "messages": [kept]}
