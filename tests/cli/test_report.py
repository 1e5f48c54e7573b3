import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from band_opencode.cli.report import as_text
from band_opencode.core.model.history import DecidedAsk
from band_opencode.core.model.usage import DAY_S, Usage
from band_opencode.settings import load_settings
from band_opencode.settings.document import find_state_dir
from band_opencode.store.journal import Journal
from band_opencode.store.migrations import format_1
from tests.support.history import ROOM_ID, entry, record, write_history

CI = {"room_id": "another-room", "room_title": "Straße CI"}


@pytest.fixture
def state(home, tmp_path, monkeypatch):
    monkeypatch.setattr("band_opencode.settings.files.SYSTEM_STATE", tmp_path / "system")
    return home / ".local/state/band-opencode"


@pytest.fixture
def requests(cli):
    async def requests(*flags):
        return [entry["request"] for entry in json.loads((await cli("report", "--json", *flags)).out)["entries"]]

    return requests


async def test_totals_come_first_then_failures_then_the_newest(cli, state):
    work = {"commands": ("git push",), "files": ("uv.lock",), "asks": (DecidedAsk("bash: git push", "once", "@gus"),)}
    skipped = [entry(500 - n, outcome="skipped", reason=f"Run {n}.", duration_s=0, usage=Usage()) for n in range(40)]
    write_history(state / "coder.sqlite3", [*skipped, entry(**work)])
    write_history(state / "fixer.sqlite3", [entry(900, outcome="failed", reason="No credit.", **CI)])
    out = (await cli("report")).out
    summary, table, failed, replied, folded = (
        [" ".join(line.split()) for line in part.splitlines()] for part in out.split("\n\n")
    )
    assert summary[0].startswith("42 requests since") and summary[0].endswith(": 1 replied, 1 failed, 40 skipped")
    assert summary[1] == "0:02:02, 3,000 tokens, 600 cached (23% of the input), $0.50"
    assert table[3:] == ["fixer (all rooms) 1 1 0:01:01 1,500 300 $0.25", "fixer Straße CI 1 1 0:01:01 1,500 300 $0.25"]
    assert (failed[0].split()[0], failed[2]) == ("FAILED", "reason No credit.")
    assert replied[0].endswith("coder in Nightly schedule deps, for @olive")
    assert replied[1:] == [
        "request Update the dependencies.",
        "took 0:01:01, 1,500 tokens, 300 cached (23% of the input), $0.25",
        "ran git push",
        "changed uv.lock",
        "ask once, by @gus: bash: git push",
    ]
    assert folded[2:] == ["skipped 40 times, of which this is the newest", "reason Run 39."]
    assert ROOM_ID[:8] not in out

    report = json.loads((await cli("report", "--json")).out)
    assert [found["outcome"] for found in report["entries"]] == ["failed", "replied", *["skipped"] * 40]
    assert (report["totals"]["requests"], report["totals"]["usage"]["cost_usd"]) == (42, 0.5)
    assert [(room["agent"], room["room_title"], room["requests"]) for room in report["rooms"]] == [
        ("fixer", "Straße CI", 1),
        ("coder", "Nightly", 41),
    ]


async def test_a_long_text_keeps_an_old_failure_and_says_what_it_leaves_out(cli, state, requests):
    write_history(state / "coder.sqlite3", [entry(900, outcome="failed"), *[entry()] * (as_text.MAX_ENTRIES + 6)])
    out = (await cli("report")).out
    assert ("FAILED  " in out.split("\n\n")[2], "And 7 more requests." in out) == (True, True)
    assert len(await requests()) == as_text.MAX_ENTRIES + 7


async def test_the_flags_select(state, requests, cli):
    write_history(state / "coder.sqlite3", [entry(3 * DAY_S, request="old"), entry(3600, request="ci", **CI)])
    write_history(state / "fixer.sqlite3", [entry(request="new", room_title="Renamed")])
    assert await requests() == ["new", "ci"]
    assert await requests("--since", "30m") == ["new"]
    assert await requests("--since", "7d", "--agent", "coder") == ["ci", "old"]
    assert await requests("--since", time.strftime("%Y-%m-%d", time.localtime(time.time() - DAY_S))) == ["new", "ci"]
    assert await requests("--room", "STRASSE ci") == ["ci"]
    for room in (ROOM_ID.upper(), "nightly"):
        assert await requests("--since", "999999999d", "--room", room) == ["new", "old"]
    assert await requests("--since", "1s") == []
    assert (await cli("report", "--since", "1s")).out.startswith("No requests since")


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--since", "yesterday", "takes 30m"),
        ("--since", "2026-02-30", "takes 30m"),
        ("--since", "2999-01-01", "in the future"),
        ("--agent", "nobody", "These have: coder."),
        ("--room", "", "No room"),
        ("--config", "missing.toml", "no config file"),
    ],
)
async def test_a_bad_value_is_explained(cli, state, flag, value, words):
    write_history(state / "coder.sqlite3", [entry()])
    outcome = await cli("report", flag, value)
    assert (outcome.code, outcome.out, words in outcome.err) == (2, "", True)


async def test_an_earlier_run_does_not_pass_for_the_system_service(cli, state, tmp_path):
    write_history(state / "coder.sqlite3", [entry()])
    assert (await cli("report")).err == ""
    write_history(tmp_path / "system/coder.sqlite3", [entry()])
    for command in ("report", "worktrees"):
        outcome = await cli(command)
        assert (outcome.code, "service, run: sudo " in outcome.err, outcome.err.split()[-1]) == (0, True, command)


async def test_other_peoples_text_cannot_steer_the_terminal_or_forge_a_line(cli, state, requests):
    text = "a\x1b[2J\x9b0m\u202e\r\nFORGED"
    fields = dict.fromkeys(("room_title", "origin", "who", "request", "reason"), text)
    write_history(
        state / "coder.sqlite3",
        [entry(**fields, commands=(text,), files=(text,), asks=(DecidedAsk(text, text, text),))],
    )
    lines = (await cli("report")).out.split("\n")
    assert [line for line in lines if not line.isprintable() or line.startswith("FORGED")] == []
    assert not {"\x1b", "\x9b"} & set((await cli("report", "--json")).out)
    assert await requests() == [text]


async def test_no_file_changes_and_an_unreadable_one_does_not_hide_the_rest(cli, state):
    write_history(state / "coder.sqlite3", [entry()])
    for name, version in (("older", 1), ("newer", 99)):
        with closing(sqlite3.connect(state / f"{name}.sqlite3")) as db, db:
            format_1.migrate(db)
            db.execute(f"PRAGMA user_version = {version}")
    (state / "broken.sqlite3").write_text("This is no database. " * 20)
    before = {path: path.read_bytes() for path in state.iterdir()}
    outcome = await cli("report", "--room", "nightly")
    broken, newer = outcome.err.splitlines()
    assert (outcome.code, outcome.out.startswith("1 request since")) == (1, True)
    assert ("broken.sqlite3" in broken, "newer.sqlite3 is from a newer band-opencode" in newer) == (True, True)
    assert {path: path.read_bytes() for path in state.iterdir()} == before


async def test_it_reads_a_file_that_is_in_use_in_the_system_units_folder(cli, state, requests, tmp_path):
    assert "No agent has run" in (await cli("report")).err
    (tmp_path / "system").mkdir()
    with closing(Journal(tmp_path / "system/coder.sqlite3")) as journal:
        record(journal, [entry(request="still in the log")])
        assert await requests() == ["still in the log"]


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_error(state, flags):
    write_history(state / "coder.sqlite3", [entry()])
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "band_opencode", "report", *flags]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("from_shell", [{}, {"BAND_OPENCODE_STATE_DIR": " "}, {"BAND_OPENCODE_STATE_DIR": "elsewhere"}])
@pytest.mark.parametrize("typed", ["", " state ", "~/state", "../state", "/srv/state"])
def test_it_looks_where_the_daemon_writes(tmp_path, typed, from_shell):
    agent = '[agents.coder]\napi_key = "a-key"\ndirectory = "/srv/project"\n'
    (config := tmp_path / "config.toml").write_text(f'state_dir = "{typed}"\n{agent}')
    environ = {"HOME": str(tmp_path / "home")} | from_shell
    assert find_state_dir(config, environ) == load_settings(config, environ=environ).state_dir


def test_it_starts_without_the_libraries_that_are_slow_to_load():
    program = "import sys, band_opencode.cli.report; print({'pydantic', 'asyncio', 'httpx'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


async def test_refused_hosts_are_named(cli, state):
    write_history(state / "coder.sqlite3", [entry(refused_hosts=("a.example", "b.example:8080"))])
    assert "  blocked a.example\n  blocked b.example:8080" in (await cli("report")).out
    (stored,) = json.loads((await cli("report", "--json")).out)["entries"]
    assert stored["refused_hosts"] == ["a.example", "b.example:8080"]
