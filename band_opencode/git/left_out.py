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
# Each prints something if the base has it, perhaps in another place. To leave that out would push only its deletion.
_WANTED_FOLDER = r"""
git ls-tree "$2" -- "$1" || exit
[ ! -e "$1/.git" ] || exit 0
git -c core.quotePath=false ls-tree -r -d --name-only "$2" | grep -F -- "${1##*/}" | while IFS= read -r old; do
    [ "${old##*/}" != "${1##*/}" ] || [ -e "$old" ] || echo moved
done
"""
_WANTED_FILE = """
git check-attr filter -- "$1" | grep ': lfs$' && exit
blob=$(git hash-object -- "$1") || exit 0
git ls-tree -r --full-tree "$2" | cut -f 1 | grep "$blob" || :
"""


async def find(files: Git, base: str = "HEAD") -> list[str]:
    """A folder's name ends in a slash. What the base has, or a file for LFS, is the project's own choice."""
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
    script = _WANTED_FOLDER if name.endswith("/") else _WANTED_FILE
    return bool(await files.lines(script, name.removesuffix("/"), base))
