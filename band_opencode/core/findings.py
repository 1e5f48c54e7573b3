"""What must not be pushed unasked, judged by names, sizes and text."""

import re
from collections.abc import Iterator

from band_opencode.core.secrets import MASK, Secrets

MAX_FILE_MB = 20
INSTALLED = (
    *("node_modules", "bower_components", ".pnpm-store", ".npm", ".next", ".nuxt", ".turbo", ".parcel-cache"),
    *(".venv", "site-packages", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"),
    *(".tox", ".nox", ".eggs", ".gradle", ".terraform", ".dart_tool", ".cache"),
)
# The folder that holds one of these is a Python environment or a cache, such as Cargo's.
MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")

_EXAMPLE = re.compile(r"(?:\.(?:example|sample|template|dist)|(?:^|/)example)(?:\.\w+)?$", re.IGNORECASE)
_CI = re.compile(
    r"""(?:\.(?:github|gitea|forgejo)/(?:workflows|actions)|\.gitlab/ci|\.circleci|\.buildkite|\.woodpecker)/.+
    | (?:.*\.gitlab-ci|\.travis|\.drone|\.woodpecker|\.cirrus|azure-pipelines|bitbucket-pipelines|cloudbuild)\.ya?ml
    | (?:.+/)?Jenkinsfile""",
    re.VERBOSE,
)
_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----[\s\S]{1,200}?[A-Za-z0-9+/]{40}[^-]{0,8000}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36,255}|github_pat_\w{60,255}",
    "a GitLab token": r"gl(?:pat|dt|rt|ptt)-[\w-]{20,255}",
    "an AWS key": r"A[KS]IA[A-Z0-9]{16}\b",
    "a Google key": r"AIza[\w-]{35}",
    "a Slack token": r"xox[abeprs]-\d[\w-]{20,255}",
    "a Stripe key": r"[rs]k_live_[A-Za-z0-9]{20,255}",
    "a model provider's key": r"sk-(?:ant|proj|svcacct|or)-[\w-]{32,255}|sk-[A-Za-z0-9]{48}",
    "a package registry's token": r"npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50,255}|hf_[A-Za-z]{34}",
}
_ANY_SHAPE = re.compile("(?<![A-Za-z0-9])(?:" + "|".join(f"({shape})" for shape in _SHAPES.values()) + ")")
_CONFLICT = re.compile(r"^\++<{7} [\s\S]*?^\++(>{7} .+)", re.MULTILINE)  # among a patch's added lines
_OLD_LINE = re.compile(r"^ .*\n", re.MULTILINE)  # of a patch
_KEY_FROM_AN_OLD_LINE = re.compile(rf"^ .*?({_SHAPES['a private key']})", re.MULTILINE)
_PLACEHOLDER = re.compile(r"EXAMPLE|[xX]{8}|0{12}")


def installed_folder_of(path: str) -> str | None:
    parts = path.split("/")
    if parts[-1] in MARKERS and len(parts) > 1:
        return "/".join(parts[:-1]) + "/"
    depth = next((depth for depth, part in enumerate(parts[:-1], 1) if part in INSTALLED), None)
    return "/".join(parts[:depth]) + "/" if depth else None


def is_installed_folder(path: str) -> bool:
    """By its name alone, so not a folder of the project's that merely holds a marker."""
    return path.endswith("/") and path.split("/")[-2] in INSTALLED


def is_ci_definition(path: str) -> bool:
    return bool(_CI.fullmatch(path))


def conflict_marker_in(added: str) -> str | None:
    return found[1] if (found := _CONFLICT.search(added)) else None


def new_text_in(patch: str) -> str:
    """Its added lines, and the whole of any private key that has been filled in below a first line that was there."""
    filled_in = [key for key in _KEY_FROM_AN_OLD_LINE.findall(patch) if "\n+" in key]
    return "\n".join([_OLD_LINE.sub("", patch), *filled_in])


def without_tokens(text: str) -> str:
    return _ANY_SHAPE.sub(MASK, text)


def secrets_in(path: str, text: str, known: Secrets) -> Iterator[tuple[str, str]]:
    """What each one is, and its value."""
    for value in known.found_in(text):
        yield "a secret that I know", value
    if not _EXAMPLE.search(path):
        for found in _ANY_SHAPE.finditer(text):
            if not _PLACEHOLDER.search(found[0][:100]):
                yield list(_SHAPES)[(found.lastindex or 1) - 1], found[0]
