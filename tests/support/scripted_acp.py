"""An `opencode` that is the real one behind a relay, which records the ACP wire and bends it on demand.

Its quirks are read from a file for each message, so a test can change them while a process runs.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path


class ScriptedAcp:
    def __init__(self, folder, environment):
        """Puts itself first on the PATH of `environment`."""
        self._folder = folder / "scripted-acp"
        self._folder.mkdir()
        self.behave()
        command = [sys.executable, "-I", __file__, str(self._folder), shutil.which("opencode")]
        program = self._folder / "opencode"
        program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo 1.0.0\nexec {shlex.join(command)} "$@"\n')
        program.chmod(0o755)
        environment["PATH"] = f"{self._folder}{os.pathsep}{environment['PATH']}"

    def behave(self, *quirks):
        """Any of no_resume, deaf_to_cancel, no_variants, refuses_plan and dies_on_change."""
        (self._folder / "next").write_text(" ".join(quirks))
        (self._folder / "next").replace(self._folder / "quirks")

    def received(self):
        return [json.loads(line) for line in (self._folder / "wire").read_text().splitlines()]

    def calls(self, method):
        return [message["params"] for message in self.received() if message.get("method") == method]

    def methods(self):
        return [message["method"].removeprefix("session/") for message in self.received() if "method" in message]


def to_agent(message, quirks):
    method, params = message.get("method"), message.get("params", {})
    if method == "session/cancel" and "deaf_to_cancel" in quirks:
        return None
    if method == "session/set_config_option" and "dies_on_change" in quirks:
        os._exit(1)
    if params.get("value") == "plan" and "refuses_plan" in quirks:
        params["value"] = "no such mode"
    if "optionId" in (outcome := (message.get("result") or {}).get("outcome", {})):
        outcome["optionId"] = outcome["optionId"].removeprefix("id-")
    return message


def to_client(message, quirks):
    result, params = message.get("result") or {}, message.get("params", {})
    if "agentCapabilities" in result and "no_resume" in quirks:
        del result["agentCapabilities"]["sessionCapabilities"]["resume"]
    for payload in (result, params.get("update", {})):
        if "configOptions" in payload and "no_variants" in quirks:
            payload["configOptions"] = [option for option in payload["configOptions"] if option["id"] != "effort"]
    if options := params.get("options"):  # only their kinds are left to go by
        params["options"] = [o | {"optionId": "id-" + o["optionId"], "name": "Allow once"} for o in reversed(options)]
    return message


def relay(folder, source, target, bend, record):
    for line in source:
        record.write(line)
        if message := bend(json.loads(line), (folder / "quirks").read_text().split()):
            target.write(json.dumps(message).encode() + b"\n")
            target.flush()
    os._exit(0)


def main(folder, command):
    agent = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with (folder / "wire").open("ab", buffering=0) as wire, Path(os.devnull).open("wb") as nowhere:
        threading.Thread(target=relay, args=(folder, agent.stdout, sys.stdout.buffer, to_client, nowhere)).start()
        relay(folder, sys.stdin.buffer, agent.stdin, to_agent, wire)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
