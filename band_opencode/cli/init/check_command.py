"""A project's test command, where its files make that plain. Nothing of the project's is run."""

import json
import re
from pathlib import Path

# The first file that matches decides. A Makefile comes first, since it usually wraps the others.
_SIGNS = (
    *((name, r"^test[ \t]*:(?!:?=)", "make test") for name in ("GNUmakefile", "makefile", "Makefile")),
    ("Cargo.toml", r"^\[(package|workspace)", "cargo test"),
    ("go.mod", r"^module\b", "go test ./..."),
    ("pytest.ini", "", "pytest"),
    ("pyproject.toml", r"^\[tool\.pytest\b", "pytest"),
    ("setup.cfg", r"^\[tool:pytest]", "pytest"),
    ("tox.ini", r"^\[pytest]", "pytest"),
)
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run", "bun.lockb": "bun run"}
_PYTHON_LOCKS = {"uv.lock": "uv run pytest", "poetry.lock": "poetry run pytest"}


def suggest_check_command(project: Path) -> str | None:
    command = next((command for name, sign, command in _SIGNS if _has(project / name, sign)), None)
    if command != "make test" and _has_test_script(project):
        return f"{_by_lock_file(project, _NODE_LOCKS) or 'npm'} test"
    if command == "pytest":
        return _by_lock_file(project, _PYTHON_LOCKS) or command
    return command


def _has(path: Path, sign: str = "") -> bool:
    try:
        return bool(re.search(sign, path.read_text(errors="replace"), re.MULTILINE))
    except OSError:
        return False


def _has_test_script(project: Path) -> bool:
    """`npm init` writes one that only fails."""
    try:
        script = json.loads((project / "package.json").read_bytes())["scripts"]["test"]
        return bool(script) and "no test specified" not in script
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _by_lock_file(project: Path, commands: dict[str, str]) -> str | None:
    return next((command for name, command in commands.items() if _has(project / name)), None)
