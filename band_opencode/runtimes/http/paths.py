"""How a changed file is named to a room."""

import posixpath
from pathlib import PurePosixPath


def relative(path: str, directory: str) -> str:
    whole = PurePosixPath(posixpath.normpath(PurePosixPath(directory, path)))
    return str(whole.relative_to(directory) if whole.is_relative_to(directory) else whole)
