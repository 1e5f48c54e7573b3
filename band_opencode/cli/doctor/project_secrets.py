"""Learns the values in a project's `.env` and its like, which its own commands may print when they fail."""

from collections.abc import Sequence

from band_opencode.core import secret_files
from band_opencode.core.secrets import Secrets
from band_opencode.git.running import Git

MAX_FILES = 50

_LIST = 'IFS=; for pattern; do for path in $pattern; do [ ! -f "$path" ] || printf "%s\\n" "$path"; done; done'


async def learn(folder: Git, copied: Sequence[str], secrets: Secrets) -> None:
    """From the files at its top, and those that `worktree_copy` names, or has in a folder that it names."""
    patterns = [".*", "*", *(pattern + inside for pattern in copied for inside in ("", "/.*", "/*"))]
    listed = dict.fromkeys((await folder.quiet_script(_LIST, *patterns)).output.splitlines())
    for name in list(filter(secret_files.is_secret, listed))[:MAX_FILES]:
        read = await folder.run("head", "-c", str(secret_files.MAX_CHARS_SEARCHED), "--", name)
        secrets.add_found(secret_files.values_in(read.output))
