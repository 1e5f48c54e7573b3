"""The agents of a first config, with their keys: from flags, a file of Band's, or the terminal."""

import asyncio
import os
import sys
from argparse import Namespace
from pathlib import Path

from band_opencode.cli.identity import identify
from band_opencode.cli.init.config_text import Agents
from band_opencode.cli.init.inputs import absolute, answer, ask
from band_opencode.core.errors import FatalError, SetupError
from band_opencode.core.secrets import Secrets
from band_opencode.settings import Settings, band_yaml

DEFAULT_NAME = "coder"
BAND_FILE = Path("agent_config.yaml")


def find_agents(args: Namespace) -> Agents:
    if args.import_from:
        return _imported(absolute(args.import_from), args.agents)
    key = _given_key(args)
    if not key and BAND_FILE.is_file():
        return _imported(absolute(BAND_FILE), args.agents)
    if len(args.agents) > 1:
        raise SetupError("One key makes one agent. Pass --agent once, and add the others to the file afterwards.")
    if not key and not sys.stdin.isatty():
        raise SetupError("There is no key and no terminal to ask on. Pass --api-key-file FILE, or set BAND_API_KEY.")
    key = key or {"api_key": answer("The agent's API key, from Band (hidden): ", hidden=True)}
    return {args.agents[0] if args.agents else ask("A short name for the agent", DEFAULT_NAME): key}


def _given_key(args: Namespace) -> dict[str, str]:
    if args.api_key_file:
        return {"api_key_file": str(absolute(args.api_key_file))}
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


def check_keys(settings: Settings, agents: Agents) -> None:
    for name, agent in settings.agents.items():
        try:
            person = asyncio.run(identify(settings, agent)).person
        except FatalError as error:
            reason = Secrets(settings.secret_values()).mask(str(error))
            raise SetupError(f"{name}: {reason} Nothing was written; --no-check writes it anyway.") from None
        agents[name]["agent_id"] = person.id
        print(f"Band knows {name} as @{person.label}.")
