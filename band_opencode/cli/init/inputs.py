"""What the operator gives: answers on the terminal, and paths."""

import os
import sys
from getpass import getpass
from pathlib import Path

from band_opencode.core.errors import FatalError
from band_opencode.settings import files


def absolute(path: str | Path) -> Path:
    return files.absolute(str(path), Path(), os.environ)


def ask(question: str, default: str) -> str:
    return (sys.stdin.isatty() and answer(f"{question} [{default}]: ")) or default


def answer(prompt: str, *, hidden: bool = False) -> str:
    try:
        return (getpass(prompt) if hidden else input(prompt)).strip()
    except EOFError:
        raise FatalError("Cancelled. Nothing was written.") from None
