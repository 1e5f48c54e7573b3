import asyncio
import json
import os
import pty
import shutil
import signal
import socket
import sys
import termios
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from band_opencode.cli import main
from band_opencode.cli.demo import play
from band_opencode.cli.demo.screen import Screen
from band_opencode.standins.band import BandStandIn
from band_opencode.standins.hosting import Changes
from band_opencode.standins.model import Call, Fail, Gate, ModelRequest, Say
from band_opencode.standins.opencode import opencode_environment
from tests.support.world import bash

DEMO = (sys.executable, "-m", "band_opencode", "demo")
WITH_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture
def environment(tmp_path):
    """A user's environment, with settings for their real daemon that the demo must not use."""
    (tmp_path / "scratch").mkdir()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "TMPDIR": str(tmp_path / "scratch"),
            "TERM": "xterm",
            "PROMPT_TOOLKIT_NO_CPR": "1",
            "BAND_API_KEY": "the-users-real-key",
            "BAND_REST_URL": nowhere,
            "OPENCODE_BASE_URL": nowhere,
            "OPENCODE_DIRECTORY": str(tmp_path / "missing"),
            "OPENCODE_APPROVAL_MODE": "auto_decline",
            "GIT_DIR": str(tmp_path / "missing"),
        }


async def until(predicate):
    return await Changes().until(predicate, 90)


def processes_in(folder):
    everyone = psutil.process_iter(["environ", "name"])
    return [p.info["name"] for p in everyone if (p.info["environ"] or {}).get("TMPDIR", "").startswith(f"{folder}/")]


async def assert_nothing_is_left(folder):
    await until(lambda: not processes_in(folder))
    assert not list(folder.glob("scratch/band-demo-*"))


async def tour(environment, *flags):
    pipe = asyncio.subprocess.PIPE
    demo = await asyncio.create_subprocess_exec(*DEMO, *flags, env=environment, stdin=pipe, stdout=pipe, stderr=pipe)
    output, errors = await demo.communicate()
    return demo.returncode, output.decode(), errors.decode()


class Terminal:
    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (50, 200))
        self.output = ""
        asyncio.get_running_loop().add_reader(self.keyboard, self._read)

    def _read(self):
        self.output += os.read(self.keyboard, 65536).decode(errors="replace")

    async def type(self, keys, then):
        start = len(self.output)
        os.write(self.keyboard, keys.encode())
        await until(lambda: then in self.output[start:])

    def close(self):
        if self.keyboard is not None:
            asyncio.get_running_loop().remove_reader(self.keyboard)
            os.close(self.keyboard)
            os.close(self.device)
            self.keyboard = None


@asynccontextmanager
async def on_a_terminal(environment):
    terminal = Terminal()
    command = (sys.executable, "-c", WITH_TERMINAL, *DEMO)
    demo = await asyncio.create_subprocess_exec(*command, env=environment, stdin=terminal.device)
    try:
        yield terminal, demo
    finally:
        print(terminal.output)
        with suppress(ProcessLookupError):
            demo.terminate()
        await demo.wait()
        terminal.close()


@pytest.mark.opencode
async def test_the_tour_shows_a_reply_an_approval_a_mended_check_a_schedule_and_the_report(environment, tmp_path):
    code, output, errors = await tour(environment, "--runtime", "acp")  # the wheel's test takes the tour on serve
    assert (code, errors) == (0, ""), output
    for words in ("The model is scripted", "coder> Hello!", "you> approve 1", "hello.txt:\nHello from Band.\n"):
        assert words in output
    reviewed, _, shipped = output.partition("you> /diff branch")[2].partition("you> /ship")
    assert ("+Hello from Band" in reviewed, "coder> Pushed `band/coder-" in shipped) == (True, True)
    steps = ("must end with a full stop", "try 1 of 3", "you> approve 2", "added the full stop", "The check passed.")
    assert sorted(steps, key=shipped.index) == list(steps)
    assert "--- hello.txt\n+++ hello.txt\n" in output
    scheduled, _, report = output.partition("Schedule 1 is set")[2].partition("`band-opencode report`")
    assert "coder> Hello!" in scheduled
    assert all(words in report for words in ("Demo", "schedule 1", "hello.txt")), report
    await assert_nothing_is_left(tmp_path)


@pytest.mark.opencode
async def test_with_the_users_own_model_the_tour_approves_nothing_else_and_fails_honestly(environment, tmp_path, model):
    own = opencode_environment(tmp_path / "home", model.base_url)
    Path(own["XDG_CONFIG_HOME"], "opencode/opencode.json").write_text(own.pop("OPENCODE_CONFIG_CONTENT"))
    wrong_text = Call("write", {"filePath": "hello.txt", "content": "Goodbye."})
    steps = iter([Say("A model of your own."), bash(f"touch {tmp_path}/unasked"), wrong_text, Say("All done!")])
    model.fallback = lambda request: next(steps)

    code, output, errors = await tour(own | environment | {"HOME": own["HOME"]}, "--model", "scripted/smart")
    assert (code, errors) == (1, "band-opencode: The tour failed: the agent did not write the greeting to hello.txt.\n")
    for words in ("A model of your own.", "you> reject 1", "you> approve 2"):
        assert words in output
    assert (model.requests[-1].model, (tmp_path / "unasked").exists()) == ("smart", False)
    assert list(tmp_path.glob("home/**/band-opencode/worktrees/*")) == []
    await assert_nothing_is_left(tmp_path)


@pytest.mark.opencode
async def test_a_chat_keeps_the_typed_line_and_a_closed_terminal_leaves_nothing(environment, tmp_path):
    async with on_a_terminal(environment) as (terminal, demo):
        await terminal.type("", then="you>")
        await terminal.type("ask me a question\rTa", then="in your own words")
        await terminal.type("bs\r", then="You chose")
        assert "`Tabs`" in terminal.output
        await terminal.type("run sleep 600\r", then="Request 2")
        await terminal.type("approve\r", then="Approved")
        await until(lambda: "sleep" in processes_in(tmp_path))
        terminal.close()
        await demo.wait()
    await assert_nothing_is_left(tmp_path)


@pytest.mark.parametrize(("ending", "code"), [("\x04", 0), ("\x03", 0), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
@pytest.mark.opencode
async def test_each_way_out_restores_the_terminal_and_leaves_nothing(environment, tmp_path, ending, code):
    async with on_a_terminal(environment) as (terminal, demo):
        await terminal.type("", then="Starting the daemon" if ending is signal.SIGINT else "you>")
        if isinstance(ending, str):
            await terminal.type(ending, then="clearing up")
        else:
            demo.send_signal(ending)
        assert await demo.wait() == code
        assert termios.tcgetattr(terminal.device)[3] & termios.ECHO
        assert "Traceback" not in terminal.output
    await assert_nothing_is_left(tmp_path)


@pytest.mark.parametrize(
    ("programs", "flags", "words"),
    [
        (["git"], [], "`opencode` is not on PATH"),
        (["opencode"], [], "`git` is not on PATH"),
        (["git", "opencode"], ["--model", "smart"], "PROVIDER/MODEL"),
    ],
)
def test_what_is_missing_gets_one_line(tmp_path, monkeypatch, capsys, programs, flags, words):
    for program in programs:
        (tmp_path / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["demo", *flags]) == 78
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


async def test_no_row_can_send_control_characters_to_the_terminal(capsys):
    band, text = BandStandIn(), "a\x1b]0;title\x07\r\x9b2J\u202ez"
    agent = band.add_agent("Coder", user := band.add_user("You"))
    room = band.add_room(user, agent)
    band.say(room, agent, text, [user], [band.upload(room, text, b"", "text/plain")])
    tool_event = json.dumps({"name": text, "args": {"command": text}, "output": text, "is_error": False})
    for type in ("tool_call", "tool_result", "thought", "error", "task"):
        for content in (text, tool_event):
            band.add_event(room, agent, type, content)
    for row in room.rows:
        Screen().show(row)
    output = capsys.readouterr().out
    assert output.replace("\n", "").isprintable()
    assert output.count("title") > len(room.rows)


def scripted_answer(text):
    message = {"role": "user", "content": f'<message-1 from="@you">\n@you/coder {text}\n</message-1>'}
    return play.respond(ModelRequest.parse({"model": "basic", "messages": [message]}, "ses_1"))


async def test_the_scripted_model_understands_what_it_lists():
    assert [type(scripted_answer(request)) for request in play.REQUESTS] == [Call, Call, Call, Gate, Fail]
    assert scripted_answer("Write a file.").args == {"filePath": "hello.txt", "content": "Hello from Band\n"}
    assert scripted_answer("write a.md saying See b.md!").args == {"filePath": "a.md", "content": "See b.md!\n"}
    assert scripted_answer("write a file saying See b.md").args == {"filePath": "hello.txt", "content": "See b.md\n"}
    assert scripted_answer("please write me a poem").tool == "write"
    assert scripted_answer("run `git log`").args["command"] == "git log"
    assert "scripted model" in scripted_answer("running late").text
