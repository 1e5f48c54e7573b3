"""What doctor makes of a project's programs in the real bubblewrap."""

import shutil
from pathlib import Path

from band_opencode.cli.doctor import toolchain
from band_opencode.core.policy import Policy
from tests.confine.test_toolchains import room_with, sh


async def test_each_program_that_the_project_calls_for_is_tried_and_the_cure_works(tmp_path, monkeypatch):
    files = {
        "bin/cargo": sh("test -e Cargo.toml"),
        "bin/go": sh('exec ~/elsewhere/go "$GO_FLAVOUR"'),
        "elsewhere/go": sh('test "$1" = plain'),
        **{f"project/{name}": "" for name in ("Cargo.toml", "go.mod", "rare.lock")},
    }
    room = room_with(tmp_path, f"~/bin:{Path(shutil.which('bwrap')).parent}", files, GO_FLAVOUR="plain")
    monkeypatch.setitem(toolchain._CALLED_FOR_BY, "not-installed --version", "rare.lock")

    async def findings(**keys):
        policy = Policy(directory=str(room.project), confine=True, **keys)
        return [f"{each.status} {each.detail}" async for each in toolchain.examine(room.host, [policy])]

    broken, absent, working = await findings()
    assert absent.startswith("warn") and "calls for not-installed" in absent
    assert broken.startswith("fail `go version`") and "elsewhere/go" in broken and "confine_read" in broken
    assert working.endswith("runs cargo")

    unset, _, working = await findings(confine_read=[str(room.home / "elsewhere")], confine_env=["GO_FLAVOUR", "TYPO"])
    assert unset.startswith("warn TYPO") and working.endswith("runs cargo, go")
