"""`make chaos`. Exits 1 unless nothing was lost, doubled, out of order or stuck."""

import asyncio
import shutil
import sys
import tempfile
import time
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

from benchmarks.chaos.run import PLANS, Plan, run
from benchmarks.chaos.runtimes import STAGES

NUMBERS = ("seed", "agents", "rooms", "messages", "faults", "crowds", "time_limit_s")


def read_plan() -> Plan:
    parser = ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--runtime", choices=STAGES, default="serve")
    parser.add_argument("--size", choices=PLANS, default="full", help="a short run takes about a minute")
    parser.add_argument("--only", action="append", metavar="FAULT", help="deal this fault, and no unnamed one")
    for name in NUMBERS:
        parser.add_argument(f"--{name.replace('_', '-')}", type=int)
    args = parser.parse_args()
    numbers = {name: value for name in NUMBERS if (value := getattr(args, name)) is not None}
    plan = replace(PLANS[args.size][args.runtime], **numbers)
    if not 1 <= plan.agents <= plan.rooms <= plan.messages // 2 or plan.faults < 1:
        parser.error("it takes a fault, an agent, a room for each agent and two messages for each room")
    known = [fault.__name__ for fault in plan.deck]
    if unknown := set(args.only or ()).difference(known):
        parser.error(f"{plan.runtime} has no fault {min(unknown)}. It has: {', '.join(known)}")
    return replace(plan, only=tuple(args.only or ()))


def main() -> int:
    plan = read_plan()
    folder, started_at = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    verdict = asyncio.run(run(plan, folder, lambda line: print(line, flush=True)))
    print(
        f"\n{plan.runtime}, seed {plan.seed}: {plan.agents} agents, {plan.rooms} rooms, {plan.messages} messages, "
        f"{plan.quick_turns} quick turns, {plan.faults} faults, {time.monotonic() - started_at:.0f} s\n{verdict}"
    )
    if not verdict.is_clean:
        print(f"The logs, the rooms and the state files are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


sys.exit(main())
