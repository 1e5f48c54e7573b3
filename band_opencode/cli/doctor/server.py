"""Checks of an OpenCode server as a whole: that it is there, its version and its password."""

import re
from dataclasses import replace

from band_opencode import OPENCODE_2_VERSION, OPENCODE_VERSION
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.client import NoAnswer, Refused, WrongVersion, major_of
from band_opencode.opencode.serving import Endpoint

OLDEST_VERSION = "1.18.8"
HEALTH_TIMEOUT_S = 5
REQUEST_TIMEOUT_S = 180  # the first call loads the project, which is slow on a small host


def unreachable(endpoint: Endpoint, problem: Problem) -> Finding:
    if isinstance(problem, WrongVersion):
        return fail("opencode version", str(problem))
    if isinstance(problem, Refused) and problem.status == 401:
        refusal = "refused the password" if endpoint.password else "wants a password"
        return fail("opencode password", f"The server {refusal}. Put its own in opencode.password_file.")
    fix = "Start `opencode serve`, fix base_url, or use --serve."
    return fail("opencode", f"Not found at {endpoint.url}: {cause_of(problem)}. {fix}")


def version_finding(version: str) -> Finding:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"[0-9]+", text)[:3]]

    package, oldest, tested = "opencode-ai", OLDEST_VERSION, OPENCODE_VERSION
    if major_of(version) >= 2:
        package, oldest, tested = "@opencode/cli", OPENCODE_2_VERSION, OPENCODE_2_VERSION
    fix = f"npm install -g {package}@{tested}"
    if numbers(version) < numbers(oldest):
        return fail("opencode version", f"{version or 'It'} is older than {oldest}. Run: {fix}")
    if numbers(version)[:2] > numbers(tested)[:2]:
        return warn("opencode version", f"{version} is newer than any that was tested. If it misbehaves: {fix}")
    return ok("opencode version", version)


async def password(endpoint: Endpoint) -> Finding:
    try:
        await replace(endpoint, password=None).detect(REQUEST_TIMEOUT_S)
    except Problem:
        return ok("opencode password", "required, and ours is accepted")
    return warn(
        "opencode password", "The server has none, so it is a shell for any local user. Set OPENCODE_SERVER_PASSWORD."
    )


def cause_of(problem: Problem) -> str:
    """A `Problem`'s own words are meant for a room."""
    if isinstance(problem, NoAnswer):
        return problem.cause
    status = str(problem.status) if isinstance(problem, Refused) else problem.code
    return "its answer is not OpenCode's" if status in (None, "200") else f"it answered {status}"
