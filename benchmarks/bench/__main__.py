"""Prints the figures as Markdown tables, and exits 1 if a target is missed."""

import argparse
import asyncio
import sys
from functools import partial
from pathlib import Path

from benchmarks.bench import bridges, compare, confinement, flush, prefix, replay, report, runtimes, scale, worktrees

VERDICTS = {True: "met", False: "**missed**", None: ""}
SCALE = {
    run.__name__: run
    for run in (scale.many_rooms, scale.growth, scale.long_history, scale.soak, scale.oversized, scale.webhook_flood)
} | {"report": report.long_report, "worktree": worktrees.new_worktree, "confinement": confinement.confined_room}


async def side_by_side(sdk_python):
    print("Measuring band-opencode, then band-sdk, against the real OpenCode (about five minutes)...", flush=True)
    ours, theirs = await compare.measure(bridges.ours), await compare.measure(partial(bridges.theirs, sdk_python))
    print("\n| Figure | band-opencode | band-sdk | Ratio | Target | |\n|---|---|---|---|---|---|")
    for key, (name, unit, target) in compare.FIGURES.items():
        ratio = ours[key] / theirs[key]
        row = f"{name} | {ours[key]:.3g} {unit} | {theirs[key]:.3g} {unit} | {ratio:.2f} | {target or 'none'}"
        yield row, ratio <= target if target else None


async def at_scale(names):
    print("\nAgainst a replaying stand-in for OpenCode, with no network delay:\n\n| Load | Figure | |\n|---|---|---|")
    recording = await replay.record()
    for name in names:
        async for what, figure, is_met in SCALE[name](recording):
            yield f"{what} | {figure}", is_met


async def by_runtime():
    serve, acp = await runtimes.measure("serve"), await runtimes.measure("acp")
    rows = (f"| {what} | {serve[what]} | {acp[what]} |" for what in serve)
    print("| | `run --serve` | `acp` |\n|---|---|---|", *rows, "", sep="\n", flush=True)


async def on_disk():
    rows = (f"| {what} | {figures} |" for what, figures in (await flush.measure()).items())
    print("| | Median | 99th percentile | Slowest |\n|---|---|---|---|", *rows, "", sep="\n", flush=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sdk-python", type=Path, required=True, help="the Python of a venv that has band-sdk")
    parser.add_argument("--only", action="append", choices=["compare", "prefix", "runtimes", "flush", *SCALE])
    args = parser.parse_args()
    parts = args.only or ["compare", "prefix", "runtimes", "flush", *SCALE]
    if "runtimes" in parts:
        await by_runtime()
    if "flush" in parts:
        await on_disk()
    tables = [side_by_side(args.sdk_python.absolute())] if "compare" in parts else []
    if "prefix" in parts:
        tables.append(prefix.beside_the_sdk(bridges.ours, partial(bridges.theirs, args.sdk_python.absolute())))
    if names := [name for name in parts if name in SCALE]:
        tables.append(at_scale(names))
    missed = 0
    for table in tables:
        async for row, is_met in table:
            print(f"| {row} | {VERDICTS[is_met]} |", flush=True)
            missed += is_met is False
    return 1 if missed else 0


sys.exit(asyncio.run(main()))
