"""Where the config, the state and the secrets are kept, and reading them."""

import os
from collections.abc import Mapping
from pathlib import Path

from band_opencode.core.errors import SetupError

MAX_FILE_BYTES = 1_000_000

SYSTEM_CONFIG = Path("/etc/band-opencode/config.toml")
SYSTEM_STATE = Path("/var/lib/band-opencode")

# A service's own user cannot read the operator's files, so systemd hands it copies under these names.
CONFIG_CREDENTIAL = "config.toml"
PASSWORD_CREDENTIAL = "opencode-password"


def key_credential(agent: str) -> str:
    return f"{agent}.key"


def webhook_credential(agent: str, webhook: str) -> str:
    return f"{agent}.{webhook}.secret"


def forge_credential(agent: str) -> str:
    return f"{agent}.forge-token"


def credential(name: str, environ: Mapping[str, str]) -> Path | None:
    folder = environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, name) if folder and Path(folder, name).is_file() else None


def home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def user_config_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or home(environ) / ".config")


def user_config(environ: Mapping[str, str]) -> Path:
    return user_config_folder(environ) / "band-opencode/config.toml"


def find_config(given: Path | None, environ: Mapping[str, str]) -> Path | None:
    """The working directory is never searched: an agent may be able to write there."""
    if named := given or environ.get("BAND_OPENCODE_CONFIG"):
        return absolute(str(named), Path(), environ)
    return next((path for path in (user_config(environ), SYSTEM_CONFIG) if os.access(path, os.F_OK)), None)


def password_beside(config: Path) -> Path:
    """Where `install` keeps the password that it generates. It is read when the config names no other."""
    return config.with_name(PASSWORD_CREDENTIAL)


def default_state_dir(environ: Mapping[str, str]) -> Path:
    if from_systemd := environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    return Path(environ.get("XDG_STATE_HOME") or home(environ) / ".local/state") / "band-opencode"


def absolute(typed: str, base: Path, environ: Mapping[str, str]) -> Path:
    """Works on the text alone, since the path may exist only for OpenCode's user."""
    path = Path(typed)
    if path.parts[:1] == ("~",):
        path = home(environ).joinpath(*path.parts[1:])
    return Path(os.path.abspath(base / os.path.expanduser(path)))  # noqa: PTH100, PTH111


def read_text(path: Path, label: str) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SetupError(f"Cannot read {label}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeDecodeError:
        raise SetupError(f"Cannot read {label}: it is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise SetupError(f"Cannot read {label}: it is larger than 1 MB. Check that it is the right file.")
    return text


def create_private(path: Path, text: str) -> None:
    """Write a new file that only its owner can read. Raises `OSError`, and leaves no half of it behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
    except BaseException:
        path.unlink()
        raise
