"""Words that both versions of OpenCode need. An error has its cause and remedy, and no traces, URLs or headers."""

import posixpath
from http import HTTPStatus
from pathlib import PurePosixPath

from band_opencode.core.model.problems import Problem, ProviderDown
from band_opencode.core.output.text import code
from band_opencode.core.state import Session

_LOGIN = "The operator should run `opencode auth login` as the account that runs OpenCode."
TOO_LONG = "The conversation no longer fits the model's context. Try `/compact`, or `/new`."
FILTERED = "The provider's content filter blocked the answer. Try rephrasing the request."
LOGIN_REFUSED = f"The model's provider refused the login. {_LOGIN}"  # its own words may quote the key
SESSION_BUSY = "The session is busy."
SESSION_GONE = "OpenCode no longer has this room's session. Send the message again for a new one."
MOVED = (
    "It may have been removed or renamed. If it was this room's worktree, `/new` makes another. "
    "Otherwise the operator should put it back, or correct `directory` in the config."
)
WORKTREE_LACKS_DENIES = (
    "The project's OpenCode config has deny rules that this room's worktree lacks, so I will not work there. "
    "The operator should put them in the server's config, or commit them to the worktree's branch."
)
TOOLS_UNREACHABLE = (
    "OpenCode could not connect to my Band tools. It must run on the same host as the bridge; "
    "`band-opencode doctor` checks this."
)


def is_passing(status: int | None) -> bool:
    """Whether a provider that answers this may well answer properly later."""
    return status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or (status or 0) >= 500


def provider_failure(detail: str, status: int | None, may_pass: bool) -> Problem:
    """`may_pass` is OpenCode's own view, which also covers a provider that cannot be reached."""
    text, status_code = f"The model's provider failed: {detail}.", str(status) if status else None
    if status == HTTPStatus.PAYMENT_REQUIRED:
        return ProviderDown(text, status_code, waiting_helps=False)
    if is_passing(status) or may_pass:
        return ProviderDown(text, status_code)
    return Problem(f"{text} Try again, or choose another `/model`.", status_code)


def no_such_model(detail: str) -> str:
    return f"OpenCode has no such model ({detail}). Choose one from `/models`. If there are none: {_LOGIN}"


def opencode_failed(detail: str) -> str:
    return f"OpenCode failed: {detail}. Try again; `/new` starts afresh."


def not_resumed(session: Session, cause: Problem) -> Problem:
    text = f"I could not resume session {code(session.id)}. {cause} I have kept it; `/new` starts afresh."
    return Problem(text, cause.code)


def cannot_open(directory: str, remedy: str = MOVED, status: str | None = "404") -> Problem:
    return Problem(f"OpenCode cannot open {code(directory, 300)}. {remedy}", status)


def belongs_elsewhere(its_directory: str, rooms_directory: str) -> Problem:
    return Problem(
        f"It belongs to {code(its_directory, 300)}, and this room now works in {code(rooms_directory, 300)}."
    )


def note_with_an_approval(text: str) -> str:
    return f"From the bridge, while you were working on this: {text}"


def load_skill(name: str) -> str:
    return f"Load the skill `{name}` with your skill tool, and follow it."


def bare_patch(patch: str) -> str:
    return patch[max(patch.find("--- "), 0) :]  # the lines before only repeat the path


def relative(path: str, directory: str) -> str:
    whole = PurePosixPath(posixpath.normpath(PurePosixPath(directory, path)))
    return str(whole.relative_to(directory) if whole.is_relative_to(directory) else whole)
