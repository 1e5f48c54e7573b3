"""`doctor`: one line for each check, with the fix for whatever is wrong. A running daemon is left undisturbed."""

import asyncio
import json
import os
import sys
from argparse import Namespace
from collections.abc import AsyncIterator
from dataclasses import asdict, replace

from band_opencode.cli.doctor import agents, local, opencode, service
from band_opencode.cli.doctor.findings import Finding, fail, ok
from band_opencode.cli.doctor.rooms import Rooms
from band_opencode.cli.doctor.visit import Use
from band_opencode.core.errors import SetupError
from band_opencode.core.secrets import Secrets
from band_opencode.ops.logs import configure_logging
from band_opencode.settings import load_settings
from band_opencode.settings.config import load_config


def run(args: Namespace) -> int:
    if args.service:
        return service.run(args)
    findings = asyncio.run(_report(args))
    failures = sum(finding.status == "fail" for finding in findings)
    if args.json:
        print(json.dumps({"ok": not failures, "checks": list(map(asdict, findings))}, indent=2))
    else:
        print(f"\n{failures} failed, {sum(finding.status == 'warn' for finding in findings)} to consider.")
    return 1 if failures else 0


async def _report(args: Namespace) -> list[Finding]:
    secrets = Secrets()
    configure_logging("error", secrets)
    findings: list[Finding] = []
    async for found in _examine(args, secrets):
        finding = replace(found, detail=secrets.mask(found.detail))
        line = f"{finding.status.upper():<4}  {finding.check}: {finding.detail}"
        if finding.status == "note":
            print(line, file=sys.stderr if args.json else sys.stdout, flush=True)
        elif finding not in findings:  # rooms mostly share their agent's policy
            findings.append(finding)
            if not args.json:
                print(line, flush=True)
    return findings


async def _examine(args: Namespace, secrets: Secrets) -> AsyncIterator[Finding]:
    try:
        settings = load_settings(args.config, agents=args.agents)
    except SetupError as error:
        headline, *mistakes = str(error).splitlines()
        for mistake in mistakes or [headline]:
            yield fail("config", mistake.strip())
        return
    secrets.add(*settings.secret_values())
    config = load_config(args.config, os.environ)
    yield ok("config", f"{config.path or 'the environment'}, with {', '.join(settings.agents)}")
    for finding in (*local.overrides(config), *local.secret_files(config), local.state_folder(settings.state_dir)):
        yield finding
    with_rooms = [(agent, Rooms(settings, agent)) for agent in settings.agents.values()]
    for findings in await asyncio.gather(*(agents.examine(settings, agent, rooms) for agent, rooms in with_rooms)):
        for finding in findings:
            yield finding
    uses = [Use(agent, policy, rooms.ships_from(policy)) for agent, rooms in with_rooms for policy in agent.policies]
    async for finding in opencode.examine(settings, secrets, uses, private=args.serve):
        yield finding
    if not args.serve:
        for finding in service.reminder(settings, config.path):
            yield finding
