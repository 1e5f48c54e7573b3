"""Prints the figures as Markdown tables, and exits 1 if a target is missed or a part fails."""

import argparse
import asyncio
import os
import platform
import re
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from band_opencode import OPENCODE_VERSION
from benchmarks.bench import replay
from benchmarks.bench.parts import HEADINGS, PARTS, VERDICTS, Given, line, measure

DOCS = Path(__file__).parents[2] / "docs"


def run_part(name, given):
    """In a new process, so that no part is slowed by what another left in memory. None if it fails."""
    started_at = time.monotonic()
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            result = process.submit(measure, name, given).result()
    except Exception:
        traceback.print_exc()
        result = None
    outcome = f"{result[1]} missed" if result else "FAILED"
    missed = [row for row in result[0] if VERDICTS[False] in row] if result else []
    print(f"{name}: {outcome}, in {time.monotonic() - started_at:.0f} s", *missed, sep="\n", file=sys.stderr)
    return result


def run_parts(names, sdk_python):
    needs_replay = any(PARTS[name].table == "scale" for name in names)
    run = partial(run_part, given=Given(sdk_python, asyncio.run(replay.record()) if needs_replay else None))
    results = {name: run(name) for name in names if PARTS[name].is_timed}
    untimed = [name for name in names if name not in results]
    with ThreadPoolExecutor() as together:
        return results | dict(zip(untimed, together.map(run, untimed), strict=True))


def tables(results):
    for table, headings in HEADINGS.items():
        rows = [row for name, part in PARTS.items() if part.table == table for row in results.get(name, [[]])[0]]
        if rows:
            yield table, "\n".join([line(headings), "|---" * len(headings) + "|", *rows])


def describe_run(missed, seconds):
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    verdict = f"**Targets missed: {missed}.**" if missed else "Every target is met."
    return (
        f"The figures are from one run of {seconds / 60:.1f} minutes on {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()},\n"
        f"with Linux, Python {platform.python_version()} and OpenCode {OPENCODE_VERSION}. {verdict}"
    )


def write_into_docs(name, text):
    """Replace what stands between `<!-- bench NAME -->` and `<!-- end -->`."""
    place = re.compile(rf"(<!-- bench {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    pages = [page for page in DOCS.glob("*.md") if place.search(page.read_text())]
    if not pages:
        sys.exit(f"No page in {DOCS} has `<!-- bench {name} -->`.")
    for page in pages:
        page.write_text(place.sub(lambda found: f"{found[1]}\n{text}\n\n{found[2]}", page.read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sdk-python", type=Path, required=True, help="the Python of a venv that has band-sdk")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", action="append", choices=PARTS, help="run just this part; can be repeated")
    choice.add_argument("--write", action="store_true", help="also put the tables into docs/, unless a part fails")
    args, started_at = parser.parse_args(), time.monotonic()

    attempts = run_parts(args.only or PARTS, args.sdk_python.absolute())
    results = {name: result for name, result in attempts.items() if result}
    missed, failed = sum(count for _, count in results.values()), sorted(attempts.keys() - results.keys())
    texts = dict(tables(results))
    if not failed:
        texts["run"] = describe_run(missed, time.monotonic() - started_at)
    print(*texts.values(), sep="\n\n")
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}.")
    if args.write:
        for name, text in texts.items():
            write_into_docs(name, text)
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
