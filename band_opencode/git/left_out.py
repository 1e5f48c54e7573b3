"""New files that are never committed unasked: installed packages, caches, very large files and other repositories."""

import re

from band_opencode.core import findings
from band_opencode.git.running import Git

MAX_LEFT_OUT = 500

# An installed folder is printed once, since it can have more files than a program may print.
_NEW_FILES = r"""
new() { git -c core.quotePath=false ls-files --others --exclude-standard "$@"; }
new > /dev/null || exit
new | sed -E "s#((^|/)($1)/).*#\1#" | grep -E "/\$|/($2)\$" | uniq
new -z | sed -z 's#^#./#' | xargs -0 -r sh -c 'find "$@" -prune -type f -size "+$0M"' "$3" | cut -c3-
"""


async def find(files: Git, base: str = "HEAD") -> list[str]:
    """A folder's name ends in a slash. One that the base tracks, or a file for LFS, is the project's own choice."""
    folders, markers = ("|".join(map(re.escape, names)) for names in (findings.INSTALLED, findings.MARKERS))
    listed = await files.lines(_NEW_FILES, folders.replace("\\-", "-"), markers, str(findings.MAX_FILE_MB))
    names = sorted({findings.installed_folder_of(name) or name for name in listed})
    outermost = [
        name for name in names if not any(name != each and name.startswith(each) for each in names if each[-1] == "/")
    ]
    return [name for name in outermost[:MAX_LEFT_OUT] if not await _is_wanted(files, name, base)]


def as_pathspecs(names: list[str]) -> list[str]:
    return [".", *(f":(exclude,literal){name}" for name in names)]


async def _is_wanted(files: Git, name: str, base: str) -> bool:
    if name.endswith("/"):
        return bool(await files.read("ls-tree", base, "--", name.removesuffix("/")))
    return (await files.read("check-attr", "filter", "--", name)).endswith(": lfs")
