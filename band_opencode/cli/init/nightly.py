"""`init --nightly`: adds a job for every night to the end of a config, with a room that may work unattended."""

import asyncio
import os
import tomllib
from argparse import Namespace
from pathlib import Path

from band_opencode.band.errors import BandError
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.bridge.titles import Titles, UnknownRoom
from band_opencode.cli.init.base import default_branch
from band_opencode.cli.init.check_command import suggest_check_command
from band_opencode.cli.init.config_text import as_key, as_value
from band_opencode.core.errors import SetupError
from band_opencode.core.policy import Policy
from band_opencode.settings import AgentSettings, Settings, files, load_settings
from band_opencode.settings.load import settings_from

_TABLES = """
[agents.{agent}.rooms.{room_id}]    # {room}
approval_mode = "auto_accept"
confine = true            # in a sandbox
isolation = "worktree"    # each task has a branch of its own
{base}check_command = {check}

[agents.{agent}.schedules.nightly]
room = {room}
cron = "0 2 * * *"
prompt = {prompt}
fresh = true
ship = true
"""


def add(args: Namespace, config: Path) -> Policy:
    """Returns the policy of the job's room."""
    settings = load_settings(config, agents=args.agents)
    if len(settings.agents) > 1:
        raise SetupError(f"Say whose job it is, with --agent: {', '.join(settings.agents)}.")
    (agent,) = settings.agents.values()
    room_id = asyncio.run(_find_room(settings, agent, args.room))
    policy = agent.policy_for(room_id)
    check = args.check or policy.check_command or suggest_check_command(Path(policy.directory))
    if not check:
        raise SetupError('I cannot tell how the project is tested. Say it, as in --check "make test".')
    values = {"room_id": room_id, "room": args.room, "prompt": args.nightly, "check": check}
    quoted = {name: as_value(value) for name, value in values.items()}
    tables = _TABLES.format(agent=as_key(agent.name), base=_line_for_the_base(settings, policy), **quoted)
    try:
        document = tomllib.loads(files.read_text(config, str(config)) + tables)
    except tomllib.TOMLDecodeError:
        raise SetupError(f"{config} has one of these tables already, so merge them in by hand:\n{tables}") from None
    settings = settings_from(document, config, [agent.name], os.environ)
    try:
        _append(config, tables)
    except OSError as error:
        raise SetupError(f"Cannot write {config}: {error.strerror}.") from None
    print(f"Added this to {config}:\n{tables}")
    return settings.agents[agent.name].policy_for(room_id)


def _line_for_the_base(settings: Settings, policy: Policy) -> str:
    if policy.worktree_base:
        return ""
    base = asyncio.run(default_branch(policy.directory, settings.child_environment()))
    return f"worktree_base = {as_value(base)}\n"


def _append(config: Path, text: str) -> None:
    """All of it or none. It is done in place, so that the file keeps its owner, mode and links."""
    size = config.stat().st_size
    file = config.open("a", encoding="utf-8")
    try:
        with file:
            file.write(text)
    except BaseException:
        os.truncate(config, size)
        raise


async def _find_room(settings: Settings, agent: AgentSettings, name: str) -> str:
    try:
        async with open_session() as session:
            rest = BandRest(session, settings.band.rest_url, agent.api_key.get_secret_value())
            return Titles(await rest.rooms()).find(name)
    except BandError as error:
        raise SetupError(f"Band did not list the rooms of {agent.name}: {str(error).rstrip('.')}.") from None
    except UnknownRoom as error:
        raise SetupError(f"{error} Make that room on Band, with you and the agent in it, or pass --room.") from None
