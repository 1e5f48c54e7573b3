"""Calls each model once on each kind of OpenCode, after saying so, and judges the answer."""

from collections.abc import AsyncIterator
from http import HTTPStatus

from band_opencode.cli.doctor import model_call
from band_opencode.cli.doctor.findings import Finding, fail, note, ok, warn
from band_opencode.cli.doctor.model_call import Busy, Failed, NeedsTheProjectsText
from band_opencode.opencode.project import Project
from band_opencode.opencode.server import Server

CHECK = "model call"


class ModelTrial:
    def __init__(self) -> None:
        self._made: set[tuple[str, str, str]] = set()

    async def call_once(self, name: str, server: Server, project: Project, where: str) -> AsyncIterator[Finding]:
        """`where` names the kind of OpenCode. Raises `Problem` if that fails, and not the provider."""
        try:
            call = await model_call.prepare(name, server, project)
        except NeedsTheProjectsText:
            yield warn(
                CHECK,
                f"{name} was not called from {where}. The config in {project.directory} sets it up, and a call there "
                "would send the project's text. To have it tried, move that provider to the account's opencode.json.",
            )
            return
        if (name, where, call.directory) in self._made:
            return
        self._made.add((name, where, call.directory))
        what = f"{name} from {where}" + (f", as {project.directory} sets it up" if call.is_the_projects else "")
        yield note(CHECK, f"making one small call, which may be billed and has none of the project's text, to {what}")
        try:
            await call.make()
        except Busy as busy:
            fix = "Run doctor again later. If it lasts, check the provider's address, status and quota."
            yield warn(CHECK, f"No answer yet for {what}, so its login is not proven: {busy}. {fix}")
        except Failed as failed:
            yield _failure(what, failed)
        else:
            yield ok(CHECK, f"answered: {what}")


def _failure(what: str, failed: Failed) -> Finding:
    if failed.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):  # the provider's words may quote the key
        fix = "Run `opencode auth login` as the account that runs that OpenCode, or correct the key in its config."
        return fail(CHECK, f"The provider refuses the login for {what}. {fix}")
    return fail(CHECK, f"It failed for {what}: {failed}. Put that right with the provider, or choose another model.")
