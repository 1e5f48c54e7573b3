"""`make chaos`. Exits 1 unless nothing was lost, doubled, out of order or stuck."""

import asyncio
import shutil
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.chaos.run import Plan, run


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    for name, default in vars(Plan()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default, help=f"default: {default}")
    plan = Plan(**vars(parser.parse_args()))
    if not 1 <= plan.agents <= plan.rooms <= plan.messages or plan.faults < 1:
        parser.error("it takes a fault, an agent, a room for each agent and a message for each room")
    folder, started_at = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    verdict = asyncio.run(run(plan, folder, lambda line: print(line, flush=True)))
    print(
        f"\nseed {plan.seed}: {plan.agents} agents, {plan.rooms} rooms, {plan.messages} messages, "
        f"{plan.faults} faults, {time.monotonic() - started_at:.0f} s\n{verdict}"
    )
    if not verdict.is_clean:
        print(f"The logs, the rooms and the state files are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


sys.exit(main())
