"""Toolchains, variables and caches inside the real bubblewrap. Each layout is built in a scratch home folder."""

import shutil
from dataclasses import replace

import pytest

from band_opencode.confine import bubblewrap
from band_opencode.core.jobs import RunProgram
from band_opencode.opencode.process import programs
from tests.confine.test_sandbox import Room


def build(home, files):
    """Text that begins with `->` makes a link, and with `#!` a program. `~` stands for the home folder."""
    for name, text in files.items():
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            path.symlink_to(text[2:].replace("~", str(home)))
        else:
            path.write_text(text.replace("~", str(home)))
            path.chmod(0o755 if text.startswith("#!") else 0o644)


def room_with(tmp_path, path, files, **variables):
    room = Room(tmp_path)
    build(room.home, files)
    variables["PATH"] = f"{path}:/usr/bin:/bin"
    room.host.environment.update({name: value.replace("~", str(room.home)) for name, value in variables.items()})
    return room


def sh(line):
    return f"#!/bin/sh\n{line}\n"


BESIDE = sh('cat "$(dirname "$(readlink -f "$0")")/../lib/data"')
SECRET = "dummy-secret"
NODE = ".local/share/fnm/node-versions/v22/installation"
LAYOUTS = {
    "pyenv": (
        "~/.pyenv/shims",
        {
            ".pyenv/shims/tool": sh("exec ~/.pyenv/libexec/pyenv"),
            ".pyenv/libexec/pyenv": sh('cat "$PYENV_ROOT/versions/$(cat "$PYENV_ROOT/version")/data"'),
            ".pyenv/version": "3.12",
            ".pyenv/versions/3.12/data": "works",
            ".pyenv/versions/3.12/pip.conf": f"index-url = https://user:{SECRET}@example.invalid",
        },
    ),
    "rustup": (
        "~/.cargo/bin",
        {
            ".cargo/bin/tool": "->rustup",
            ".cargo/bin/rustup": sh("cat ~/.rustup/settings.toml ~/.rustup/toolchains/stable/data"),
            ".rustup/settings.toml": "wor",
            ".rustup/toolchains/stable/data": "ks",
            ".cargo/credentials.toml": SECRET,
            ".cargo/config.toml": SECRET,
        },
    ),
    "fnm": (
        "~/run/multishells/1/bin",
        {
            "run/multishells/1": "->~/.local/share/fnm/aliases/default",
            ".local/share/fnm/aliases/default": f"->~/{NODE}",
            f"{NODE}/bin/tool": "->../lib/node_modules/npm/bin/cli",
            f"{NODE}/lib/node_modules/npm/bin/cli": BESIDE,
            f"{NODE}/lib/node_modules/npm/lib/data": "works",
            f"{NODE}/etc/npmrc": f"_authToken={SECRET}",
        },
    ),
    "mise": (
        "~/.local/share/mise/shims",
        {
            ".local/share/mise/shims/tool": "->~/.local/bin/mise",
            ".local/bin/mise": sh("grep -o works ~/.config/mise/config.toml"),
            ".config/mise/config.toml": f'[tools]\nnode = "works"\n[env]\nTOKEN = "{SECRET}"\n',
            ".local/share/keyrings/login": SECRET,
        },
    ),
    "a link to a venv, and its base": (
        "~/.local/bin",
        {
            ".local/bin/tool": "->../share/pipx/venvs/tool/bin/tool",
            ".local/share/pipx/venvs/tool/bin/tool": "#!/bin/sh ~/.local/share/pipx/venvs/tool/lib/main\n",
            ".local/share/pipx/venvs/tool/lib/main": "exec ~/conda/bin/python",
            ".local/share/pipx/venvs/tool/pyvenv.cfg": "home = ~/conda/bin\n",
            "conda/bin/python": BESIDE,
            "conda/lib/data": "works",
            "conda/.condarc": SECRET,
            ".local/bin/notes": "->~/.npmrc",
            ".local/bin/loop": "->loop",
        },
    ),
    "go, beside the home folder": (
        "~/../opt/go/bin",
        {"../opt/go/bin/tool": sh("cat ~/../opt/go/src/a"), "../opt/go/src/a": "works", "../opt/go/pkg/tool/a": ""},
    ),
    "uv's Python, behind the project's venv": (
        "~/project/.venv/bin",
        {
            "project/.venv/bin/tool": "->~/.local/share/uv/python/cpython-3.13/bin/python",
            ".local/share/uv/python/cpython-3.13/bin/python": BESIDE,
            ".local/share/uv/python/cpython-3.13/lib/data": "works",
            ".local/share/uv/credentials/credentials.toml": SECRET,
        },
    ),
    "in a cache": ("~/.cache/poetry/a/bin", {".cache/poetry/a/bin/tool": BESIDE, ".cache/poetry/a/lib/data": "works"}),
    "folders that hold more": (
        "~:~/..:/:~/.config:~/bin:~/work:.:",
        {"work/tool": sh("echo works"), "work/plan": SECRET, "bin/.env": SECRET, "lib/a": SECRET, "own": sh(SECRET)},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_toolchain_works_read_only_and_without_the_logins_beside_it(tmp_path, layout):
    path, files = LAYOUTS[layout]
    room = room_with(tmp_path, path, {".npmrc": SECRET, ".config/gh/hosts.yml": SECRET, **files}).open()
    assert room.run("tool").strip() == "works"
    assert room.run(f"grep -Rsl {SECRET} {tmp_path}") == ""
    assert room.writable("$(command -v tool)") == []
    room.boundary.close()


def test_a_link_that_a_room_could_have_planted_is_not_followed(tmp_path):
    files = {"private/bin/a": sh(SECRET), "project/bin/a": "->~/private/bin/a", "second/bin": "->~/private/bin"}
    room = room_with(tmp_path, "~/project/bin:~/second/bin", files)
    room.host = replace(room.host, writable=(room.home / "second",))
    assert room.open().run(f"grep -Rsl {SECRET} {tmp_path}") == ""
    room.boundary.close()


def test_named_variables_and_granted_logins_are_passed(tmp_path):
    files = {"moved/toolchains/a": "", ".cargo/bin/cargo": sh(""), ".cargo/credentials.toml": "granted"}
    room = room_with(tmp_path, "~/.cargo/bin", files, INDEX="a b", TOKEN=SECRET, RUSTUP_HOME="~/moved")
    room.open(confine_env=["INDEX", "UNSET"], confine_read=[str(room.home / ".cargo/credentials.toml")])
    assert room.run("echo $INDEX $TOKEN; ls $RUSTUP_HOME; cat ~/.cargo/cred*") == "a b\ntoolchains\ngranted"
    room.boundary.close()


@pytest.mark.parametrize("network", [None, True])
async def test_a_named_variable_is_on_no_command_line(tmp_path, network):
    value = f"-Dpassword={SECRET} '$HOME' \\c\n#"
    room = room_with(
        tmp_path, "", {}, MAVEN_OPTS=value, LD_LIBRARY_PATH="/libs", HTTPS_PROXY=f"http://a:{SECRET}@proxy"
    )
    view = room.open(confine_env=["MAVEN_OPTS", "LD_LIBRARY_PATH"], network=network).boundary.view
    line = "printenv MAVEN_OPTS LD_LIBRARY_PATH; env | grep -c BAND_OPENCODE"
    job = bubblewrap.around_program(shutil.which("bwrap"), view, RunProgram(None, ("sh", "-c", line), "/", 60))
    output = (await programs.run(job, {})).output
    room.boundary.close()
    assert (output.startswith(value), output.endswith("\n/libs\n0\n")) == (True, True), output
    assert ("proxyHost" in output) == (network is None)
    assert SECRET not in " ".join((*job.argv, *bubblewrap.around_command(view)))


def test_caches_last_and_each_room_has_its_own(tmp_path):
    room = room_with(tmp_path, "~/.cache/tools/bin", {".npm/operators": "", "outside/a": ""})
    room.open().run("echo 1 > ~/.npm/a; echo 2 > ~/.cache/a; ln -s ../outside ~/.cache/tools")
    room.boundary.close()
    build(room.home, {".cache/tools/bin/tool": sh("echo works")})  # where the link is in the way
    assert room.open().run("cat ~/.npm/* ~/.cache/a; tool; ls ~/outside 2>/dev/null") == "1\n2\nworks\n"
    room.boundary.close()

    room.record = room.state / "second/turn.json"
    room.record.parent.mkdir()
    assert room.open().run("ls ~/.npm") == ""
    assert [path.name for path in (room.home / ".npm").iterdir()] == ["operators"]
    room.boundary.close()
