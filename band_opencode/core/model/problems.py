"""How a call to OpenCode can fail. Each message is fit for the room to read."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Literal

from band_opencode.core.output.text import code, listing

MAX_OPTIONS_NAMED = 20


class Problem(Exception):
    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class Unreachable(Problem):
    """OpenCode cannot be reached now. Work waits for it."""


class NoProcessFree(Unreachable):
    """OpenCode is well, but other rooms have all the processes that may run."""


class ProgramCutOff(Problem):
    """OpenCode went away while it ran a program for the bridge, so that program may or may not have finished."""


class TimedOut(Problem):
    """A program that the bridge ran was stopped at its deadline."""


class RemoteUnreachable(Problem):
    """A git remote does not answer, which may pass."""


class Outdated(Problem):
    """The commit that a request is about has been replaced, so there is nothing to do."""


class ProviderDown(Problem):
    """The model's provider will not serve it now. Another model can help, and waiting can too unless that says not."""

    def __init__(self, message: str, code: str | None = None, *, waiting_helps: bool = True) -> None:
        super().__init__(message, code)
        self.waiting_helps = waiting_helps


class SessionGone(Problem):
    """OpenCode's typed 404: the only proof that a session no longer exists."""


class SessionBusy(Problem):
    """Something other than this room's turn is running in the session."""


class UnknownChoice(Problem):
    """A model, variant or mode that OpenCode does not offer."""

    def __init__(self, setting: Literal["model", "variant", "mode"], value: str, options: Sequence[str]) -> None:
        named = options
        if len(options) > MAX_OPTIONS_NAMED:
            named = get_close_matches(value[:200], options, n=MAX_OPTIONS_NAMED, cutoff=0)
        choices = listing([code(option) for option in named], total=len(options)) or "none"
        super().__init__(f"OpenCode has no {setting} {code(value)}. Choices: {choices}.")
        self.setting = setting
        self.value = value


class NoModel(Problem):
    """A confined room's OpenCode cannot use the model that it should."""


class Unsupported(Problem):
    """A job that the room's runtime cannot do."""

    def __init__(self) -> None:
        super().__init__("This room's OpenCode cannot do that.")


class Bug(Problem):
    def __init__(self) -> None:
        super().__init__("The bridge hit an internal error on this message. The operator's log has the details.")
