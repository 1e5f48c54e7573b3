"""`init`: write a first config, or add a nightly job to it."""

import asyncio
import os
import shlex
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from band_opencode.cli.init import nightly
from band_opencode.cli.init.agents import check_keys, find_agents
from band_opencode.cli.init.check_command import suggest_check_command
from band_opencode.cli.init.config_text import BAND_KEYS, Agents, render
from band_opencode.cli.init.inputs import absolute, ask
from band_opencode.cli.sudo import with_sudo
from band_opencode.confine import bubblewrap
from band_opencode.confine.bubblewrap import CannotConfine
from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.settings import files
from band_opencode.settings.checker import Checker
from band_opencode.settings.load import settings_from
from band_opencode.settings.tables import AgentTable


def run(args: Namespace) -> int:
    target = absolute(args.config or os.environ.get("BAND_OPENCODE_CONFIG") or files.user_config(os.environ))
    if is_new := not os.path.lexists(target):
        _write_a_first_config(args, target)
    elif args.nightly is None:
        raise SetupError(f"{target} exists already, and is left as it is. Edit it, or pass another --config FILE.")
    elif flags := _flags_for_a_first_config(args):
        raise SetupError(
            f"{target} exists already, so {', '.join(flags)} would have no effect. Nothing was written. "
            "Leave that out to add the job to the config as it is, or pass another --config FILE."
        )
    if args.nightly is not None:
        policy = nightly.add(args, target)
        if policy.is_confined:
            _try_the_sandbox(Path(policy.directory))

    flag = "" if target == files.user_config(os.environ) else f" --config {shlex.quote(str(target))}"
    print(f"Next:\n\n  band-opencode doctor --serve{flag}\n  band-opencode run --serve{flag}\n")
    if not is_new:
        print(f"If it is running already, use `band-opencode reload{flag}` in place of that last line.\n")
    print(f"To keep it running, as a service under accounts of its own:\n\n  {with_sudo(['install'], target)}")
    return 0


def _flags_for_a_first_config(args: Namespace) -> list[str]:
    values = {
        "--directory": args.directory,
        "--model": args.model,
        "--approval-mode": args.approval_mode,
        "--runtime": args.runtime,
        "--rest-url": args.rest_url,
        "--opencode-url": args.opencode_url,
        "--api-key": args.api_key,
        "--api-key-file": args.api_key_file,
        "--api-key-env": args.api_key_env,
        "--import": args.import_from,
    }
    return [flag for flag, value in values.items() if value]


def _write_a_first_config(args: Namespace, target: Path) -> None:
    agents = find_agents(args)
    choices = _choices(args, agents)
    directory = args.directory or os.environ.get("OPENCODE_DIRECTORY") or ask("Folder to work in", str(Path.cwd()))
    for keys in agents.values():
        keys["directory"] = str(absolute(directory))
    examples = {"check_command": suggest_check_command(absolute(directory))}

    # The shell's overrides are left out, so that it is the file that gets checked.
    environ = {name: value for name, value in os.environ.items() if name in ("HOME", args.api_key_env)}
    settings = settings_from(tomllib.loads(render(choices, examples, agents)), target, (), environ)
    if not args.no_check:
        check_keys(settings, agents)
    if any(agent.policy.is_confined for agent in settings.agents.values()):
        _try_the_sandbox(absolute(directory))
    _write(target, render(choices, examples, agents))
    print(f"Wrote {target}.")


def _choices(args: Namespace, agents: Agents) -> dict[str, Any]:
    """Everything but the agents' own keys. The addresses in imported agents move here."""
    model = args.model or "/".join(os.environ.get(f"OPENCODE_{half}_ID", "") for half in ("PROVIDER", "MODEL"))
    provider_id, _, model_id = model.partition("/")
    if args.model and not (provider_id and model_id):
        raise SetupError("--model needs both halves, as in anthropic/claude-sonnet-4-5. `opencode models` lists them.")
    imported = {key: _shared_address(agents, key) for key in BAND_KEYS}
    from_shell = _agent_variables()
    return from_shell | {
        "rest_url": args.rest_url or os.environ.get("BAND_REST_URL") or imported["rest_url"],
        "ws_url": None if args.rest_url else os.environ.get("BAND_WS_URL") or imported["ws_url"],
        "base_url": args.opencode_url or os.environ.get("OPENCODE_BASE_URL"),
        "runtime": args.runtime,
        "provider_id": provider_id,
        "model_id": model_id,
        "approval_mode": args.approval_mode or from_shell.get("approval_mode"),
    }


def _agent_variables() -> dict[str, Any]:
    """The agent keys that the shell sets. They may be restrictions, and a service sees only the file."""
    checker = Checker(None, os.environ)
    keys = checker.variables(AgentTable).values
    checker.finish()
    return {key: value for key, value in keys.items() if key != "directory" and value is not None}


def _shared_address(agents: Agents, key: str) -> str | None:
    addresses = {keys.pop(key, "").rstrip("/") for keys in agents.values()}
    if len(addresses) > 1:
        raise SetupError(f"These agents differ in {key}, and a config has one. Pick some with --agent NAME.")
    return addresses.pop() or None


def _try_the_sandbox(directory: Path) -> None:
    try:
        if files.home(os.environ).resolve().is_relative_to(directory.resolve()):
            raise CannotConfine("The directory holds your home folder.", "Set `directory` to a project.")
        asyncio.run(bubblewrap.check(os.environ))
    except Problem as problem:
        why = f"{problem.cause} {problem.cure}" if isinstance(problem, CannotConfine) else problem
        print(f"Warning: a room that runs commands unapproved needs a sandbox, and will run nothing here. {why}")
    else:
        print("The model will work in a sandbox, since nobody approves its commands.")


def _write(target: Path, text: str) -> None:
    try:
        files.create_private(target, text)
    except OSError as error:
        raise SetupError(f"Cannot write {target}: {error.strerror}. Choose another place with --config.") from None
