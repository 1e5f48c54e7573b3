"""The demo's scripted model: a few plain requests, each of which shows something of the room."""

import asyncio
import re
from collections.abc import Callable

from band_opencode.core.output.text import code, code_block
from band_opencode.standins.model import Call, Fail, Gate, ModelRequest, Say, Step

SLOW_S = 45
REQUESTS = {
    "write a file": "or `write notes.txt saying Buy milk`; then `/undo`, or `/diff branch` and `/ship`",
    "run a command": "or `run git log`",
    "ask me a question": "and answer it in the room",
    "something slow": f"takes {SLOW_S} s: time for `/status`, `/queue` and `/stop`",
    "fail": "shows what a provider's error looks like",
}
_MESSAGE = re.compile(r"<(message-\w+) [^>]*>\n(?:@\S+\s+)?(.*)\n</\1>", re.DOTALL)
_RED_CHECK = re.compile(r"^(\S+) must end with a full stop: (.*)", re.MULTILINE)
_QUESTION = {
    "header": "Indentation",
    "question": "How should I indent new files?",
    "options": [
        {"label": "Spaces", "description": "four to a level"},
        {"label": "Tabs", "description": "one to a level"},
    ],
}


def respond(request: ModelRequest) -> Step:
    if request.messages[-1]["role"] == "tool":
        return _report(request)
    if red := _RED_CHECK.search(request.user_text):
        return Call("write", {"filePath": red[1], "content": f"{red[2]}.\n"})
    message = _MESSAGE.search(request.user_text)
    if message is None:  # the bridge's own follow-up
        return Say("I have left it there.")
    for pattern, act in _ACTS.items():
        if words := re.match(rf"(?:please\s+)?{pattern}", message[2].strip(), re.IGNORECASE | re.DOTALL):
            return act(words)
    known = ", ".join(map(code, REQUESTS))
    return Say(f"Hello! I am a scripted model ({code(request.model)}), so I only understand {known}.")


def _write(words: re.Match[str]) -> Step:
    content = (words["text"] or "Hello from Band").strip() + "\n"
    name = re.search(r"[\w./-]+\.\w+", words["what"])
    return Call("write", {"filePath": name[0] if name else "hello.txt", "content": content})


def _run(words: re.Match[str]) -> Step:
    return Call("bash", {"command": (words["command"] or "ls -l").strip("`"), "description": "Run what was asked"})


def _dawdle(words: re.Match[str]) -> Step:
    gate = Gate(Say(f"That was {SLOW_S} s of doing nothing."))
    asyncio.get_running_loop().call_later(SLOW_S, gate.open)
    return gate


_ACTS: dict[str, Callable[[re.Match[str]], Step]] = {
    r"(?:write|create)\b(?P<what>.*?)(?:\bsaying:?\s+(?P<text>.+))?$": _write,
    r"run\b\s*(?:a command\W*$|(?P<command>.+))?": _run,
    r"ask\b": lambda _: Call("question", {"questions": [_QUESTION]}),
    r"(?:do\s+)?(?:something\s+)?slow\b": _dawdle,
    r"fail\b": lambda _: Fail(401, "The scripted model was asked to fail"),
}


def _report(request: ModelRequest) -> Step:
    tool, result = request.messages[-2]["tool_calls"][0]["function"]["name"], request.tool_results[-1]
    if "declined" in result or "rejected permission" in result:
        return Say("Understood, I will leave it.")
    if tool == "write" and result.startswith(("Wrote file", "Created file")):
        if _RED_CHECK.search(request.user_text):
            return Say("I added the full stop.")
        return Say("Written. `/diff` shows the change, and `/undo` takes it back.")
    if tool == "question" and (answer := re.search(r'"="(.*)"', result, re.DOTALL)):
        return Say(f"You chose {code(answer[1])}.")
    if tool in ("bash", "shell"):
        return Say(
            "It printed nothing." if result == "(no output)" else f"It printed:\n{code_block(result, limit=1000)}"
        )
    return Say(f"OpenCode would not do that: {code(result)}")
