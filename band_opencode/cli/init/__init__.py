"""`init`: write a first config, or add a nightly job to it."""

import asyncio
import os
import shlex
import sys
import tomllib
from argparse import Namespace
from collections.abc import Mapping
from getpass import getpass
from pathlib import Path
from typing import Any

from band_opencode.cli.identity import identify
from band_opencode.cli.init import nightly
from band_opencode.cli.init.check_command import suggest_check_command
from band_opencode.cli.init.toml_text import as_key, as_value
from band_opencode.cli.sudo import with_sudo
from band_opencode.confine import bubblewrap
from band_opencode.confine.bubblewrap import CannotConfine
from band_opencode.core.errors import FatalError, SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.core.secrets import Secrets
from band_opencode.settings import Settings, band_yaml, files
from band_opencode.settings.checker import Checker
from band_opencode.settings.load import settings_from
from band_opencode.settings.tables import AgentTable

DEFAULT_NAME = "coder"
BAND_FILE = Path("agent_config.yaml")

Agents = dict[str, dict[str, str]]

# The keys that a new config shows: the value that stands in a commented line, and what the key is for.
_BAND_KEYS = {"rest_url": ("https://app.band.ai", ""), "ws_url": (None, "")}
_OPENCODE_KEYS = {"base_url": ("http://127.0.0.1:4096", "where `opencode serve` listens")}
_DEFAULT_KEYS = {
    "runtime": ("serve", "or acp: one OpenCode process for each room"),
    "provider_id": ("anthropic", "set both, or leave the model to OpenCode"),
    "model_id": ("claude-sonnet-4-5", "`opencode models` lists them"),
    "approval_mode": ("manual", "or auto_accept, auto_decline"),
    "confine": (True, "a sandbox; unset, rooms that run commands unapproved get one"),
    "approvers": (["@teammate"], "who may approve, besides the agent's owner"),
    "allowed_senders": (["@you", "@teammate"], "who may give it work; unset, everyone in a room with an approver"),
    "daily_budget_usd": (20, "for each agent; unset, 50 if it works unattended"),
    "isolation": ("shared", "or worktree: a git branch for each room"),
    "check_command": (None, "with worktrees: it must pass before a push"),
    "narration": ("tools", "or quiet, verbose"),
}


def run(args: Namespace) -> int:
    target = _absolute(args.config or os.environ.get("BAND_OPENCODE_CONFIG") or files.user_config(os.environ))
    if not os.path.lexists(target):
        _write_a_first_config(args, target)
    elif args.nightly is None:
        raise SetupError(f"{target} exists already, and is left as it is. Edit it, or pass another --config FILE.")
    if args.nightly is not None and (policy := nightly.add(args, target)).is_confined:
        _try_the_sandbox(Path(policy.directory))

    flag = "" if target == files.user_config(os.environ) else f" --config {shlex.quote(str(target))}"
    print(f"Next:\n\n  band-opencode doctor --serve{flag}\n  band-opencode run --serve{flag}\n")
    print(f"To keep it running, as a service under accounts of its own:\n\n  {with_sudo(['install'], target)}")
    return 0


def _write_a_first_config(args: Namespace, target: Path) -> None:
    agents = _agents(args)
    choices = _choices(args, agents)
    directory = args.directory or os.environ.get("OPENCODE_DIRECTORY") or _ask("Folder to work in", str(Path.cwd()))
    for keys in agents.values():
        keys["directory"] = str(_absolute(directory))
    examples = {"check_command": suggest_check_command(_absolute(directory))}

    # The shell's overrides are left out, so that it is the file that gets checked.
    environ = {name: value for name, value in os.environ.items() if name in ("HOME", args.api_key_env)}
    settings = settings_from(tomllib.loads(_render(choices, examples, agents)), target, (), environ)
    if not args.no_check:
        _check_keys(settings, agents)
    if any(agent.policy.is_confined for agent in settings.agents.values()):
        _try_the_sandbox(_absolute(directory))
    _write(target, _render(choices, examples, agents))
    print(f"Wrote {target}.")


def _agents(args: Namespace) -> Agents:
    if args.import_from:
        return _imported(_absolute(args.import_from), args.agents)
    key = _given_key(args)
    if not key and BAND_FILE.is_file():
        return _imported(_absolute(BAND_FILE), args.agents)
    if len(args.agents) > 1:
        raise SetupError("One key makes one agent. Pass --agent once, and add the others to the file afterwards.")
    if not key and not sys.stdin.isatty():
        raise SetupError("There is no key and no terminal to ask on. Pass --api-key-file FILE, or set BAND_API_KEY.")
    key = key or {"api_key": _answer("The agent's API key, from Band (hidden): ", hidden=True)}
    return {args.agents[0] if args.agents else _ask("A short name for the agent", DEFAULT_NAME): key}


def _given_key(args: Namespace) -> dict[str, str]:
    if args.api_key_file:
        return {"api_key_file": str(_absolute(args.api_key_file))}
    if args.api_key_env:
        return {"api_key_env": args.api_key_env}
    key = sys.stdin.readline() if args.api_key == "-" else args.api_key or os.environ.get("BAND_API_KEY", "")
    return {"api_key": key.strip()} if key else {}


def _imported(path: Path, wanted: list[str]) -> Agents:
    wanted = [band_yaml.usable_name(name) for name in wanted]
    agents = band_yaml.read_agents(path, flat_name=wanted[0] if wanted else DEFAULT_NAME)
    if missing := [name for name in wanted if name not in agents]:
        raise SetupError(f"{path} has no key for {', '.join(missing)}. Choose from: {', '.join(agents)}.")
    agents = {name: agents[name] for name in wanted or agents}
    print(f"Importing {', '.join(agents)} from {path}.")
    return agents


def _choices(args: Namespace, agents: Agents) -> dict[str, Any]:
    """Everything but the agents' own keys. The addresses in imported agents move here."""
    model = args.model or "/".join(os.environ.get(f"OPENCODE_{half}_ID", "") for half in ("PROVIDER", "MODEL"))
    provider_id, _, model_id = model.partition("/")
    if args.model and not (provider_id and model_id):
        raise SetupError("--model needs both halves, as in anthropic/claude-sonnet-4-5. `opencode models` lists them.")
    imported = {key: _shared_address(agents, key) for key in _BAND_KEYS}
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


def _check_keys(settings: Settings, agents: Agents) -> None:
    for name, agent in settings.agents.items():
        try:
            person = asyncio.run(identify(settings, agent)).person
        except FatalError as error:
            reason = Secrets(settings.secret_values()).mask(str(error))
            raise SetupError(f"{name}: {reason} Nothing was written; --no-check writes it anyway.") from None
        agents[name]["agent_id"] = person.id
        print(f"Band knows {name} as @{person.label}.")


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


def _render(choices: Mapping[str, Any], examples: Mapping[str, Any], agents: Agents) -> str:
    lines = ["# band-opencode's config. Keep it private. Check it with `band-opencode doctor` after a change."]
    for heading, keys in (("band", _BAND_KEYS), ("opencode", _OPENCODE_KEYS), ("defaults", _DEFAULT_KEYS)):
        lines += ["", f"[{heading}]"]
        for key, (example, purpose) in keys.items():
            if value := choices.get(key) or examples.get(key) or example:
                line = f"{'' if choices.get(key) else '# '}{key} = {as_value(value)}"
                lines.append(f"{line:<44} # {purpose}" if purpose else line)
    shown = _BAND_KEYS | _OPENCODE_KEYS | _DEFAULT_KEYS
    lines += [f"{key} = {as_value(value)}" for key, value in choices.items() if key not in shown]
    lines += ["", "# An agent's table may also hold any key of [defaults]."]
    for name, own in agents.items():
        lines += [f"[agents.{as_key(name)}]", *(f"{key} = {as_value(value)}" for key, value in own.items()), ""]
    return "\n".join(lines)


def _write(target: Path, text: str) -> None:
    try:
        files.create_private(target, text)
    except OSError as error:
        raise SetupError(f"Cannot write {target}: {error.strerror}. Choose another place with --config.") from None


def _absolute(path: str | Path) -> Path:
    return files.absolute(str(path), Path(), os.environ)


def _ask(question: str, default: str) -> str:
    return (sys.stdin.isatty() and _answer(f"{question} [{default}]: ")) or default


def _answer(prompt: str, *, hidden: bool = False) -> str:
    try:
        return (getpass(prompt) if hidden else input(prompt)).strip()
    except EOFError:
        raise FatalError("Cancelled. Nothing was written.") from None
